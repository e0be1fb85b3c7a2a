"""The `episodes` view: a row for each episode, with its status, metadata and measurements."""

import itertools
from collections.abc import Iterator

from hflow.catalog.columns import Column
from hflow.catalog.definition import INGEST, RESERVED_COLUMNS, STANDARD_FIELDS, Definition
from hflow.catalog.gates import BoundGate, with_results_of
from hflow.catalog.log import Snapshot
from hflow.catalog.sql import identifier, literal, literals


def statuses(pipeline: Definition | None, gates: list[BoundGate]) -> str:
    """`ok` takes a canonical file, a result of every check, and every gate passed."""
    steps = pipeline.steps if pipeline else ()
    required = {step.key for step in steps if step.kind in (INGEST, "check")}
    required |= {key for bound in gates for key in bound.step_keys}
    return f"""
        SELECT episode_id, coalesce(reasons, []) AS reasons,
            CASE WHEN len(reasons) > 0 THEN 'quarantined'
                 WHEN checked AND written AND objected IS NULL THEN 'ok'
                 ELSE 'pending' END AS status
        FROM (SELECT DISTINCT episode_id FROM stored.registrations)
        LEFT JOIN (SELECT *, true AS checked FROM ({with_results_of(required)})) USING (episode_id)
        LEFT JOIN (
            SELECT episode_id, object IS NOT NULL AS written FROM stored.current_ingests
        ) USING (episode_id)
        LEFT JOIN (
            SELECT episode_id, true AS objected,
                list(gate ORDER BY place) FILTER (WHERE verdict = 'failed') AS reasons
            FROM (SELECT DISTINCT episode_id, place, gate, verdict FROM stored.objections)
            GROUP BY episode_id
        ) USING (episode_id)"""


def episodes(
    root: str, snapshot: Snapshot, pipeline: Definition | None, columns: dict[str, Column]
) -> str:
    """While a changed ingest is awaited, an episode keeps the metadata of its last one."""
    keys = literals(step.key for step in pipeline.steps) if pipeline else "(NULL)"
    by_step = itertools.groupby(columns.values(), lambda column: column.step.key)
    joins = [_measured_by(key, list(own)) for key, own in by_step]
    selected = [*_fields(snapshot, columns), *(identifier(c.name) for c in columns.values())]
    return f"""
        SELECT episode_id, source_uri, uri, sha256, status, reasons, duration_s,
            {", ".join(selected)}, recorded_at, coalesce(tags, []) AS tags, metadata
        FROM (
            SELECT episode_id, source_uri, duration_s,
                make_timestamp(start_ns // 1000) AS recorded_at,
                map_concat(coalesce(recorded.metadata, MAP {{}}), episodes.metadata) AS metadata
            FROM stored.episodes LEFT JOIN (
                SELECT DISTINCT ON (episode_id) * FROM stored.ingests
                ORDER BY episode_id, step_key IN {keys} DESC, "commit" DESC
            ) AS recorded USING (episode_id)
        )
        JOIN stored.statuses USING (episode_id)
        LEFT JOIN (
            SELECT episode_id, {root} || object AS uri, sha256 FROM stored.current_ingests
        ) USING (episode_id)
        LEFT JOIN (
            SELECT episode_id, list_sort(list_distinct(flatten(list(tags)))) AS tags
            FROM stored.live_results WHERE len(tags) > 0 AND step_key IN {keys} GROUP BY episode_id
        ) USING (episode_id)
        {" ".join(joins)}"""


def _measured_by(step_key: str, columns: list[Column]) -> str:
    return f"""
        LEFT JOIN (
            SELECT episode_id, {", ".join(f"{c.worst} AS {identifier(c.name)}" for c in columns)}
            FROM stored.current_measurements
            WHERE step_key = {literal(step_key)} AND name IN {literals(c.name for c in columns)}
            GROUP BY episode_id
        ) USING (episode_id)"""


def _fields(snapshot: Snapshot, columns: dict[str, Column]) -> Iterator[str]:
    """Fields are text, except `success`. One whose name is taken gets `meta_` before it."""
    taken = {*RESERVED_COLUMNS, *columns}
    for field in dict.fromkeys([*STANDARD_FIELDS, *sorted(snapshot.fields)]):
        name, value = field, f"metadata[{literal(field)}]"
        while name in taken or (name != field and name in snapshot.fields):
            name = f"meta_{name}"
        taken.add(name)
        typed = f"TRY_CAST({value} AS BOOLEAN)" if field == "success" else value
        yield f"{typed} AS {identifier(name)}"
