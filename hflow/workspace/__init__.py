"""The facade. Each command of the `hflow` program has its twin here."""

from hflow.workspace.project import init, test
from hflow.workspace.workspace import Workspace

__all__ = ["Workspace", "init", "test"]
