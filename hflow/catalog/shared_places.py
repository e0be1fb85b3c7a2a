"""The places that several episodes may go by, as when a path has been recorded over."""

import pyarrow as pa

from hflow.catalog.database import catalog_query
from hflow.catalog.derived import is_large
from hflow.catalog.reader import Reader
from hflow.catalog.repeats import with_repeated

PLACE = "concat_ws('#', source_uri, source_part)"
REGISTERED = f"SELECT episode_id, {PLACE} AS place FROM stored.registrations"


def shared_among(episodes: str = "true") -> str:
    """A query for the rows of `shared_places`, among the episodes that meet a condition."""
    return f"""
        WITH places AS (
            SELECT episode_id, {PLACE} AS place, true AS is_imported
            FROM stored.registrations WHERE source_format NOTNULL AND {episodes}
            UNION ALL SELECT episode_id, source_uri, false FROM stored.episodes
            WHERE source_format ISNULL AND {episodes}
        )
        FROM places WHERE place IN (SELECT place FROM places GROUP BY place HAVING count(*) > 1)"""


def shared_places(reader: Reader) -> pa.Table:
    """`episode_id`, `place` and `is_imported`. An imported one counts at each place it ever had."""
    with catalog_query():
        if is_large(reader.snapshot):
            found = with_repeated(reader, REGISTERED, "place").to_arrow_table()
            reader = reader.only(set(found["episode_id"].to_pylist()))
        return reader.select(shared_among()).to_arrow_table()
