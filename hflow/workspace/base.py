"""What every part of `Workspace` stands on."""

import os
from collections.abc import Iterable

from hflow.catalog.catalog import Catalog
from hflow.catalog.layout import require_workspace
from hflow.store import Store, locate

PathLike = str | os.PathLike[str]


def one_or_many(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


class WorkspaceBase:
    def __init__(self, location: PathLike) -> None:
        """A folder, or an s3://, gs:// or az:// URI. Nothing is made until the first run."""
        self._store = Store(locate(location))

    @property
    def uri(self) -> str:
        """An absolute path, or a URI in a bucket."""
        return self._store.root.uri

    def __repr__(self) -> str:
        return f"Workspace({self.uri!r})"

    def _catalog(self, as_of: int | None = None) -> Catalog:
        require_workspace(self._store)
        return Catalog(self._store, as_of)
