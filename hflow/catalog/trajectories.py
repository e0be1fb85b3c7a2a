"""An episode's stored trajectory, and the episodes that the view `quality` compares it with."""

from typing import NamedTuple

from hflow.catalog.catalog import Catalog
from hflow.catalog.quality import FEWEST_EPISODES, ONE_FOR_EACH, REFERENCES, TRAJECTORIES
from hflow.catalog.records import Row


class Peers(NamedTuple):
    first: list[str]
    """Some of the others in an episode's peer group, in the order in which `quality` takes them."""
    size: int
    """Of the group, with the episode itself."""


def trajectories_of(catalog: Catalog, *episode_ids: str) -> list[Row]:
    """Those that the view `quality` reads."""
    return catalog.reader_of(*episode_ids).fetch(f"""
        SELECT task, "columns", states, status <> 'quarantined' AND success IS NOT FALSE AS is_sound
        FROM ({TRAJECTORIES} {ONE_FOR_EACH})
        JOIN (SELECT episode_id, step_key, states FROM stored.current_trajectories)
            USING (episode_id, step_key)
        JOIN (SELECT episode_id, task, status, success FROM episodes) USING (episode_id)""")


def peers_of(catalog: Catalog, episode_id: str, most: int = REFERENCES) -> Peers:
    """Two digits go before each id, so that sound episodes sort first, and are then taken off."""
    reader = catalog.reader()
    if not (reader.has_rows_in("trajectories") and (own := trajectories_of(catalog, episode_id))):
        return Peers([], 0)
    steps = reader.fetch("SELECT DISTINCT step_key FROM stored.current_trajectories")
    query = f"""
        SELECT count(*) + 1 AS size, coalesce(min(
            (status = 'quarantined')::INT::VARCHAR || (success IS FALSE)::INT || episode_id, {most}
        ), []) AS first
        FROM ({TRAJECTORIES} {ONE_FOR_EACH if len(steps) > 1 else ""})
        JOIN (SELECT episode_id, task, status, success FROM episodes) USING (episode_id)
        WHERE task IS NOT DISTINCT FROM ?::VARCHAR AND "columns" = ?::VARCHAR[]
            AND episode_id <> ?"""
    (found,) = reader.fetch(query, own[0]["task"], own[0]["columns"], episode_id)
    return Peers([ranked[2:] for ranked in found["first"]], found["size"])


def quality_of(catalog: Catalog, episode_id: str, peers: Peers) -> Row | None:
    """Its row of the view `quality`, with a `task_rank` among the peers that are named.

    Only those are read. With `REFERENCES` of them or more, the score is the same as the view's.
    """
    if peers.size < FEWEST_EPISODES:
        return None
    query = "SELECT * EXCLUDE (peer_group) FROM quality WHERE episode_id = ?"
    rows = catalog.reader_of(episode_id, *peers.first).fetch(query, episode_id)
    return rows[0] | {"task_episodes": peers.size} if rows else None
