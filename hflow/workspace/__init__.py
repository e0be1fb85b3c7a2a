"""The facade. Each command of the `hflow` program has its twin here.

Methods import the heavy layers when they need them, so that a query waits for no video codec.
"""

from hflow.workspace.exporting import Exporting
from hflow.workspace.importing import import_episodes
from hflow.workspace.project import init, test
from hflow.workspace.publishing import upload, verify
from hflow.workspace.querying import Querying
from hflow.workspace.reporting import Reporting
from hflow.workspace.review import Review
from hflow.workspace.running import Running
from hflow.workspace.upkeep import Upkeep

__all__ = ["Workspace", "import_episodes", "init", "test", "upload", "verify"]


class Workspace(Running, Querying, Exporting, Reporting, Review, Upkeep):
    """Canonical episodes with their catalog and manifests, in a folder or a bucket."""
