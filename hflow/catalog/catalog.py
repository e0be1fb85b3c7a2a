"""Read and append to a workspace's catalog.

Writers never lock. When two finish the same step on the same episode, the first to commit wins and
the other's result is left out, so an episode has at most one live result for each step key.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from hflow.catalog import compaction
from hflow.catalog.columns import traits_of
from hflow.catalog.definition import Definition
from hflow.catalog.layout import create_workspace
from hflow.catalog.log import DataFile, Entry, Log
from hflow.catalog.reader import Reader
from hflow.catalog.records import Result, Row, Rows, now_as_text
from hflow.catalog.tables import from_parquet, to_parquet
from hflow.errors import StoreError
from hflow.store import Store


class Catalog:
    def __init__(self, store: Store, as_of: int | None = None) -> None:
        self.store = store
        self._log = Log(store)
        self.snapshot = self._log.snapshot(as_of)
        self._done_by_others: dict[tuple[str, str], str] = {}
        """The run that holds the live result, by episode and step key, since the first snapshot."""

    def reader(self, pipeline: Definition | None = None) -> Reader:
        """The views as they are now, or as they would be under another pipeline."""
        return Reader(self.store, self.snapshot, pipeline or self.snapshot.pipeline)

    def reader_of(self, *episode_ids: str) -> Reader:
        """The views of a few episodes alone, which are quick however many others there are."""
        return Reader(self.store, self.snapshot, self.snapshot.pipeline, episode_ids)

    def commit(
        self,
        run_id: str,
        *,
        rows: Rows | None = None,
        results: Sequence[Result] = (),
        activate: Definition | None = None,
        introduce: Definition | None = None,
    ) -> None:
        """Append all of it or none, and then merge small files if that is due."""
        entry, included = None, list[Result]()
        while True:
            self._catch_up()
            fresh = [r for r in results if (r.episode_id, r.step_key) not in self._done_by_others]
            if not (fresh or any((rows or {}).values()) or activate):
                return
            if entry is None or fresh != included:
                entry, included = self._prepare(run_id, rows or {}, fresh), fresh
                entry = replace(entry, activates=_as_json(activate), introduces=_as_json(introduce))
            if self._log.claim(self.snapshot, entry):
                break
        with suppress(StoreError):  # the commit stands, and a later one will do the merging
            while files := compaction.next_merge(self.snapshot):
                self._compact(run_id, files)

    @cached_property
    def writable_store(self) -> Store:
        create_workspace(self.store)
        return self.store

    def _compact(self, run_id: str, files: list[DataFile]) -> None:
        """If another writer merges any of the same files first, this merge is abandoned."""
        merged = compaction.merge(self.store, files)
        entry = Entry(now_as_text(), run_id, [merged], [file.key for file in files])
        while set(entry.replaces) <= self.snapshot.files.keys():
            if not self._log.claim(self.snapshot, entry):
                self._catch_up()

    def _catch_up(self) -> None:
        while entry := self._log.read(self.snapshot.commit + 1):
            self.snapshot.apply(entry)
            if not entry.replaces:
                self._note_results(entry)

    def _note_results(self, entry: Entry) -> None:
        for row in self._rows_in(entry, "retractions"):
            work = row["episode_id"], row["step_key"]
            if self._done_by_others.get(work) == row["run_id"]:  # or it is of an older result
                del self._done_by_others[work]
        for row in self._rows_in(entry, "results", "error"):
            if row["error"] is None:
                self._done_by_others[row["episode_id"], row["step_key"]] = row["run_id"]

    def _rows_in(self, entry: Entry, table: str, *more_columns: str) -> list[Row]:
        columns = "episode_id", "step_key", "run_id", *more_columns
        paths = (compaction.sound_copy(self.store, f) for f in entry.adds if f.table == table)
        return [row for path in paths for row in from_parquet(path, *columns)]

    def _prepare(self, run_id: str, rows: Rows, results: Sequence[Result]) -> Entry:
        tables: Rows = defaultdict(list, {table: list(found) for table, found in rows.items()})
        for result in results:
            for table, found in result.rows(run_id).items():
                tables[table] += found
        adds = []
        for table in sorted(table for table in tables if tables[table]):
            key, data = compaction.new_key(table), to_parquet(table, tables[table])
            self.writable_store.create(key, data)
            adds.append(DataFile(table, key, len(tables[table]), hashlib.sha256(data).hexdigest()))
        described = tables["registrations"] + tables["ingests"]
        fields = {name for row in described for name in row["metadata"]}
        fields |= {row["field"] for row in tables["labels"]}
        used = {(r["step_key"], r["name"], t) for r in tables["measurements"] for t in traits_of(r)}
        known = self.snapshot.measurements
        return Entry(
            time=now_as_text(),
            run_id=run_id,
            adds=adds,
            measurements=[
                [key, name, trait]
                for key, name, trait in sorted(used)
                if trait not in known.get(key, {}).get(name, ())
            ],
            fields=sorted(fields - self.snapshot.fields),
        )


def _as_json(definition: Definition | None) -> Row | None:
    return definition.to_json() if definition else None
