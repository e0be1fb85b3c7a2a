"""Read and append to a workspace's catalog.

Writers never lock. Each claims the next commit, and first looks at what the others have committed
since it started: `conflicts` has the rules. So an episode has at most one live result for each step
key, and none that rests on something which has changed.
"""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from hflow.catalog import compaction, conflicts
from hflow.catalog.columns import traits_of
from hflow.catalog.definition import Definition
from hflow.catalog.derived import is_large
from hflow.catalog.layout import create_workspace
from hflow.catalog.log import DataFile, Entry, Log
from hflow.catalog.reader import Reader
from hflow.catalog.records import Record, Result, Row, Tables, now_as_text, row_of
from hflow.catalog.retraction import replaced_by
from hflow.catalog.revocations import implied_revocations, revoked_among
from hflow.catalog.tables import from_parquet, to_parquet
from hflow.errors import StoreError
from hflow.progress import OnProgress
from hflow.store import Store


class Catalog:
    def __init__(self, store: Store, as_of: int | None = None) -> None:
        self.store = store
        self._log = Log(store)
        self.snapshot = self._log.snapshot(as_of)
        self._last = threading.local()
        """Each thread's `reader`, which serves until the next commit."""
        self.contested: set[str] = set()
        """The episodes that others have written about since the first snapshot."""

    def reader(self, pipeline: Definition | None = None) -> Reader:
        """The views as they are now, or as they would be under another pipeline."""
        pipeline = pipeline or self.snapshot.pipeline
        last: Reader | None = getattr(self._last, "reader", None)
        is_same = (
            last and last.snapshot.commit == self.snapshot.commit and last.pipeline is pipeline
        )
        if not (last and is_same) or last.has_lost_files():
            last = self._last.reader = Reader(self.store, self.snapshot, pipeline)
        return last

    def reader_of(self, *episode_ids: str) -> Reader:
        """The views of a few episodes alone, which are quick however many others there are."""
        return self.reader().only(episode_ids)

    def commit(
        self,
        run_id: str,
        records: Sequence[Record] = (),
        *,
        results: Sequence[Result] = (),
        activate: Definition | None = None,
        introduce: Definition | None = None,
    ) -> list[Result]:
        """Append all of it or none, and then merge small files if that is due.

        Returns the results that were left out because what they were made from has changed.
        """
        entry, included = None, None
        while True:
            self.catch_up()
            wanted, stale, implied = self._reconciled(records, results)
            if not (wanted or records or activate):
                return stale
            if entry is None or (wanted, implied) != included:
                entry = self._prepare(run_id, [*records, *implied], wanted)
                entry = replace(entry, activates=_as_json(activate), introduces=_as_json(introduce))
                included = wanted, implied
            if self._log.claim(self.snapshot, entry):
                break
        with suppress(StoreError):  # the commit stands, and a later one will do the merging
            while files := compaction.next_merge(self.snapshot):
                self._compact(run_id, files)
        return stale

    def catch_up(self) -> None:
        """Take in what others have committed."""
        while entry := self._log.read(self.snapshot.commit + 1):
            self.snapshot.apply(entry)
            for file in () if entry.replaces else entry.adds:
                if file.table in conflicts.CONTESTED_BY:
                    rows = from_parquet(compaction.sound_copy(self.store, file), "episode_id")
                    self.contested.update(row["episode_id"] for row in rows)

    def update_derived_table(self, on_progress: OnProgress) -> None:
        """As of the snapshot, if the workspace is large enough to have one."""
        if is_large(self.snapshot):
            from hflow.catalog.deriving import update_derived_table

            update_derived_table(self.store, self.snapshot, on_progress)
            self._last = threading.local()

    @cached_property
    def writable_store(self) -> Store:
        create_workspace(self.store)
        return self.store

    def _reconciled(
        self, records: Sequence[Record], results: Sequence[Result]
    ) -> tuple[list[Result], list[Result], list[Record]]:
        """The results that are wanted and stale, and the records that must go with them."""
        wanted, stale, implied = list(results), list[Result](), list[Record]()
        episodes = (getattr(each, "episode_id", "") for each in (*records, *results))
        if contested := self.contested.intersection(episodes):
            wanted, stale = conflicts.sort_out(self.reader(), results, contested)
            implied += conflicts.late_retractions(self.reader(), records, contested)
        if any(result.replaces_for for result in wanted):
            implied += replaced_by(self.reader(), wanted)
        tables = {*self.snapshot.tables(), *(record.TABLE for record in records)}
        if tables & {"decisions", "revoked_people"}:
            implied += implied_revocations(self.reader(), records, wanted)
        return wanted, stale, implied

    def _compact(self, run_id: str, files: list[DataFile]) -> None:
        """If another writer merges any of the same files first, this merge is abandoned."""
        merged = compaction.merge(self.store, files)
        entry = Entry(now_as_text(), run_id, [merged], [file.key for file in files])
        while set(entry.replaces) <= self.snapshot.files.keys():
            if not self._log.claim(self.snapshot, entry):
                self.catch_up()

    def _prepare(self, run_id: str, records: Sequence[Record], results: Sequence[Result]) -> Entry:
        tables: Tables = defaultdict(list)
        for record in records:
            tables[record.TABLE].append(row_of(record, run_id))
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


def revoked_now(store: Store, episode_ids: Collection[str] | None) -> set[str]:
    """By the latest commit, whichever commit a manifest or a query is of."""
    return revoked_among(Catalog(store).reader(), episode_ids)


def _as_json(definition: Definition | None) -> Row | None:
    return definition.to_json() if definition else None
