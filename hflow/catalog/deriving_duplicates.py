"""Bring the derived table's shared hashes and matches up to date.

Comparing new hashes with the old ones means reading all that are stored, however few the new ones
are. An index would not help, since each episode brings hundreds of scattered hashes: a few thousand
episodes would touch every page of it. So a run compares them only once the fingerprints have grown
by a set share, which keeps the cost for each new episode the same at any size. Until then, a query
on duplicates compares them itself.
"""

from collections.abc import Callable

import duckdb

from hflow.catalog import derived, duplicates
from hflow.catalog.database import catalog_query
from hflow.catalog.derived import Duplicates, Part
from hflow.catalog.derived_duplicates import DerivedDuplicates
from hflow.catalog.log import Snapshot
from hflow.catalog.reader import Reader
from hflow.catalog.repeats import with_repeated
from hflow.store import Store

TABLES_READ = ("fingerprints", "retractions")
LEAST_GROWTH = 1.001
MOST_LOOKED_UP = 10_000_000
"""With more new hashes than this, it is quicker to sort all of them."""


def are_due(snapshot: Snapshot, old: Duplicates | None) -> bool:
    rows = derived.rows_in(snapshot, ["fingerprints"])
    if old is None:
        return rows > 0
    has_grown = rows > LEAST_GROWTH * old.log_rows["fingerprints"]
    return has_grown or not old.has_steps_of(snapshot.pipeline)


def updated(
    store: Store,
    snapshot: Snapshot,
    old: Duplicates | None,
    write: Callable[[duckdb.DuckDBPyRelation], Part],
) -> Duplicates:
    reader = Reader(store, snapshot, snapshot.pipeline)
    known = DerivedDuplicates(store, snapshot, snapshot.pipeline, old) if old else None
    with catalog_query():
        if known and reader.select(known.new_hashes()).shape[0] <= MOST_LOOKED_UP:
            shared = write(reader.select(known.shared_hashes().sql).distinct())
            matches = write(reader.select(known.matches().sql))
        else:
            shared = write(with_repeated(reader, duplicates.HELD, "hash"))
            rows = f"FROM {derived.read_parts(store, [shared])}"
            matches = write(reader.select(duplicates.matches_among(rows)))
    log_rows = {table: derived.rows_in(snapshot, [table]) for table in TABLES_READ}
    step_keys = derived.active_keys(snapshot.pipeline)
    return Duplicates(shared, matches, snapshot.commit, log_rows, step_keys)
