"""The catalog as plain SQL. Users' views are in `main`, and their workings in `stored`.

A result is *live* unless it failed or was retracted, and *current* if it is live and its step key
belongs to the active pipeline.
"""

import json

from hflow.catalog import duplicates, episodes_view
from hflow.catalog.columns import ANY_NUMBER, columns_by_name
from hflow.catalog.definition import Definition
from hflow.catalog.gates import BoundGate, bind, objections_sql, with_results_of
from hflow.catalog.log import Snapshot
from hflow.catalog.sql import file_literal, identifier, literal, literals
from hflow.catalog.tables import EVIDENCE_TABLES, TABLES
from hflow.store import Store

LINK = "episode_id, step_key, run_id"
SPAN_S = "(end_ns::HUGEINT - start_ns) / 1e9"


def as_sql(store: Store, snapshot: Snapshot, pipeline: Definition | None) -> str:
    columns = columns_by_name(snapshot, pipeline)
    gates = [bind(gate, columns) for gate in (pipeline.gates if pipeline else ())]
    root = literal(f"{store.root}/")
    views = {
        **{f"stored.{table}": _stored(store, snapshot, table) for table in TABLES},
        **_workings(snapshot, pipeline),
        "stored.objections": objections_sql(gates),
        "stored.statuses": episodes_view.statuses(pipeline, gates),
        "episodes": episodes_view.episodes(root, snapshot, pipeline, columns),
        "steps": _steps(snapshot, pipeline),
        "verdicts": _verdicts(gates),
        **_evidence_views(root),
        **duplicates.VIEWS,
        **_history_views(root, pipeline),
    }
    statements = (f"CREATE VIEW {name} AS {query};" for name, query in views.items())
    return "\n".join(["CREATE SCHEMA stored;", *statements])


def _stored(store: Store, snapshot: Snapshot, table: str) -> str:
    """A writer learns its commit's number only after its files are written, so the log adds it."""
    if not (files := snapshot.files.get(table)):
        typed = (f"NULL::{kind} AS {identifier(name)}" for name, kind in TABLES[table].items())
        return f'SELECT {", ".join(typed)}, 0 AS "commit" WHERE false'
    paths = ", ".join(file_literal(str(store.path(key))) for _, key in files)
    return (
        f'SELECT *, {[commit for commit, _ in files]}[file_index::BIGINT + 1] AS "commit" '
        f"FROM read_parquet([{paths}], hive_partitioning = false)"
    )


def _workings(snapshot: Snapshot, pipeline: Definition | None) -> dict[str, str]:
    live = (
        f"ANTI JOIN stored.retractions USING ({LINK})" if snapshot.files.get("retractions") else ""
    )
    return {
        "stored.episodes": """
            SELECT DISTINCT ON (episode_id) * FROM stored.registrations
            ORDER BY episode_id, "commit" DESC""",
        "stored.live_results": f"SELECT * FROM stored.results {live} WHERE error IS NULL",
        **{
            f"stored.current_{table}": (
                f"SELECT * FROM stored.{table} {live} WHERE step_key IN {_keys(pipeline)}"
            )
            for table in EVIDENCE_TABLES
        },
    }


def _evidence_views(root: str) -> dict[str, str]:
    def current(table: str, columns: str) -> str:
        return f"""
            SELECT episode_id, {columns}, step, version, step_key, run_id, "commit"
            FROM stored.current_{table}
            JOIN (SELECT step_key, step, version FROM steps WHERE active) USING (step_key)"""

    return {
        "measurements": current(
            "measurements", f"name, topic, {ANY_NUMBER} AS value, text, why_not"
        ),
        "intervals": current(
            "intervals", f"name, topic, start_ns, end_ns, {SPAN_S} AS duration_s, detail"
        ),
        "artifacts": current("artifacts", f"name, {root} || object AS uri, sha256, size_bytes"),
        "fingerprints": current("fingerprints", "name, topic, hashes"),
        "topics": 'SELECT * EXCLUDE (step_key, run_id, "commit") FROM stored.current_topics',
    }


def _history_views(root: str, pipeline: Definition | None) -> dict[str, str]:
    return {
        "sources": f"""
            SELECT DISTINCT ON (episode_id, uri)
                episode_id, uri, sha256, size_bytes, path_metadata, sidecar_metadata,
                (SELECT {root} || any_value(object) FROM stored.originals kept
                 WHERE kept.episode_id = seen.episode_id) AS kept_uri,
                run_id, "commit"
            FROM stored.sources seen ORDER BY episode_id, uri, "commit" DESC""",
        "step_runs": f"""
            SELECT episode_id, step, version, if(error IS NULL, 'done', 'failed') AS outcome,
                error IS NULL AND retracted IS NULL AND step_key IN {_keys(pipeline)} AS current,
                started_at, seconds, attempts, error, traceback, note, retracted, code_hash,
                step_key, run_id, "commit"
            FROM stored.results LEFT JOIN (
                SELECT {LINK}, min(reason) AS retracted FROM stored.retractions GROUP BY ALL
            ) USING ({LINK})""",
        "runs": """
            SELECT * EXCLUDE (episodes, step_runs, failures), coalesce(episodes, 0) AS episodes,
                coalesce(step_runs, 0) AS step_runs, coalesce(failures, 0) AS failures
            FROM stored.runs LEFT JOIN (
                SELECT run_id, count(DISTINCT episode_id) AS episodes, count(*) AS step_runs,
                    count(error) AS failures
                FROM stored.results GROUP BY run_id
            ) USING (run_id)""",
    }


def _steps(snapshot: Snapshot, pipeline: Definition | None) -> str:
    """Every version of every step's code that a pipeline of this workspace has had."""
    rows = {}
    for definition in [
        *(past for _, past in snapshot.activations),
        *([pipeline] if pipeline else []),
    ]:
        for step in (*definition.transforms, *definition.steps):
            texts = step.name, step.kind, step.version, json.dumps(step.parameters), step.key
            values = ", ".join(map(literal, (*texts, step.code_hash, step.code, definition.name)))
            rows[step.key, step.code_hash] = f"({values}, {definition is pipeline})"
    names = "step, kind, version, parameters, step_key, code_hash, code, pipeline, active"
    values = ", ".join(rows.values()) or "('', '', '', '', '', '', '', '', false)"
    return f"SELECT * FROM (VALUES {values}) AS steps({names}) WHERE step <> ''"


def _verdicts(gates: list[BoundGate]) -> str:
    judged = " UNION ALL ".join(
        f"SELECT episode_id, {literal(bound.gate.name)} AS gate "
        f"FROM ({with_results_of(bound.step_keys)})"
        for bound in gates
    )
    listed = ", ".join(
        f"({place}, {literal(bound.gate.name)}, {literal(bound.gate.expression)})"
        for place, bound in enumerate(gates)
    )
    if not gates:
        return "SELECT '' episode_id, '' gate, '' expression, '' verdict, [''] topics LIMIT 0"
    return f"""
        SELECT episode_id, gate, expression,
            coalesce(verdict, if(judged, 'passed', 'pending')) AS verdict,
            coalesce(topics, []) AS topics
        FROM stored.episodes CROSS JOIN (VALUES {listed}) AS gates(place, gate, expression)
        LEFT JOIN (SELECT *, true AS judged FROM ({judged})) USING (episode_id, gate)
        LEFT JOIN (
            SELECT episode_id, gate, min(verdict) AS verdict,
                list(topic ORDER BY topic) FILTER (WHERE topic IS NOT NULL) AS topics
            FROM stored.objections GROUP BY ALL
        ) USING (episode_id, gate)"""


def _keys(pipeline: Definition | None) -> str:
    return literals(step.key for step in pipeline.steps) if pipeline else "('')"
