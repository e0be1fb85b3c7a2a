"""The groups of duplicates that some episodes belong to, without grouping the whole corpus.

Episodes are compared only through hashes that they share. So it is enough to ask the view
`duplicates` about those that a chain of shared hashes leads to. Finding them takes a pass over the
stored hashes for each link of the chain, in memory that follows the number of episodes asked about.
"""

import pyarrow as pa

from hflow.catalog.database import catalog_query
from hflow.catalog.derived import is_large
from hflow.catalog.reader import Reader

GROUPS = "SELECT episode_id, duplicate_group FROM duplicates"
HASHES = """
    SELECT episode_id, unnest(hashes) AS hash FROM stored.current_fingerprints
    WHERE name IN ('messages', 'footage')"""
MOST_EPISODES, MOST_PASSES = 100_000, 4
"""Beyond these, grouping the whole corpus is as quick."""


def duplicate_groups(reader: Reader, episodes: pa.ChunkedArray) -> pa.Table:
    """`episode_id` and `duplicate_group`, for the groups of these episodes and perhaps others."""
    with catalog_query():
        if is_large(reader.snapshot) and len(episodes) <= MOST_EPISODES:
            reached = _reached_from(reader, set(episodes.to_pylist()))
            reader = reader if reached is None else reader.only(reached)
        return reader.select(GROUPS).to_arrow_table()


def _reached_from(reader: Reader, episodes: set[str]) -> set[str] | None:
    """None if they are too many, or too far."""
    reached, latest = set(episodes), episodes
    for _ in range(MOST_PASSES):
        hashes = reader.only(latest).select(HASHES).select("hash").to_arrow_table()
        holders = reader.matching(reader.select(HASHES), hashes).select("episode_id").distinct()
        latest = {each for (each,) in holders.limit(2 * MOST_EPISODES).fetchall()} - reached
        reached |= latest
        if len(reached) > MOST_EPISODES:
            break
        if not latest:
            return reached
    return None
