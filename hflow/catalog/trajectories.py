"""An episode's stored trajectory, and those of the episodes that it is compared with."""

from hflow.catalog.catalog import Catalog
from hflow.catalog.records import Row
from hflow.catalog.sql import literal


def trajectory_of(catalog: Catalog, episode_id: str) -> Row | None:
    """The trajectory that the view `quality` reads."""
    rows = catalog.reader_of(episode_id).fetch("""
        SELECT task, step_key, "columns", states FROM stored.current_trajectories
        JOIN (SELECT step_key, step FROM steps WHERE active) USING (step_key)
        JOIN (SELECT episode_id, task FROM episodes) USING (episode_id)
        ORDER BY step <> 'demonstration', step LIMIT 1""")
    return next(iter(rows), None)


def peers_of(catalog: Catalog, episode_id: str, most: int) -> list[Row]:
    """The first of the others in its peer group, in the order in which `quality` samples them."""
    if not (own := trajectory_of(catalog, episode_id)):
        return []
    query = f"""
        SELECT episode_id, states, status <> 'quarantined' AND success IS NOT FALSE AS is_sound
        FROM stored.current_trajectories
        JOIN (SELECT episode_id, task, status, success FROM episodes) USING (episode_id)
        WHERE task IS NOT DISTINCT FROM ?::VARCHAR AND "columns" = ?::VARCHAR[]
            AND step_key = {literal(own["step_key"])} AND episode_id <> {literal(episode_id)}
        ORDER BY status = 'quarantined', success IS FALSE, episode_id LIMIT {most}"""
    return catalog.reader().fetch(query, own["task"], own["columns"])
