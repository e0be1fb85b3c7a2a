"""The derived table: each episode's status, metadata and measurements, as of one commit.

The log stores measurements long and works statuses out, which costs seconds for each million
episodes. A large workspace therefore keeps the outcome as wide Parquet. It is safe to delete, and
cannot change an answer:

- It names its commit and that commit's entry, so it is not used with another history.
- Episodes that have rows of later commits are read from the log.
- A column is stored under a hash of the SQL that defines it. After a change of gates, steps or
  release, a column whose SQL differs is not found, and is read from the log.

Each row also lists the commits that wrote about its episode, which tells in which of the log's
files the episode cannot be. Two more files hold what the views of duplicates start from.
`deriving` writes the table.
"""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from hflow.catalog import duplicates
from hflow.catalog.database import catalog_query, shared_connection
from hflow.catalog.definition import Definition
from hflow.catalog.layout import NewerFormatError
from hflow.catalog.log import UNREADABLE, DataFile, Log, Snapshot, from_json
from hflow.catalog.sql import identifier, literal, rows_of_files, unpatterned
from hflow.catalog.tables import EVIDENCE_TABLES
from hflow.store import Store

if TYPE_CHECKING:
    import pyarrow as pa

FOLDER = "catalog/derived"
VERSIONS, PARTS = f"{FOLDER}/versions", f"{FOLDER}/parts"
FEWEST_EPISODES = 10_000
"""Below this, the log answers quickly enough."""
CHANGED_BY = ("registrations", "sources", "results", "retractions", "labels", "decisions")
"""An episode's row can change only in a commit that adds to one of these tables."""
INDEXED = (*CHANGED_BY, *EVIDENCE_TABLES)
"""Evidence is committed with its row of `results`."""
DUPLICATES_DEFINITION = hashlib.sha256(
    duplicates.matches_among(duplicates.HELD).encode()
).hexdigest()
"""Matches that a release stored by other rules are not used."""
MOST_VERSIONS_TRIED = 3
MOST_REMEMBERED = 100_000


@dataclass(frozen=True)
class Part:
    """A Parquet file, whose rows are numbered from `first_row`. No two parts share a number."""

    key: str
    sha256: str
    first_row: int
    rows: int


@dataclass(frozen=True)
class Duplicates:
    """The rows of two views in `stored`, as of a commit that may be earlier than the table's."""

    shared_hashes: Part
    matches: Part
    commit: int
    log_rows: Mapping[str, int]
    """In each of the tables that they follow from."""
    step_keys: Sequence[str]
    """Those that were active."""
    definition: str = DUPLICATES_DEFINITION

    @property
    def files(self) -> list[Part]:
        return [self.shared_hashes, self.matches]

    def has_steps_of(self, pipeline: Definition | None) -> bool:
        return {*active_keys(pipeline)} == {*self.step_keys}


@dataclass(frozen=True)
class DerivedTable:
    commit: int = 0
    entry: str = ""
    """A hash of that commit's entry in the log."""
    log_rows: int = 0
    """In the tables `CHANGED_BY`."""
    columns: Sequence[str] = ()
    """Beside `episode_id`, `number` and `commits`. A part may lack one that it has no value for."""
    parts: Sequence[Part] = ()
    superseded: Part | None = None
    """It lists the `number` of each row whose episode has a later one."""
    first_commits: Mapping[str, int] = field(default_factory=dict)
    """Of the rows in each of the log's files, for the tables `INDEXED`."""
    key: str = ""
    """Where this description is stored."""
    duplicates: Duplicates | None = None

    @property
    def files(self) -> list[Part]:
        of_duplicates = self.duplicates.files if self.duplicates else []
        return [*self.parts, *filter(None, [self.superseded]), *of_duplicates]

    def rows(self, store: Store, columns: Mapping[str, str]) -> str:
        """A query for `episode_id` and the stored columns that are given by their new names."""
        selected = "".join(f", {stored} AS {identifier(name)}" for name, stored in columns.items())
        rows = f"SELECT episode_id{selected} FROM {read_parts(store, self.parts)}"
        if self.superseded is None:
            return rows
        return (
            f"{rows} ANTI JOIN {read_parts(store, [self.superseded])} AS superseded USING (number)"
        )

    def files_with(self, store: Store, snapshot: Snapshot, episodes: Collection[str]) -> Snapshot:
        """The snapshot without the files in which none of these episodes can be."""
        return with_files_of(self._commits_of(store, episodes), snapshot, self.first_commits)

    def _commits_of(self, store: Store, episodes: Collection[str]) -> set[int]:
        """A run asks after the same episodes again and again, so the answers are remembered."""
        import pyarrow as pa

        known = dict(remembered := _remembered_commits(self.entry))
        if unknown := [each for each in episodes if each not in known]:
            with catalog_query(), closing(shared_connection()) as connection:
                connection.register("wanted", pa.table({"episode_id": unknown}))
                rows = self.rows(store, {"commits": "commits"})
                found = connection.sql(f"FROM ({rows}) SEMI JOIN wanted USING (episode_id)")
                known |= dict.fromkeys(unknown, ()) | dict(found.fetchall())
            if len(known) <= MOST_REMEMBERED:
                remembered.update(known)
        return {commit for each in episodes for commit in known[each]}


def with_files_of(
    commits: Collection[int], snapshot: Snapshot, first_commits: Mapping[str, int]
) -> Snapshot:
    """The snapshot without the files that are known to have no row of these commits."""
    ordered = sorted(commits)

    def may_have(file: DataFile) -> bool:
        first = first_commits.get(file.key)
        return first is None or bisect_left(ordered, first) < bisect_right(ordered, file.commit)

    return replace(
        snapshot, files={k: file for k, file in snapshot.files.items() if may_have(file)}
    )


def read_parts(store: Store, parts: Sequence[Part]) -> str:
    places = ", ".join(literal(unpatterned(str(store.cached(part.key)))) for part in parts)
    return f"read_parquet([{places}], hive_partitioning = false, union_by_name = true)"


def is_large(snapshot: Snapshot) -> bool:
    return rows_in(snapshot, ["registrations"]) >= FEWEST_EPISODES


def log_rows(snapshot: Snapshot) -> int:
    """Compaction leaves this count alone, so where it is the same, no episode has changed."""
    return rows_in(snapshot, CHANGED_BY)


def rows_in(snapshot: Snapshot, tables: Collection[str]) -> int:
    return sum(file.rows for file in snapshot.files.values() if file.table in tables)


def active_keys(pipeline: Definition | None) -> list[str]:
    return [step.key for step in pipeline.all_steps] if pipeline else []


def entry_hash(store: Store, commit: int) -> str:
    entry = Log(store).require(commit)
    return hashlib.sha256(repr((entry.time, entry.run_id, entry.adds)).encode()).hexdigest()


def latest_table(store: Store, snapshot: Snapshot) -> DerivedTable | None:
    """The latest version that is whole, and is of the snapshot's commit or an earlier one."""
    if not is_large(snapshot):
        return None
    names = [name for name in (store / VERSIONS).names() if name < f"{snapshot.commit + 1:012d}"]
    present = {f"{PARTS}/{name}" for name in (store / PARTS).names()} if names else set()
    for name in names[::-1][:MOST_VERSIONS_TRIED]:
        table = read_version(store, name)
        is_whole = table and present.issuperset(part.key for part in table.files)
        if table and is_whole and table.entry == entry_hash(store, table.commit):
            return table
    return None


def read_version(store: Store, name: str) -> DerivedTable | None:
    """None if its description cannot be read."""
    try:
        stored = from_json(store.read(f"{VERSIONS}/{name}") or b"", name)
        stored["parts"] = [Part(**part) for part in stored["parts"]]
        stored["superseded"] = stored["superseded"] and Part(**stored["superseded"])
        found = stored.pop("duplicates", None)
        if found and found.get("definition") == DUPLICATES_DEFINITION:
            parts = {name: Part(**found[name]) for name in ("shared_hashes", "matches")}
            stored["duplicates"] = Duplicates(**found | parts)
        return DerivedTable(**stored)
    except (*UNREADABLE, NewerFormatError):
        return None


def changes_after(store: Store, snapshot: Snapshot, commit: int) -> Iterator[str]:
    """Queries for each `episode_id` with each later `commit` that wrote about it."""
    for file in snapshot.files.values():
        if file.table in CHANGED_BY and file.commit > commit:
            rows = rows_of_files([(str(store.cached(file.key)), file.commit)])
            yield f'SELECT DISTINCT episode_id, "commit" FROM ({rows}) WHERE "commit" > {commit}'


def changed_episodes(store: Store, snapshot: Snapshot, table: DerivedTable) -> list[str]:
    """Those whose rows may no longer hold, or that have none."""
    if log_rows(snapshot) == table.log_rows:
        return []
    changes = " UNION ALL ".join(changes_after(store, snapshot, table.commit))
    with catalog_query(), closing(shared_connection()) as connection:
        found: pa.Table = connection.sql(
            f"SELECT DISTINCT episode_id FROM ({changes})"
        ).to_arrow_table()
    return list(found["episode_id"].to_pylist())


@lru_cache(maxsize=2)
def _remembered_commits(entry: str) -> dict[str, Sequence[int]]:
    return {}
