"""Merge a table's small files into larger ones, keeping every row with its commit number.

Files merge with others of about their size, so a row is rewritten a handful of times in its life,
and one merge is bounded however large the catalog is. Replaced files stay, for reading the past.
Columns that a later release has added are kept, and its tables are left to it.
"""

import os
import uuid
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import duckdb

from hflow.catalog.database import catalog_query, shared_connection
from hflow.catalog.log import CatalogFileError, DataFile, Snapshot
from hflow.catalog.sql import literal, rows_of_files
from hflow.catalog.tables import BULKY_TABLES, TABLES, sort_order
from hflow.store import Store, sha256_of
from hflow.store.scratch import DISK_TROUBLES

FAN_IN = 8
TIER_ROWS = (2_000, 16_000, 128_000, 1_000_000)
"""A file with more rows than the last of these is never merged again. A merge is sorted in memory,
so a bulky table stops at the first."""
PARQUET_OPTIONS = """
    FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 50000,
    DICTIONARY_SIZE_LIMIT 50000, STRING_DICTIONARY_PAGE_SIZE_LIMIT 10000000"""
"""Episode ids are read and grouped faster from a dictionary, so one may hold all of a group."""


def next_merge(snapshot: Snapshot) -> list[DataFile]:
    """The files that are due to be merged, all of one table. Often there are none."""
    tiers: dict[tuple[str, int], list[DataFile]] = defaultdict(list)
    for file in snapshot.files.values():
        most_rows = TIER_ROWS[0] if file.table in BULKY_TABLES else TIER_ROWS[-1]
        if file.table in TABLES and file.rows <= most_rows:
            tiers[file.table, sum(file.rows > rows for rows in TIER_ROWS)].append(file)
    return next((files[:FAN_IN] for files in tiers.values() if len(files) >= FAN_IN), [])


def merge(store: Store, files: list[DataFile]) -> DataFile:
    table = files[0].table
    key = new_key(table)
    rows = rows_of_files([(str(sound_copy(store, file)), file.commit) for file in files])
    with store.scratch() as scratch:
        _write(f"{rows} ORDER BY {', '.join(sort_order(table))}", scratch)
        (store / key).publish(scratch)
        return DataFile(table, key, sum(file.rows for file in files), sha256_of(scratch))


def sound_copy(store: Store, file: DataFile) -> Path:
    """A local path to the bytes that were committed, so that no damage is written on as fact."""
    path = store.cached(file.key)
    if not path.is_file():
        raise CatalogFileError(str(path), "this catalog file is missing")
    if sha256_of(path) != file.sha256:
        raise CatalogFileError((store / file.key).uri, "this catalog file is damaged")
    return path


def new_key(table: str) -> str:
    return f"catalog/{table}/{uuid.uuid4().hex}.parquet"


def _write(query: str, path: Path) -> None:
    try:
        with catalog_query(), closing(shared_connection()) as connection:
            connection.execute(f"COPY ({query}) TO {literal(str(path))} ({PARQUET_OPTIONS})")
    except duckdb.IOException as error:
        # DuckDB gives the system's reason only as text.
        number = next((n for n in DISK_TROUBLES if os.strerror(n) in str(error)), None)
        raise OSError(number, str(error), str(path)) from error
