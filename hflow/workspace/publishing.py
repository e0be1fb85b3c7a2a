"""What is done with a finished export. None of it needs to be told the workspace."""

import os
from typing import TYPE_CHECKING

from hflow.store import Store, local_path, locate
from hflow.workspace.arguments import PathLike

if TYPE_CHECKING:
    from hflow.curate.verification import Verification
    from hflow.hub.upload import UploadReport
    from hflow.workspace.workspace import Workspace


def verify(folder: PathLike) -> "Verification":
    """Check an export to "mcap" or "mp4" for files that are missing, changed or extra."""
    from hflow.formats.mcap.verification import verify_delivery

    return verify_delivery(locate(folder))


def upload(
    folder: PathLike,
    repository: str,
    *,
    dry_run: bool = False,
    public: bool = False,
    prune: bool = False,
    endpoint: str | None = None,
    token: str | None = None,
    workspace: "Workspace | PathLike | None" = None,
) -> "UploadReport":
    """Send an export's new and changed files to a Hugging Face dataset repository, "OWNER/NAME".

    One that does not exist is made, and is private unless `public`.
    `prune` deletes its files that the folder lacks.
    `endpoint` and `token` default to `HF_ENDPOINT`, and to `HF_TOKEN` or the saved login.
    A folder is refused if it holds an episode that has been revoked since. `workspace` is the one
    that it came from, which hflow remembers for the exports that were made on this machine.
    """
    from hflow.hub.consent import require_consent
    from hflow.hub.repository import HubRepository
    from hflow.hub.upload import ExportFolder, upload

    source, target = ExportFolder(local_path(folder)), HubRepository(repository, endpoint, token)
    if workspace is None or isinstance(workspace, str | os.PathLike):
        store = None if workspace is None else Store(locate(workspace))
    else:
        store = workspace._store
    doubts = require_consent(source.root, source.paths, store)
    report = upload(source, target, dry_run=dry_run, public=public, prune=prune)
    report.warnings += doubts
    return report
