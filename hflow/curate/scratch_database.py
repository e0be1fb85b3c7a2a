"""A database of our own to work in, apart from the one that users' queries run in."""

from typing import Any

import duckdb
import pyarrow as pa

from hflow.catalog import extracts
from hflow.catalog.database import catalog_query, discard, shared_connection
from hflow.catalog.reader import Reader
from hflow.catalog.sql import literal
from hflow.units import plural

BATCH_ROWS = 250_000


class ScratchDatabase:
    def __init__(self) -> None:
        self._connection = shared_connection()
        self._connection.execute("""
            CREATE MACRO standing(status, reasons) AS
                status || if(len(reasons) > 0, ' for ' || array_to_string(reasons, ', '), '')""")

    def add(self, name: str, table: pa.Table) -> None:
        self._connection.register(name, table)

    def fetch(self, name: str, reader: Reader, query: str) -> None:
        """Add what a query of ours finds in the catalog."""
        with catalog_query():
            self.add(name, reader.select(query).to_arrow_table())

    def create(self, name: str, rows: duckdb.DuckDBPyRelation) -> None:
        """Make a table that can be changed, of rows from another database, a batch at a time."""
        with catalog_query():
            batches = rows.to_arrow_reader(BATCH_ROWS)
            self._connection.from_arrow(batches.schema.empty_table()).create(name)
            for batch in batches:
                self._connection.from_arrow(batch).insert_into(name)

    def close(self) -> None:
        """Free its tables now."""
        discard(self._connection)

    def run(self, statements: str) -> None:
        self._connection.execute(statements)

    def table(self, query: str) -> pa.Table:
        return self._connection.sql(query).to_arrow_table()

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self._connection.sql(query).fetchall()

    def count(self, rows: str) -> int:
        """`rows` is what follows a FROM."""
        return int(self.rows(f"SELECT count(*) FROM {rows}")[0][0])


class Candidates(ScratchDatabase):
    """Episodes on their way into a manifest. Each that is left out is noted, with why.

    Its tables are `kept`, which its user creates, and `left_out`.
    """

    def __init__(self, reader: Reader) -> None:
        super().__init__()
        self.reader = reader
        self.warnings: list[str] = []
        self._knows_duplicates = False
        self.run("CREATE TABLE left_out (episode_id VARCHAR, why VARCHAR)")

    def fetch_for_kept(self, name: str, query: str) -> None:
        """Add what a query of ours finds in the catalog about the episodes that are kept."""
        kept = self.table("SELECT episode_id FROM kept")
        with catalog_query():
            rows = self.reader.join(self.reader.select(query), kept, "semi")
            self.add(name, rows.to_arrow_table())

    def leave_out(self, query: str) -> None:
        """The query gives an episode_id and a reason, at most once for each kept episode."""
        self.run(f"""
            INSERT INTO left_out {query};
            DELETE FROM kept WHERE episode_id IN (SELECT episode_id FROM left_out)""")

    def keep_only_clips(self, why: str) -> None:
        """Leave out the episodes with no row in `clips`. The others last as long as their rows."""
        self.leave_out(f"""
            SELECT episode_id, {literal(why)} FROM kept ANTI JOIN clips USING (episode_id)""")
        self.run("""
            UPDATE kept SET duration_s = clean_s
            FROM (SELECT episode_id AS id, sum(duration_s) AS clean_s FROM clips GROUP BY id)
            WHERE episode_id = id""")

    def fetch_duplicates(self) -> None:
        """Add `duplicates`: the groups of the whole corpus, since others can link kept episodes."""
        if self._knows_duplicates:
            return
        self._knows_duplicates = True
        self.fetch("duplicates", self.reader, extracts.DUPLICATE_GROUPS)
        self.fetch_for_kept("fingerprinted", "SELECT episode_id FROM fingerprints")
        if count := self.count("kept ANTI JOIN fingerprinted USING (episode_id)"):
            self.warnings.append(
                f"duplicates cannot be found for {plural(count, 'episode')} with no fingerprint; "
                "run a pipeline that has the fingerprint check"
            )
