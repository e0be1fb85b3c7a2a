"""The file that marks a folder as a workspace and states its format."""

import json

from hflow.errors import UsageError, WorkspaceError
from hflow.store import Store
from hflow.store.local import SCRATCH

MARKER = "workspace.json"
FORMAT = 1


def is_workspace(store: Store) -> bool:
    """False for a place where one could be made. Raises for a place where it must not be."""
    if store.root.exists() and not store.root.is_dir():
        raise UsageError(f"{store.root} is a file. A workspace is a folder.")
    # The marker comes before all else, so listing first is safe against another run's creating it.
    others = [
        name for name in store.names("") if name[0] != "." and name not in (SCRATCH, "lost+found")
    ]
    marker = store.read(MARKER)
    if marker is None:
        if others:
            raise UsageError(
                f"{store.root} is not a workspace, and it holds other files. "
                "Give an existing workspace, or a new or empty folder."
            )
        return False
    try:
        version = int(json.loads(marker)["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise WorkspaceError(f"{store.path(MARKER)} is damaged. Restore it from a copy.") from error
    if version > FORMAT:
        raise WorkspaceError(
            f"{store.root} has format {version}, and this hflow reads up to format {FORMAT}. "
            "Upgrade hflow-sdk."
        )
    return True


def require_workspace(store: Store) -> None:
    if not is_workspace(store):
        raise UsageError(
            f"there is no workspace at {store.root}. "
            "Check the path, or make one with `hflow run RECORDINGS -w WORKSPACE`."
        )


def create_workspace(store: Store) -> None:
    if not is_workspace(store):
        store.create(MARKER, json.dumps({"format": FORMAT}).encode() + b"\n")
