"""Put a manifest's rows in order, and add their widest columns, a part of the rows at a time."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hflow.catalog.database import catalog_query
from hflow.catalog.reader import Reader
from hflow.catalog.sql import literal
from hflow.curate.manifest import COLUMNS, ROWS_PER_GROUP
from hflow.curate.scratch_database import Candidates
from hflow.store.store import OBJECTS

ADDED_LAST = ("path", "sha256", "metadata")


def in_order(candidates: Candidates, rows: str) -> pa.Table:
    """The rows of a query on the kept episodes. Many are joined and sorted by ranges of ids."""
    count = candidates.count("kept") // ROWS_PER_GROUP + 1
    starts = [f"{number * 0x10000 // count:04x}" for number in range(1, count)]
    tables = []
    for start, end in pairwise(["", *starts, None]):
        is_within = f"episode_id >= '{start}'" + (f" AND episode_id < '{end}'" if end else "")
        tables.append(
            candidates.table(f"FROM ({rows}) WHERE {is_within} ORDER BY episode_id, clip")
        )
    return pa.concat_tables(tables)


def with_files(reader: Reader, rows: pa.Table) -> pa.Table:
    """The rows, which are in order, with their canonical files and metadata.

    These are most of a manifest's bytes, and DuckDB is slow to sort maps, so they come last.
    The catalog's files are sorted by id, so each part of the rows reads only its share of them.
    """
    ids = rows["episode_id"]
    first, last = (literal(ids[at].as_py() if len(ids) else "") for at in (0, -1))
    wanted = pa.table({"episode_id": ids, "place": np.arange(len(ids))})
    with catalog_query():
        share = reader.episode_rows(["sha256", "metadata"])
        share = share.filter(f"episode_id BETWEEN {first} AND {last}")
        joined = reader.join(share, wanted, "inner")
        found = joined.select("* EXCLUDE (episode_id)").to_arrow_table()
    order = np.argsort(found["place"].to_numpy())
    hashes, metadata = (found[name].take(order) for name in ("sha256", "metadata"))
    del found
    for name, column in zip(ADDED_LAST, (_paths_of(hashes), hashes, metadata), strict=True):
        rows = rows.add_column(COLUMNS.get_field_index(name), name, column)
    return rows


def _paths_of(hashes: pa.ChunkedArray) -> pa.ChunkedArray:
    """As `Store.key_of` gives them, which is quicker than reading them."""
    folders = pc.utf8_slice_codeunits(hashes, 0, 2)
    return pc.binary_join_element_wise(f"{OBJECTS}/", folders, "/", hashes, ".mcap", "")
