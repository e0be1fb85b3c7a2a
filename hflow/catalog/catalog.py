"""Read and append to a workspace's catalog.

Writers never lock. When two finish the same step on the same episode, the first to commit wins and
the other's result is left out, so an episode has at most one live result for each step key.
"""

import uuid
from collections import defaultdict
from collections.abc import Sequence

import duckdb
import pyarrow.parquet as pq

from hflow.catalog import views
from hflow.catalog.definition import Definition
from hflow.catalog.layout import create_workspace
from hflow.catalog.log import Entry, Log
from hflow.catalog.records import VALUE_COLUMNS, Result, Rows, now
from hflow.catalog.sql import new_connection
from hflow.catalog.tables import to_parquet
from hflow.errors import WorkspaceError
from hflow.store import Store


class Catalog:
    def __init__(self, store: Store, as_of: int | None = None) -> None:
        self.store = store
        self._log = Log(store)
        self.snapshot = self._log.snapshot(as_of)
        self._done_by_others: set[tuple[str, str]] = set()

    def connect(self, pipeline: Definition | None = None) -> duckdb.DuckDBPyConnection:
        """A connection with the views, as they are or as they would be under another pipeline."""
        connection = new_connection()
        pipeline = pipeline or self.snapshot.pipeline
        try:
            connection.execute(views.as_sql(self.store, self.snapshot, pipeline))
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            raise WorkspaceError(
                f"{self.store.root}: a catalog file cannot be read ({error}). "
                "Restore it from a backup or copy of the workspace."
            ) from error
        return connection

    def commit(
        self,
        run_id: str,
        *,
        rows: Rows | None = None,
        results: Sequence[Result] = (),
        activate: Definition | None = None,
    ) -> None:
        create_workspace(self.store)
        entry, included = None, -1
        while True:
            self._catch_up()
            fresh = [r for r in results if (r.episode_id, r.step_key) not in self._done_by_others]
            if not (fresh or rows or activate):
                return
            if entry is None or len(fresh) != included:
                entry, included = self._prepare(run_id, rows or {}, fresh, activate), len(fresh)
            if self._log.claim(self.snapshot.commit + 1, entry):
                self.snapshot.apply(entry)
                return

    def _catch_up(self) -> None:
        while entry := self._log.read(self.snapshot.commit + 1):
            self.snapshot.apply(entry)
            self._done_by_others -= self._results_in(entry, "retractions")
            self._done_by_others |= self._results_in(entry, "results")

    def _results_in(self, entry: Entry, table: str) -> set[tuple[str, str]]:
        if table not in entry.adds:
            return set()
        file = pq.ParquetFile(self.store.path(entry.adds[table]))
        rows = file.read(["episode_id", "step_key", "error"]).to_pylist()
        return {(row["episode_id"], row["step_key"]) for row in rows if row.get("error") is None}

    def _prepare(
        self, run_id: str, rows: Rows, results: Sequence[Result], activate: Definition | None
    ) -> Entry:
        tables: Rows = defaultdict(list, {table: list(found) for table, found in rows.items()})
        for result in results:
            for table, found in result.rows(run_id).items():
                tables[table] += found
        adds = {}
        for table in sorted(table for table in tables if tables[table]):
            adds[table] = f"catalog/{table}/{uuid.uuid4().hex}.parquet"
            self.store.create(adds[table], to_parquet(table, tables[table]))
        described = tables["registrations"] + tables["ingests"]
        fields = {name for row in described for name in row["metadata"]} - self.snapshot.fields
        return Entry(
            time=now().isoformat(timespec="seconds") + "Z",
            run_id=run_id,
            adds=adds,
            measurements=self._new_measurements(tables),
            fields=sorted(fields),
            activates=activate.to_json() if activate else None,
        )

    def _new_measurements(self, tables: Rows) -> list[list[str]]:
        used = {
            (
                row["step_key"],
                row["name"],
                next((c for c in VALUE_COLUMNS.values() if c in row), ""),
            )
            for row in tables["measurements"]
        }
        known = self.snapshot.measurements
        return [
            [key, name, column]
            for key, name, column in sorted(used)
            if column not in known.get(key, {}).get(name, ())
        ]
