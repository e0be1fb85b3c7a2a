"""A workspace's manifests."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from hflow.catalog.layout import require_workspace
from hflow.workspace.base import WorkspaceBase

if TYPE_CHECKING:
    from hflow.curate import Manifest


class Curation(WorkspaceBase):
    def curate(self, name: str, sql: str, *, include: Collection[str] = ()) -> "Manifest":
        """Pin the episodes that a query selects, as the next version of a manifest.

        Only `ok` episodes are let in, unless `include` names "quarantined" or "pending".
        """
        from hflow.curate import curate

        statuses = [include] if isinstance(include, str) else include
        return curate(self._catalog(), name, sql, statuses)

    def manifest(self, name: str, version: int | None = None) -> "Manifest":
        from hflow.curate import open_manifest

        require_workspace(self._store)
        return open_manifest(self._store, name, version)
