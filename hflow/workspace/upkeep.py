"""Keeping a workspace healthy."""

from hflow.workspace.base import WorkspaceBase


class Upkeep(WorkspaceBase):
    pass
