"""Bring the derived table up to date, at a cost that follows what has changed.

A changed episode gets a new row in a new part, and its old row is listed as superseded. An old part
is written again only to merge it with other small ones, to drop rows once most are superseded, or
because a column's definition has changed. A field or measurement that is new has no value in the
old rows, so they stay as they are. A version's description is stored last, so a writer that is
killed leaves only files that nothing names.
"""

import math
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hflow.catalog import derived, deriving_duplicates
from hflow.catalog.columns import TYPES, columns_by_name, renamed
from hflow.catalog.compaction import FAN_IN, sound_copy
from hflow.catalog.database import Connection, catalog_query, shared_connection
from hflow.catalog.definition import RESERVED_COLUMNS
from hflow.catalog.derived import DerivedTable, Duplicates, Part
from hflow.catalog.episodes_view import field_columns
from hflow.catalog.log import DataFile, Log, Snapshot, to_json
from hflow.catalog.reader import read_episodes
from hflow.catalog.sql import rows_of_files
from hflow.catalog.views import column_keys
from hflow.progress import OnProgress, Progress
from hflow.store import Store, sha256_of

STAGE = "derived table"
PART_ROWS, PART_CELLS = 100_000, 15_000_000
"""A part is made in memory, so a pipeline with very many measurements has shorter ones."""
ROWS_PER_GROUP, DICTIONARY_BYTES = 12_500, 32_000
OWN_COLUMNS = ["episode_id", "commits"]

Numbers = NDArray[np.int64]


class _DamagedPartError(Exception):
    pass


class _CheckedStore(Store):
    """It hashes each of the log's files on first use, so that no damage is written on as fact."""

    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        super().__init__(store.root)
        self._store, self._unchecked = store, dict(snapshot.files)

    def cached(self, key: str) -> Path:
        file = self._unchecked.pop(key, None)
        return sound_copy(self._store, file) if file else self._store.cached(key)


def update_derived_table(store: Store, snapshot: Snapshot, on_progress: OnProgress) -> None:
    """Does nothing where no row and no column has changed."""
    store, keys = _CheckedStore(store, snapshot), column_keys(store, snapshot, snapshot.pipeline)
    if old := derived.latest_table(store, snapshot):
        is_same = old.log_rows == derived.log_rows(snapshot) and {*old.columns} == {*keys.values()}
        if is_same and not deriving_duplicates.are_due(snapshot, old.duplicates):
            return
        with suppress(_DamagedPartError):
            _Update(store, snapshot, keys, old).run(on_progress)
            return
    _Update(store, snapshot, keys, DerivedTable()).run(on_progress)


class _Update:
    def __init__(
        self, store: Store, snapshot: Snapshot, keys: Mapping[str, str], old: DerivedTable
    ) -> None:
        self._store, self._snapshot, self._keys, self._old = store, snapshot, keys, old
        self._part_rows = min(PART_ROWS, math.ceil(PART_CELLS / len(keys)))
        self._next_row = max((part.first_row + part.rows for part in old.parts), default=0)
        self._first_commits = _first_commits(store, snapshot, old.first_commits)

    def run(self, on_progress: OnProgress) -> None:
        with catalog_query(), closing(shared_connection()) as connection:
            batches, superseded = self._find_changes(connection)
            groups = list(self._groups_to_rewrite(superseded))
            rewritten = {part for group in groups for part in group}
            parts = [part for part in self._old.parts if part not in rewritten]
            total = len(groups) + batches + 1
            for done in range(total - 1):
                on_progress(Progress(STAGE, done, total, done, total))
                if done < len(groups):
                    rows = self._standing_rows(groups[done], superseded)
                else:
                    rows = _batch(connection, done - len(groups))
                if len(rows) and len(rows := self._completed(rows)):
                    parts.append(self._write_part(rows))
        on_progress(Progress(STAGE, total - 1, total, total - 1, total))
        self._describe(parts, np.concatenate([_within(superseded, part) for part in parts]))
        on_progress(Progress(STAGE, total, total, total, total))

    def _find_changes(self, connection: Connection) -> tuple[int, Numbers]:
        """Create `batches`. Gives their count, and the numbers of all superseded rows, in order.

        A batch has episodes that arrived together, since few of the log's files hold those.
        """
        connection.execute("""
            CREATE TABLE changes (episode_id VARCHAR, "commit" BIGINT);
            CREATE TABLE outdated (episode_id VARCHAR, number BIGINT, commits BIGINT[])""")
        for query in derived.changes_after(self._store, self._snapshot, self._old.commit):
            connection.execute(f"INSERT INTO changes {query}")
        if self._old.parts:
            rows = self._old.rows(self._store, {"number": "number", "commits": "commits"})
            connection.execute(f"""
                INSERT INTO outdated FROM ({rows}) SEMI JOIN changes USING (episode_id);
                INSERT INTO changes SELECT episode_id, unnest(commits) FROM outdated""")
        connection.execute(f"""
            CREATE TABLE batches AS FROM changes JOIN (
                SELECT episode_id,
                    (row_number() OVER (ORDER BY min("commit")) - 1) // {self._part_rows} AS batch
                FROM changes GROUP BY episode_id
            ) USING (episode_id) ORDER BY batch;
            DROP TABLE changes""")
        ((count,),) = connection.sql("SELECT coalesce(max(batch) + 1, 0) FROM batches").fetchall()
        lists = [connection.sql("SELECT number FROM outdated").to_arrow_table()]
        replaced = np.sort(lists[0]["number"].to_numpy())
        for part in (part for part in self._old.parts if len(_within(replaced, part))):
            self._sound(part)  # its `commits` are written on
        if self._old.superseded:
            lists.append(pq.ParquetFile(self._sound(self._old.superseded)).read())
        return count, np.sort(pa.concat_tables(lists)["number"].to_numpy())

    def _groups_to_rewrite(self, superseded: Numbers) -> Iterator[list[Part]]:
        added = {name for name, key in self._keys.items() if key not in self._old.columns}
        outdated = self._old.parts[-1:] if added else []  # so that some part has each column
        if outdated and added - _without_values(self._store, self._snapshot, self._old.commit):
            outdated = self._old.parts
        tiers = defaultdict(list)
        for part in self._old.parts:
            standing = part.rows - len(_within(superseded, part))
            if part in outdated or standing < part.rows / 2:
                yield [part]
            elif part.rows <= self._part_rows / 4:
                tiers[int(math.log(part.rows, FAN_IN))].append(part)
        yield from (parts[:FAN_IN] for parts in tiers.values() if len(parts) >= FAN_IN)

    def _standing_rows(self, parts: Sequence[Part], superseded: Numbers) -> pa.Table:
        """With those of their columns that still hold."""
        files = [pq.ParquetFile(self._sound(part)) for part in parts]
        held = {*self._old.columns} & {*self._keys.values()}
        held.intersection_update(*(file.schema_arrow.names for file in files))
        rows = pa.concat_tables(file.read([*OWN_COLUMNS, "number", *held]) for file in files)
        stands = ~np.isin(rows["number"].to_numpy(), superseded)
        return rows.filter(stands).drop_columns("number")

    def _completed(self, rows: pa.Table) -> pa.Table:
        """With the columns that they lack, from the log."""
        if missing := [name for name, key in self._keys.items() if key not in rows.column_names]:
            commits = pc.unique(pc.list_flatten(rows["commits"])).to_pylist()
            snapshot = derived.with_files_of(commits, self._snapshot, self._first_commits)
            episodes = rows["episode_id"].to_pylist()
            found = read_episodes(self._store, snapshot.pipeline, snapshot, episodes, missing)
            rows = rows.take(pc.index_in(found["episode_id"], rows["episode_id"]))
            for name in missing:
                rows = rows.append_column(self._keys[name], found[name])
        return rows.select([*OWN_COLUMNS, *self._keys.values()])

    def _write_part(self, rows: pa.Table) -> Part:
        first, self._next_row = self._next_row, self._next_row + len(rows)
        numbers = pa.array(np.arange(first, self._next_row))
        return self._write(rows.sort_by("episode_id").append_column("number", numbers), first)

    def _write(self, rows: pa.Table, first_row: int) -> Part:
        """Only ids have statistics, as those of numbers would pass over NaN."""
        with self._store.scratch() as scratch:
            pq.write_table(
                rows,
                scratch,
                ROWS_PER_GROUP,
                compression="snappy",
                dictionary_pagesize_limit=DICTIONARY_BYTES,
                write_statistics=["episode_id"],
            )
            return self._publish(scratch, first_row)

    def _duplicates(self) -> Duplicates | None:
        if not deriving_duplicates.are_due(self._snapshot, old := self._old.duplicates):
            return old
        for part in old.files if old else ():
            self._sound(part)
        return deriving_duplicates.updated(self._store, self._snapshot, old, self._write_streamed)

    def _write_streamed(self, rows: duckdb.DuckDBPyRelation) -> Part:
        batches = rows.to_arrow_reader(PART_ROWS)
        with self._store.scratch() as scratch:
            with pq.ParquetWriter(scratch, batches.schema, compression="zstd") as writer:
                for batch in batches:
                    writer.write_batch(batch)
            return self._publish(scratch, 0)

    def _publish(self, scratch: Path, first_row: int) -> Part:
        key = f"{derived.PARTS}/{uuid.uuid4().hex}.parquet"
        (self._store / key).publish(scratch)
        return Part(key, sha256_of(scratch), first_row, pq.read_metadata(scratch).num_rows)

    def _sound(self, part: Part) -> Path:
        """A damaged part has the whole table made again."""
        if sha256_of(path := self._store.cached(part.key)) != part.sha256:
            raise _DamagedPartError
        return path

    def _describe(self, parts: list[Part], superseded: Numbers) -> None:
        commit = self._snapshot.commit
        table = DerivedTable(
            commit,
            derived.entry_hash(self._store, commit),
            derived.log_rows(self._snapshot),
            list(self._keys.values()),
            parts,
            self._write(pa.table({"number": superseded}), 0) if len(superseded) else None,
            self._first_commits,
            f"{derived.VERSIONS}/{commit:012d}-{time.time_ns()}.json",
            self._duplicates(),
        )
        self._store.create(table.key, to_json(table))


def _without_values(store: Store, now: Snapshot, commit: int) -> set[str]:
    """The fields and measurements for which no episode had a value as of an earlier commit."""
    then, measured = Log(store).snapshot(commit), columns_by_name(now, now.pipeline)
    fields = field_columns(now.fields, measured)
    return {name for name, field in fields.items() if field not in then.fields} | {
        column.name
        for column in measured.values()
        if TYPES.keys().isdisjoint(then.measurements.get(column.step.key, {}).get(column.name, ()))
    }.difference(renamed(now, now.pipeline).values(), RESERVED_COLUMNS)


def _first_commits(store: Store, snapshot: Snapshot, known: Mapping[str, int]) -> dict[str, int]:
    def first_in(file: DataFile) -> int:
        rows = rows_of_files([(str(store.cached(file.key)), file.commit)])
        return int(connection.sql(f'SELECT min("commit") FROM ({rows})').fetchall()[0][0])

    with catalog_query(), closing(shared_connection()) as connection:
        files = (file for file in snapshot.files.values() if file.table in derived.INDEXED)
        return {file.key: known.get(file.key) or first_in(file) for file in files}


def _batch(connection: Connection, number: int) -> pa.Table:
    return connection.sql(f"""
        SELECT episode_id, list(DISTINCT "commit") AS commits FROM batches
        WHERE batch = {number} GROUP BY episode_id""").to_arrow_table()


def _within(numbers: Numbers, part: Part) -> Numbers:
    """They are in order."""
    start, end = np.searchsorted(numbers, [part.first_row, part.first_row + part.rows])
    return numbers[start:end]
