"""The facade: `Workspace`, and the functions that need no workspace."""

from hflow.workspace.importing import import_episodes
from hflow.workspace.project import init, inspect, test
from hflow.workspace.publishing import upload, verify
from hflow.workspace.workspace import Workspace

__all__ = ["Workspace", "import_episodes", "init", "inspect", "test", "upload", "verify"]
