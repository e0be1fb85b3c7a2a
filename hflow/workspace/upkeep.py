"""Keeping a workspace healthy."""

from typing import TYPE_CHECKING

from hflow.workspace.base import WorkspaceBase

if TYPE_CHECKING:
    from hflow.doctor.diagnosis import Diagnosis


class Upkeep(WorkspaceBase):
    def doctor(self, *, quick: bool = False, clean: bool = False) -> "Diagnosis":
        """Check the log, the catalog's files, the manifests and every stored object.

        `quick` compares the objects' sizes and does not rehash them. `clean` removes the files
        that writers abandoned; nothing committed is ever removed.
        """
        from hflow.doctor.workspace import examine_workspace

        return examine_workspace(self._store, quick=quick, clean=clean)
