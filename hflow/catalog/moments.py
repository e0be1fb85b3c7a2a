"""The moments whose stored vectors are nearest to a given one, by one pass over them."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import duckdb

from hflow.catalog.catalog import Catalog
from hflow.catalog.database import users_query
from hflow.catalog.definition import StepDefinition
from hflow.catalog.reader import Reader
from hflow.catalog.sql import literal
from hflow.catalog.syntax import is_one_select
from hflow.errors import QueryError

VECTORS = "stored.current_moment_embeddings"
READY_MADE_STEP = "moments"
Episodes = Collection[str] | None
"""Some ids, or None for all."""


class Moment(NamedTuple):
    episode_id: str
    topic: str
    start_ns: int
    end_ns: int
    score: float


def searchable_steps(reader: Reader) -> list[StepDefinition]:
    """Those of the active pipeline that have stored vectors, or are ready-made to."""
    keys = set()
    if reader.has_rows_in("moment_embeddings"):
        keys = {row["step_key"] for row in reader.fetch(f"SELECT DISTINCT step_key FROM {VECTORS}")}
    return [
        step
        for step in (reader.pipeline.steps if reader.pipeline else ())
        if step.key in keys
        or (step.name.endswith(READY_MADE_STEP) and step.model and not step.code_hash)
    ]


def query_of_condition(where: str) -> str:
    """A query for the ids of the episodes that meet a user's condition."""
    query = f"SELECT episode_id FROM episodes WHERE (\n{where}\n)"
    if not (where.strip() and is_one_select(query)):
        raise QueryError("the condition must be one SQL expression, such as task = 'fold'")
    return query


def episodes_where(reader: Reader, where: str, on_warning: Callable[[str], None]) -> list[str]:
    selected = reader.select(query_of_condition(where), on_warning=on_warning)
    with users_query():
        return [row[0] for row in selected.fetchall()]


def cameras_of(reader: Reader, step: StepDefinition) -> dict[str, int]:
    """The topics that have vectors, each with their size."""
    query = f"""
        SELECT topic, any_value(len(vector)) AS size FROM {VECTORS} WHERE step_key = ? GROUP BY 1"""
    return {row["topic"]: row["size"] for row in reader.fetch(query, step.key)}


def coverage_of(
    reader: Reader, step: StepDefinition, episodes: Episodes, camera: str | None
) -> Counter[str]:
    """How many episodes are "searched", and how many are not, by the reason."""
    skipped = "false" if step.on_quarantined else "status = 'quarantined'"
    query = f"""
        SELECT CASE
            WHEN episode_id IN (SELECT episode_id FROM {VECTORS} WHERE {_own(step, camera)})
                THEN 'searched'
            WHEN is_done THEN 'unseen'
            WHEN {skipped} THEN 'quarantined'
            WHEN has_failed THEN 'failed'
            ELSE 'not_run'
        END AS state, count(*) AS total
        FROM episodes LEFT JOIN (
            SELECT episode_id, bool_or(current) AS is_done,
                arg_max(outcome = 'failed', "commit") AS has_failed
            FROM step_runs WHERE step_key = {literal(step.key)} GROUP BY episode_id
        ) USING (episode_id) WHERE {reader.among("episode_id", episodes)} GROUP BY state"""
    return Counter({row["state"]: row["total"] for row in reader.fetch(query)})


def nearest_moments(
    reader: Reader,
    step: StepDefinition,
    vector: Sequence[float],
    episodes: Episodes,
    camera: str | None,
    *,
    one_per_episode: bool,
    limit: int,
) -> list[Moment]:
    """With their cosine similarities, the highest first."""
    scored = f"""
        SELECT episode_id, topic, start_ns, end_ns,
            list_dot_product(vector, $1::FLOAT[])::DOUBLE AS cosine
        FROM {VECTORS} WHERE {_own(step, camera)} AND {reader.among("episode_id", episodes)}"""
    order = "ORDER BY cosine DESC, episode_id, start_ns, topic"
    query = f"""
        SELECT {"DISTINCT ON (episode_id)" * one_per_episode}
            episode_id, topic, start_ns, end_ns, round(cosine, 4) AS score
        FROM ({scored}) {order} LIMIT $2"""
    return [Moment(**row) for row in reader.fetch(query, vector, min(limit, 2**62))]


def with_episodes(catalog: Catalog, moments: Sequence[Moment]) -> duckdb.DuckDBPyRelation:
    """In the same order, and with what a person needs to tell the episodes apart."""
    return catalog.reader_of(*{moment.episode_id for moment in moments}).select(f"""
        SELECT episode_id, found.score, found.topic,
            round((found.start_ns - began.start_ns) / 1e9, 2) AS at_s, found.start_ns,
            found.end_ns, task, status, source_uri, source_part
        FROM {values_of([(*moment, rank) for rank, moment in enumerate(moments)])}
            AS found({", ".join(Moment._fields)}, rank)
        JOIN episodes USING (episode_id)
        JOIN stored.last_ingests AS began USING (episode_id) ORDER BY found.rank""")


def values_of(rows: Sequence[tuple[str | int | float, ...]]) -> str:
    """A table of one or more rows, spelled out."""

    def spelled(value: str | int | float) -> str:
        if isinstance(value, str):
            return literal(value)
        return f"{value!r}::{'DOUBLE' if isinstance(value, float) else 'BIGINT'}"

    return "(VALUES\n" + ",\n".join(f"  ({', '.join(map(spelled, row))})" for row in rows) + "\n)"


def _own(step: StepDefinition, camera: str | None) -> str:
    only = "true" if camera is None else f"topic = {literal(camera)}"
    return f"step_key = {literal(step.key)} AND {only}"
