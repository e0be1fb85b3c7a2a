"""Files that a writer left behind, and will not come back for."""

import time
from collections.abc import Container, Iterator
from contextlib import suppress

from hflow.catalog.tables import TABLES
from hflow.store import DiskLocation, Location, Stat, Store
from hflow.store.scratch import writer_is_alive
from hflow.units import DAY

ABANDONED_AFTER_NS = 7 * DAY
"""Where there is no asking whether the writer lives. A commit takes seconds."""


def abandoned_scratch_files(store: Store) -> Iterator[tuple[Location, Stat]]:
    for folder in store.scratch_folders:
        for location, stat in _files_in(DiskLocation(str(folder))):
            is_alive = writer_is_alive(location.name)
            if is_alive is False or (is_alive is None and _is_old(stat)):
                yield location, stat


def abandoned_catalog_files(store: Store, named: Container[str]) -> Iterator[tuple[Location, Stat]]:
    """Those of commits and merges that lost a race or were cut short."""
    for table in TABLES:
        folder = f"catalog/{table}"
        for location, stat in _files_in(store / folder):
            is_unnamed = f"{folder}/{location.name}" not in named
            if is_unnamed and location.name.endswith(".parquet") and _is_old(stat):
                yield location, stat


def _files_in(folder: Location) -> Iterator[tuple[Location, Stat]]:
    for name, stat in next(folder.walk()).files.items():
        with suppress(FileNotFoundError):  # its writer has just finished with it
            yield folder / name, stat or (folder / name).stat()


def _is_old(stat: Stat) -> bool:
    return time.time_ns() - stat.modified_ns > ABANDONED_AFTER_NS
