"""Shared hashes and matches from the derived table, corrected for all that has changed since.

A hash is *touched* if it has gained or lost a holder. An episode's matches depend only on the
holders of its own hashes, so they stand unless one of those hashes is touched.
"""

from hflow.catalog import derived, duplicates
from hflow.catalog.definition import Definition
from hflow.catalog.duplicates import HELD
from hflow.catalog.log import Snapshot
from hflow.catalog.sql import View, literals, rows_of_files
from hflow.store import Store

READS = ("stored.current_fingerprints", "stored.retractions")
RETRACTED = "JOIN stored.retractions USING (episode_id, step_key, run_id)"


class DerivedDuplicates:
    def __init__(
        self,
        store: Store,
        snapshot: Snapshot,
        pipeline: Definition | None,
        stored: derived.Duplicates,
    ) -> None:
        self._store, self._snapshot, self._stored = store, snapshot, stored
        self._pipeline, self._keys = pipeline, derived.active_keys(pipeline)

    def new_hashes(self) -> str:
        """A query for those that have not been compared with the others."""
        queries, commit = ["SELECT NULL::UBIGINT WHERE false"], self._stored.commit
        if self._has_grown("fingerprints"):
            files = (
                file for file in self._snapshot.tables()["fingerprints"] if file.commit > commit
            )
            rows = rows_of_files([(str(self._store.cached(f.key)), f.commit) for f in files])
            queries.append(f'SELECT unnest(hashes) FROM ({rows}) WHERE "commit" > {commit}')
        if others := [key for key in self._keys if key not in self._stored.step_keys]:
            queries.append(f"SELECT hash FROM ({HELD}) WHERE step_key IN {literals(others)}")
        return " UNION ALL ".join(queries)

    def shared_hashes(self) -> View:
        if self._is_unchanged():
            return View(f"FROM {self._rows}")
        return View(f"{self._standing} UNION ALL ({self._gained})", READS)

    def matches(self) -> View:
        stored = derived.read_parts(self._store, [self._stored.matches])
        if self._is_unchanged():
            return View(f"FROM {stored}")
        theirs = "SELECT hash FROM shared SEMI JOIN affected USING (episode_id)"
        again = duplicates.matches_among(f"FROM shared WHERE hash IN ({theirs})")
        sql = f"""
            WITH gained AS MATERIALIZED ({self._gained}), touched AS (
                SELECT hash FROM gained
                UNION ALL SELECT hash FROM {self._rows} SEMI {RETRACTED}
                UNION ALL SELECT hash FROM {self._rows} WHERE NOT {self._is_active}
            ), affected AS MATERIALIZED (
                SELECT episode_id FROM gained
                UNION SELECT episode_id FROM {self._rows} WHERE hash IN (FROM touched)
            ), shared AS NOT MATERIALIZED ({self._standing} UNION ALL FROM gained)
            FROM {stored} ANTI JOIN affected USING (episode_id) UNION ALL
            FROM ({again}) SEMI JOIN affected USING (episode_id)"""
        return View(sql, READS)

    @property
    def _rows(self) -> str:
        return derived.read_parts(self._store, [self._stored.shared_hashes])

    @property
    def _is_active(self) -> str:
        return f"step_key IN {literals(['', *self._keys])}"

    @property
    def _standing(self) -> str:
        return f"FROM {self._rows} ANTI {RETRACTED} WHERE {self._is_active}"

    @property
    def _gained(self) -> str:
        """The holders of the new hashes that are shared. It reads every stored hash once."""
        return f"""
            FROM ({HELD}) WHERE hash IN ({self.new_hashes()})
            QUALIFY count(*) OVER (PARTITION BY hash) > 1"""

    def _has_grown(self, table: str) -> bool:
        return derived.rows_in(self._snapshot, [table]) != self._stored.log_rows[table]

    def _is_unchanged(self) -> bool:
        has_grown = any(map(self._has_grown, self._stored.log_rows))
        return self._stored.has_steps_of(self._pipeline) and not has_grown
