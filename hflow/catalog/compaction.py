"""Merge a table's small files into larger ones, keeping every row with its commit number.

Files merge with others of about their size, so a row is rewritten a handful of times in its life,
and one merge is bounded however large the catalog is. Replaced files stay, for reading the past.
"""

import uuid
from collections import defaultdict
from contextlib import closing

from hflow.catalog.log import DataFile, Snapshot
from hflow.catalog.sql import literal, new_connection, rows_of_files
from hflow.catalog.tables import sort_order
from hflow.store import Store, sha256_of

FAN_IN = 8
TIER_ROWS = (2_000, 16_000, 128_000, 1_000_000)
"""A file with more rows than the last of these is never merged again."""
ROW_GROUP_ROWS = 50_000


def next_merge(snapshot: Snapshot) -> list[DataFile]:
    """The files that are due to be merged, all of one table. Often there are none."""
    tiers: dict[tuple[str, int], list[DataFile]] = defaultdict(list)
    for file in snapshot.files.values():
        if file.rows <= TIER_ROWS[-1]:
            tiers[file.table, sum(file.rows > rows for rows in TIER_ROWS)].append(file)
    return next((files[:FAN_IN] for files in tiers.values() if len(files) >= FAN_IN), [])


def merge(store: Store, files: list[DataFile]) -> DataFile:
    table = files[0].table
    key = new_key(table)
    rows = rows_of_files([(str(store.cached(file.key)), file.commit) for file in files])
    with store.scratch() as scratch, closing(new_connection()) as connection:
        connection.execute(
            f"COPY ({rows} ORDER BY {', '.join(sort_order(table))}) TO {literal(str(scratch))} "
            f"(FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {ROW_GROUP_ROWS})"
        )
        (store / key).publish(scratch)
        return DataFile(table, key, sum(file.rows for file in files), sha256_of(scratch))


def new_key(table: str) -> str:
    return f"catalog/{table}/{uuid.uuid4().hex}.parquet"
