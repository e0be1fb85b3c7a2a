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
    """Check the "mcap" or "mp4" export in `folder` for missing, changed or extra files."""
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
    """Send the new and changed files of the export in `folder` to Hugging Face.

    A folder is refused if it holds an episode that has been revoked since. See docs/delivery.md.

    - `repository` is a dataset repository, as "OWNER/NAME". One that does not exist is created, and
      is private unless `public` is set.
    - `dry_run` reports what would be done, and sends nothing.
    - `prune` deletes the repository's files that the folder lacks.
    - `endpoint` and `token` default to `HF_ENDPOINT`, and to `HF_TOKEN` or the saved login.
    - `workspace` is the one that the export came from, which hflow remembers for the exports that
      were made on this machine.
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
