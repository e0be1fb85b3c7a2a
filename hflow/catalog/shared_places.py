"""The places that several episodes may go by, as when a path has been recorded over."""

import numpy as np
import pyarrow as pa

from hflow.catalog.database import catalog_query
from hflow.catalog.derived import is_large
from hflow.catalog.reader import Reader

PLACE = "concat_ws('#', source_uri, source_part)"
HASHED = f"SELECT episode_id, hash({PLACE}) AS hash FROM stored.registrations"
SHARED = f"""
    WITH places AS (
        SELECT episode_id, {PLACE} AS place, true AS is_imported
        FROM stored.registrations WHERE source_format NOTNULL
        UNION ALL SELECT episode_id, source_uri, false FROM stored.episodes
        WHERE source_format ISNULL
    )
    FROM places WHERE place IN (SELECT place FROM places GROUP BY place HAVING count(*) > 1)"""


def shared_places(reader: Reader) -> pa.Table:
    """`episode_id`, `place` and `is_imported`. An imported one counts at each place it ever had."""
    with catalog_query():
        if is_large(reader.snapshot):
            reader = reader.only(_with_repeated_hash(reader))
        return reader.select(SHARED).to_arrow_table()


def _with_repeated_hash(reader: Reader) -> set[str]:
    """Sorting hashes takes a small share of the time and memory that grouping the places would."""
    hashes = np.sort(reader.select(HASHED).select("hash").to_arrow_table()["hash"].to_numpy())
    if not len(repeated := hashes[1:][hashes[1:] == hashes[:-1]]):
        return set()
    found = reader.matching(reader.select(HASHED), pa.table({"hash": repeated}))
    return set(found.to_arrow_table()["episode_id"].to_pylist())
