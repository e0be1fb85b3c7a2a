"""What every part of `Workspace` stands on."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from hflow.catalog.catalog import Catalog
from hflow.catalog.layout import require_workspace
from hflow.store import Store, local_path, locate

if TYPE_CHECKING:
    from hflow.pipeline import Pipeline

PathLike = str | os.PathLike[str]
Names = str | Iterable[str]


def one_or_many(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def pipeline_or_path(pipeline: "Pipeline | PathLike | None") -> "Pipeline | Path | None":
    return local_path(pipeline) if isinstance(pipeline, str | os.PathLike) else pipeline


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
