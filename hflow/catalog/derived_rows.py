"""The episodes' columns from the derived table, with all that has changed since from the log."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from hflow.catalog import derived, duplicates
from hflow.catalog.definition import Definition
from hflow.catalog.derived_duplicates import DerivedDuplicates
from hflow.catalog.episodes_view import EpisodeColumns
from hflow.catalog.log import Snapshot
from hflow.catalog.sql import View
from hflow.catalog.views import column_keys
from hflow.store import DiskLocation, Store

if TYPE_CHECKING:
    import pyarrow as pa

MOST_GROWTH = 1.25
"""Once the log has outgrown the table by this factor, the table is no longer the quicker way."""
NARROW_COLUMN = "#size_bytes"

ReadLog = Callable[[Snapshot, Collection[str], Sequence[str]], "pa.Table"]
"""Gives some episodes' columns, from the files of a snapshot."""


class DerivedRows:
    def __init__(
        self, store: Store, snapshot: Snapshot, pipeline: Definition | None, read_log: ReadLog
    ) -> None:
        self._store, self._snapshot, self._pipeline = store, snapshot, pipeline
        self._read_log = read_log
        self.changed_rows: dict[str, pa.Table] = {}
        """The tables that its views read, by their names."""
        self._names: dict[tuple[str, ...], str] = {}

    @cached_property
    def table(self) -> derived.DerivedTable | None:
        return derived.latest_table(self._store, self._snapshot)

    def is_deleted(self) -> bool:
        """A bucket's files are read from copies, so only those on a disk are looked for."""
        if not (self.table and isinstance(self._store.root, DiskLocation)):
            return False
        return not all((self._store / part.key).is_file() for part in self.table.files)

    def snapshot_of(self, episodes: Collection[str]) -> Snapshot:
        """With just the files that may hold these episodes."""
        if self.table is None:
            return self._snapshot
        return self.table.files_with(self._store, self._snapshot, episodes)

    def held(self, names: Sequence[str]) -> dict[str, str]:
        """Those of the columns that the table holds, with the names that they have there."""
        table = self.table
        if table is None or derived.log_rows(self._snapshot) > MOST_GROWTH * table.log_rows:
            return {}
        keys = column_keys(self._store, self._snapshot, self._pipeline, names)
        return {name: key for name, key in keys.items() if key in table.columns}

    def rows_of(self, columns: EpisodeColumns, names: Sequence[str]) -> View:
        """A query for `episode_id` and these columns, and perhaps another."""
        if not (self.table and (held := self.held(names or [NARROW_COLUMN]))):
            return columns.from_log(names)
        sql = self.table.rows(self._store, held)
        if self._changed:
            changed = self._table_of_changed(tuple(held))
            sql = f"FROM ({sql}) ANTI JOIN {changed} USING (episode_id) UNION ALL FROM {changed}"
        if not (others := [name for name in names if name not in held]):
            return View(sql)
        rest = columns.from_log(others)
        return View(f"FROM ({sql}) JOIN ({rest.sql}) USING (episode_id)", rest.reads)

    def duplicate_views(self) -> dict[str, Callable[[], View]]:
        """To take the place of those that read the log. They look for the table only when used."""

        def view(name: str, of_the_table: Callable[[DerivedDuplicates], View]) -> View:
            if not (stored := self.table and self.table.duplicates):
                return duplicates.VIEWS[name]
            return of_the_table(
                DerivedDuplicates(self._store, self._snapshot, self._pipeline, stored)
            )

        views = {
            "stored.shared_hashes": DerivedDuplicates.shared_hashes,
            "stored.matches": DerivedDuplicates.matches,
        }
        return {name: partial(view, name, each) for name, each in views.items()}

    @cached_property
    def _changed(self) -> list[str]:
        assert self.table is not None
        return derived.changed_episodes(self._store, self._snapshot, self.table)

    def _table_of_changed(self, names: tuple[str, ...]) -> str:
        if names not in self._names:
            rows = self._read_log(self.snapshot_of(self._changed), self._changed, names)
            self._names[names] = f"stored.changed_{len(self._names)}"
            self.changed_rows[self._names[names]] = rows
        return self._names[names]
