"""The episode list: what lists and charts show of each episode, copied into memory.

So a page does not judge every gate again, and after a label only that episode is read again.
"""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from hflow.catalog import extracts
from hflow.catalog.catalog import Catalog
from hflow.catalog.columns import columns_by_name
from hflow.catalog.database import catalog_query, shared_connection
from hflow.catalog.episodes_view import field_columns
from hflow.catalog.log import Snapshot
from hflow.catalog.reader import Reader
from hflow.catalog.records import Row
from hflow.catalog.sql import identifier, literal, literals
from hflow.errors import NotFoundError, choices
from hflow.ui.quality_scores import Scores

FACTS = (
    *("episode_id", "source_uri", "source_part", "sha256", "status", "reasons"),
    *("duration_s", "recorded_at", "success"),
)
GROUPINGS = {
    "task": ["task"],
    "operator": ["operator"],
    "robot": ["robot", "robot_id", "embodiment"],
    "protocol": ["protocol_version"],
}
"""What episodes are grouped and filtered by: the first of these fields that each one has."""
SEARCHED = ("episode_id", "source_uri", "source_part", "task", "operator")
KINDS = {"DOUBLE": "number", "BIGINT": "number", "BOOLEAN": "flag", "VARCHAR": "text"}
PEOPLE = ("labels", "decisions", "marks")
MOST_READ_AGAIN = 500
MOST_CHOICES = 500
MOST_SKIPPED = 5_000
"""To skip more rows than this, DuckDB sorts them all."""
SAMPLED_ONE_IN = 64
ABSENT = "\N{EM DASH}"
"""As a grouping's value, it selects the episodes that lack the field."""


class EpisodeList:
    def __init__(self) -> None:
        self._connection = shared_connection()
        self._catalog: Catalog | None = None
        self._added: dict[str, str] = {}
        """The measurements and fields that were asked for, with their names in the copy."""
        self._scores: Scores | None = None
        self._searched: list[str] | None = None
        self._choices: dict[str, list[str]] | None = None
        self.commit = 0
        self.groupings: dict[str, str] = {}
        """An expression for each grouping that the workspace has."""
        self.grouped_columns: list[str] = []
        self.fields: list[str] = []
        self.kinds: dict[str, str] = {}
        """For each column that can be shown: "number", "flag" or "text"."""
        self.measurements: dict[str, str | None] = {}
        """With their types."""

    @property
    def facts(self) -> str:
        """The columns that every episode's row has."""
        return ", ".join([*FACTS, *self.grouped_columns])

    def rows(self, query: str, *parameters: object) -> list[Row]:
        cursor = self._connection.execute(query, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def values(self, query: str) -> list[Any]:
        return [value for (value,) in self._connection.execute(query).fetchall()]

    def with_sources(self, rows: list[Row]) -> list[Row]:
        """Rows that have an `episode_id`, with what it takes to show that episode."""
        found = self.rows(f"""
            SELECT episode_id, source_uri, source_part, sha256, task FROM episodes
            WHERE episode_id IN {literals(row["episode_id"] for row in rows)}""")
        sources = {source["episode_id"]: source for source in found}
        return [sources.get(row["episode_id"], {}) | row for row in rows]

    def keep(self, query: str) -> str:
        """A table of the query's rows, which lasts until the next call."""
        self._connection.execute(f"CREATE OR REPLACE TABLE kept AS {query}")
        return "kept"

    def in_order(
        self, source: str, total: int, ordering: list[tuple[str, str]], part: range
    ) -> list[str]:
        """The ids at these positions, of the `total` that the source has."""
        if part.start > MOST_SKIPPED and (found := self._far_down(source, total, ordering, part)):
            return found
        order = ", ".join(f"{key} {direction} NULLS LAST" for key, direction in ordering)
        return self.values(f"""
            SELECT episode_id FROM {source}
            ORDER BY {order} LIMIT {len(part)} OFFSET {part.start}""")

    def holding(self, words: list[str]) -> str:
        """A condition for the episodes that have all the words, which are looked for only once."""
        if words != self._searched:
            self._connection.execute(f"""
                CREATE OR REPLACE TABLE matches AS
                SELECT episode_id FROM episodes WHERE {" AND ".join(holds_words(words))}""")
            self._searched = words
        return "episode_id IN (FROM matches)"

    def choices(self) -> dict[str, list[str]]:
        """The values of each grouping and the reasons, commonest first, to one past the limit."""
        if self._choices is None:
            values = {name: f"coalesce({c}, '{ABSENT}')" for name, c in self.groupings.items()}
            self._choices = {
                name: self.values(f"""
                    SELECT value FROM (SELECT {value} AS value FROM episodes)
                    GROUP BY value ORDER BY count(*) DESC, value LIMIT {MOST_CHOICES + 1}""")
                for name, value in (values | {"reason": "unnest(reasons)"}).items()
            }
        return self._choices

    def kind_of(self, name: str) -> str:
        if name not in self.kinds:
            raise NotFoundError(f"episodes have no column {name!r}. {choices(name, self.kinds)}")
        return self.kinds[name]

    def column(self, name: str) -> str:
        """Where the table `episodes` has a measurement or field, which is copied on first use."""
        self.kind_of(name)
        if name in (*FACTS, *self.grouped_columns):
            return name
        if name not in self._added:
            assert self._catalog is not None
            own = f"column_{len(self._added)}"
            query = f"SELECT episode_id, {identifier(name)} AS {own} FROM episodes"
            self._connection.register("found", _read(self._catalog.reader(), query))
            self._add(own, "found")
            self._connection.unregister("found")
            self._added[name] = own
        return self._added[name]

    def use(self, scores: Scores) -> None:
        """They become the table `scores`, and the column `quality_score` of `episodes`."""
        if scores is not self._scores:
            self._scores = None
            self._copy("scores", scores.rows)
            self._add("quality_score", "(SELECT episode_id, quality_score FROM scores)")
            self._scores = scores

    def catch_up(self, catalog: Catalog) -> None:
        earlier = self._catalog
        if earlier and earlier.snapshot.commit >= catalog.snapshot.commit:
            return
        self._catalog = None  # so that a failure leaves nothing stale
        self._searched = self._choices = None
        groupings, fields = self.groupings, self.fields
        self._describe(catalog.snapshot)
        changed = None
        if earlier and groupings == self.groupings:
            changed = extracts.changed_since(catalog.reader(), earlier.snapshot, MOST_READ_AGAIN)
        if changed is None or fields != self.fields:  # a new field can take an older one's name
            self._added = {}
        if changed is None:
            self._scores = None
        reader = catalog.reader() if changed is None else catalog.reader_of(*changed)
        added = "".join(f", {identifier(name)} AS {own}" for name, own in self._added.items())
        queries = {"episodes": f"SELECT {self.facts}{added} FROM episodes"}
        queries |= {view: f"SELECT DISTINCT episode_id FROM {view}" for view in PEOPLE}
        for table, query in queries.items():
            self._copy(table, _read(reader, query), changed)
        if self._scores and changed:
            self._connection.execute(f"""
                UPDATE episodes SET quality_score = own.quality_score
                FROM (FROM scores WHERE episode_id IN {literals(changed)}) AS own
                WHERE own.episode_id = episodes.episode_id""")
        self._catalog, self.commit = catalog, catalog.snapshot.commit

    def _far_down(
        self, source: str, total: int, ordering: list[tuple[str, str]], part: range
    ) -> list[str] | None:
        """Sorts only the rows between two bounds that a sample gives. None if they miss."""
        arguments = ", ".join(f"{key}, '{direction} NULLS LAST'" for key, direction in ordering)
        keyed = f"SELECT episode_id, create_sort_key({arguments}) AS key FROM {source}"
        margin = 2 * (total * SAMPLED_ONE_IN) ** 0.5  # four standard deviations of a bound's place
        low, high = (part.start - margin) / total, (part.stop + margin) / total
        (bounds,) = self.values(f"""
            SELECT quantile_disc(key, [{max(low, 0)}, {min(high, 1)}])
            FROM ({keyed} WHERE hash(episode_id) % {SAMPLED_ONE_IN} = 0)""")
        if not bounds:
            return None
        query = f"""
            SELECT count(*) FILTER (key < $1) AS before,
                list(episode_id ORDER BY key) FILTER (key >= $1 AND (key <= $2 OR $3)) AS ids
            FROM ({keyed})"""
        (near,) = self.rows(query, bounds[0] if low > 0 else b"", bounds[1], high >= 1)
        first, last = part.start - near["before"], min(part.stop, total) - near["before"]
        ids: list[str] = near["ids"]
        return ids[first:last] if first >= 0 and last <= len(ids) else None

    def _describe(self, snapshot: Snapshot) -> None:
        measured = columns_by_name(snapshot, snapshot.pipeline)
        self.measurements = {column.name: column.type for _, column in sorted(measured.items())}
        self.fields = list(field_columns(snapshot.fields, measured))
        self.kinds = {"duration_s": "number"}
        self.kinds |= {name: "flag" if name == "success" else "text" for name in self.fields}
        self.kinds |= {name: KINDS[kind or "DOUBLE"] for name, kind in self.measurements.items()}
        found = {name: [f for f in each if f in self.fields] for name, each in GROUPINGS.items()}
        self.groupings = {
            name: f"coalesce({', '.join(fields)})" if fields[1:] else fields[0]
            for name, fields in found.items()
            if fields
        }
        self.grouped_columns = [field for fields in found.values() for field in fields]

    def _add(self, column: str, source: str) -> None:
        """Joining once spares every later query a join."""
        self._connection.execute(f"""
            ALTER TABLE episodes DROP COLUMN IF EXISTS {column};
            CREATE OR REPLACE TABLE episodes AS
            FROM episodes LEFT JOIN {source} USING (episode_id)""")

    def _copy(self, table: str, rows: pa.Table, episodes: Iterable[str] | None = None) -> None:
        self._connection.register("found", rows)
        self._connection.execute(
            f"CREATE OR REPLACE TABLE {table} AS FROM found"
            if episodes is None
            else f"""DELETE FROM {table} WHERE episode_id IN {literals(episodes)};
                INSERT INTO {table} BY NAME FROM found"""
        )
        self._connection.unregister("found")


def holds_words(words: list[str]) -> list[str]:
    """A condition for each word, which is in lower case."""
    return [
        f"({' OR '.join(f'contains(lower({name}), {literal(word)})' for name in SEARCHED)})"
        for word in words
    ]


def _read(reader: Reader, query: str) -> pa.Table:
    with catalog_query():
        return reader.select(query).to_arrow_table()
