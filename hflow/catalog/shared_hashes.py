"""The part of the derived table that says which episodes share a fingerprint's hash.

Comparing new hashes with the old ones takes one pass over all that are stored, however few the new
ones are. An index would not help, since each episode brings hundreds of scattered hashes: a few
thousand episodes would touch every page of it. So a run makes that pass only once the fingerprints
have grown by a set share, which keeps the cost for each new episode the same at any size. Until
then, a query on duplicates makes the pass itself.
"""

import duckdb

from hflow.catalog import duplicates
from hflow.catalog.derived import SharedHashes, rows_in
from hflow.catalog.log import Snapshot
from hflow.catalog.reader import Reader
from hflow.catalog.repeats import with_repeated

LEAST_GROWTH = 1.001
MOST_LOOKED_UP = 10_000_000
"""With more new hashes than this, it is quicker to sort all of them."""


def are_due(stored: SharedHashes | None, snapshot: Snapshot) -> bool:
    rows = rows_in(snapshot, ["fingerprints"])
    if stored is None:
        return rows > 0
    return rows > LEAST_GROWTH * stored.log_rows or bool(stored.other_steps(snapshot.pipeline))


def current_rows(reader: Reader, stored: SharedHashes | None) -> duckdb.DuckDBPyRelation:
    """Those of `stored.shared_hashes`, as of the reader's commit."""
    if stored is not None:
        arguments = reader.store, reader.snapshot, reader.pipeline
        new = stored.new_hashes(*arguments)
        if not new or reader.select(new).count("*").fetchall()[0][0] <= MOST_LOOKED_UP:
            return reader.select(f"SELECT DISTINCT * FROM ({stored.view(*arguments).sql})")
    return with_repeated(reader, duplicates.HELD, "hash")
