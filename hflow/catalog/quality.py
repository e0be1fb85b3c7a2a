"""The view `quality`: how each demonstration compares with the others of its task.

Episodes are compared with a fixed number of reference episodes, so the work grows in step with
the corpus. Ids are hashes, so the lowest are a fair sample. Sums are taken in decimals, so that
a score is the same in whatever order rows are read.
"""

from typing import NamedTuple

from hflow.catalog.sql import View, literal, literals

FEWEST_EPISODES = 10
REFERENCES, PATH_REFERENCES = 64, 24
NEIGHBOURS, ENDINGS = 5, 3
BATCH = 2_000
MOST_PENALTY, WORTH_SAYING = 6, 1


class Part(NamedTuple):
    """A column of the view. `badness` is SQL on `value`, and `unit` of it costs one point."""

    name: str
    badness: str
    unit: float
    words: str
    """With a place for the episode's value, and one for the task's usual one."""
    scale: int = 1


PARTS = (
    Part(
        "duration_s",
        "ln(greatest(value, 1e-9))",
        0.25,
        "it takes {:.1f} s, where {:.1f} s is usual",
    ),
    Part(
        "pause_share",
        "value",
        0.08,
        "it pauses for {:.0f}% of the time, where {:.0f}% is usual",
        100,
    ),
    Part("tremor_ratio", "value", 0.06, "it shakes by {:.0f}%, where {:.0f}% is usual", 100),
    Part(
        "gripper_retries",
        "value",
        0.4,
        "its count of gripper retries is {:.0f}, where {:.0f} is usual",
    ),
    Part(
        "path_efficiency",
        "-ln(greatest(value, 0.01))",
        0.15,
        "its path is {:.0f}% direct, where {:.0f}% is usual",
        100,
    ),
    Part(
        "saturated_share",
        "value",
        0.3,
        "its commands are at their limit {:.0f}% of the time, where {:.0f}% is usual",
        100,
    ),
    Part(
        "ending_distance",
        "value",
        0.08,
        "it ends {:.0f}% of the arm's reach from where others do, where {:.0f}% is usual",
        100,
    ),
    Part(
        "agreement",
        "-value",
        0.08,
        "its moves agree {:.0f}% with others' in like states, where {:.0f}% is usual",
        100,
    ),
)
MEASURED = ("pause_share", "tremor_ratio", "gripper_retries", "path_efficiency", "saturated_share")
FACTS = ("task", "status", "success", "duration_s")
"""The columns of `episodes` that it needs."""
EXACT = "DECIMAL(18, 6)"


def quality_sql(episodes: str) -> str:
    """`episodes` has their task, status, success and duration."""
    parts = ", ".join(
        f"({literal(p.name)}, {p.unit}, {literal(p.words)}, {p.scale})" for p in PARTS
    )
    badness = " ".join(f"WHEN {literal(part.name)} THEN {part.badness}" for part in PARTS)
    columns = ", ".join(f"max(value) FILTER (part = '{p.name}') AS {p.name}" for p in PARTS)
    rank = "rank() OVER (PARTITION BY peer_group ORDER BY quality_score DESC)"
    return f"""
        WITH members AS MATERIALIZED (
            SELECT episode_id, step_key, run_id, prefix, task, duration_s,
                dense_rank() OVER (ORDER BY task, "columns") AS peer_group,
                row_number() OVER (
                    peers ORDER BY status = 'quarantined', success IS FALSE, episode_id
                ) AS place,
                count(*) OVER peers AS task_episodes
            FROM ({TRAJECTORIES} {ONE_FOR_EACH}) JOIN ({episodes}) USING (episode_id)
            WINDOW peers AS (PARTITION BY task, "columns")
            QUALIFY task_episodes >= {FEWEST_EPISODES}
        ), samples AS MATERIALIZED (
            SELECT episode_id, peer_group, place, batch, n, n = len(states) // width - 1 AS is_last,
                states[n * width + 1:(n + 1) * width] AS state,
                moves[n * width + 1:(n + 1) * width] AS move
            FROM (
                SELECT *, len("columns") AS width, unnest(range(len(states) // width)) AS n
                FROM stored.current_trajectories JOIN (
                    SELECT *, row_number() OVER () // {BATCH} AS batch FROM members
                ) USING (episode_id, step_key)
            )
        ), reference AS MATERIALIZED (
            SELECT *, row_number() OVER (PARTITION BY peer_group ORDER BY place, n)::DOUBLE AS id
            FROM samples WHERE place <= {PATH_REFERENCES}
        ), agreements AS ({_AGREEMENTS}), endings AS ({_ENDINGS}),
        parts AS MATERIALIZED (
            SELECT *, CASE part {badness} END AS badness FROM (
                SELECT episode_id, name[len(prefix) + 1:] AS part,
                    coalesce(number, "integer") AS value
                FROM stored.measurements JOIN members USING (episode_id, step_key, run_id)
                WHERE topic IS NULL AND part IN {literals(MEASURED)}
                UNION ALL SELECT episode_id, 'duration_s', duration_s FROM members
                UNION ALL FROM agreements UNION ALL FROM endings
            ) JOIN members USING (episode_id) WHERE isfinite(value)
        ), norms AS (
            SELECT peer_group, part, quantile_disc(value, 0.5) AS usual,
                quantile_disc(badness, 0.35) AS good,
                quantile_disc(badness, 0.35) - quantile_disc(badness, 0.1) AS spread
            FROM parts WHERE place <= {REFERENCES} GROUP BY ALL
        ), penalties AS (
            SELECT *,
                least(greatest(badness - good, 0) / (unit + spread), {MOST_PENALTY}) AS penalty
            FROM parts JOIN norms USING (peer_group, part)
            JOIN (VALUES {parts}) AS known(part, unit, words, scale) USING (part)
        ), scores AS (
            SELECT episode_id, task, peer_group, task_episodes,
                round(1 / (1 + sum(penalty::{EXACT}) / 4), 4) AS quality_score,
                coalesce(list(
                    format(words, value * scale, usual * scale) ORDER BY penalty DESC, part
                ) FILTER (penalty >= {WORTH_SAYING} AND value <> usual), []) AS why, {columns}
            FROM penalties GROUP BY episode_id, task, peer_group, task_episodes
        )
        SELECT episode_id, task, quality_score, {rank} AS task_rank,
            * EXCLUDE (episode_id, task, quality_score, peer_group), peer_group
        FROM scores"""


def quality_view(episodes: View) -> View:
    reads = ("stored.current_trajectories", "stored.measurements", "steps", *episodes.reads)
    return View(quality_sql(episodes.sql), reads)


TRAJECTORIES = """
    SELECT episode_id, step_key, run_id, name[:-len('trajectory') - 1] AS prefix, "columns"
    FROM stored.current_trajectories JOIN (SELECT step_key, step FROM steps WHERE active)
    USING (step_key)"""
ONE_FOR_EACH = """
    QUALIFY row_number() OVER (PARTITION BY episode_id ORDER BY step <> 'demonstration', step) = 1
"""
"""Of several steps that keep a trajectory, one gives all of an episode's figures."""

_NEARNESS = """
    least(list_distance(own.state, other.state), 1e30) * (1 + other.id * 1e-12) + other.id * 1e-14
"""
"""The id breaks ties, however large or small the distance is."""

_AGREEMENTS = f"""
    WITH RECURSIVE batches(batch, episode_id, agreement) AS (
        SELECT -1::BIGINT, NULL::VARCHAR, NULL::DOUBLE UNION ALL
        SELECT batch, episode_id, round(1 - sum(apart) / count(apart), 4) FROM (
            SELECT near.batch, near.episode_id, TRY_CAST(list_distance(near.move, other.move) / (
                sqrt(list_dot_product(near.move, near.move))
                + sqrt(list_dot_product(other.move, other.move)) + 1e-30
            ) AS {EXACT}) AS apart
            FROM (
                SELECT own.batch, own.episode_id, peer_group, any_value(own.move) AS move,
                    unnest(min_by(other.id, {_NEARNESS}, {NEIGHBOURS})) AS id
                FROM (
                    FROM samples SEMI JOIN (SELECT batch + 1 AS batch FROM batches) USING (batch)
                    OFFSET 0  -- so that this filter comes before the join
                ) AS own JOIN reference other USING (peer_group)
                WHERE own.place <> other.place AND NOT own.is_last AND NOT other.is_last
                GROUP BY own.batch, own.episode_id, peer_group, own.n
            ) AS near JOIN reference other USING (peer_group, id)
        ) GROUP BY batch, episode_id
    )
    SELECT episode_id, 'agreement', agreement FROM batches"""
"""Each move against those from the nearest states of other episodes: 1 if equal, 0 if opposite.

The recursion takes one batch of episodes at a time, which bounds the memory of the search.
"""

_ENDINGS = f"""
    SELECT episode_id, 'ending_distance', round(distance::DOUBLE / reach, 4) FROM (
        SELECT own.episode_id, peer_group,
            list_max(min(list_distance(own.state, other.state), {ENDINGS})) AS distance
        FROM samples own JOIN reference other USING (peer_group)
        WHERE own.is_last AND other.is_last AND own.place <> other.place GROUP BY ALL
    ) JOIN (
        SELECT peer_group, quantile_disc(reach, 0.5) AS reach FROM (
            SELECT peer_group, place, max(list_distance(own.state, other.state)) AS reach
            FROM reference own JOIN reference other USING (peer_group, place) GROUP BY ALL
        ) GROUP BY ALL
    ) USING (peer_group)"""
"""To the third nearest ending, so that a task may have several right ones."""
