"""The catalog as plain SQL. Users' views are in `main`, and their workings in `stored`.

A result is *live* unless it failed or was retracted, and *current* if it is live and its step key
belongs to the active pipeline.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from hflow.catalog import duplicates, statuses
from hflow.catalog.columns import ANY_NUMBER, columns_by_name
from hflow.catalog.definition import Definition
from hflow.catalog.episodes_view import episodes_sql
from hflow.catalog.gates import BoundGate, bind, objections_sql
from hflow.catalog.log import Snapshot
from hflow.catalog.outliers import outliers_sql
from hflow.catalog.sql import identifier, latest, literal, literals, rows_of_files
from hflow.catalog.tables import EVIDENCE_TABLES, TABLES
from hflow.store import Store

LINK = "episode_id, step_key, run_id"
VALUE = f"name, topic, {ANY_NUMBER} AS value, text, why_not"
SPAN_S = "(end_ns::HUGEINT - start_ns) / 1e9"
READS = re.compile(r"\b(?:FROM|JOIN)\s+(?:main\.)?([\w.]+)")
TEXT = re.compile(r"'[^']*'|--.*|/\*.*?\*/")
"""Strings and comments, in which users' words may look like SQL."""
DOWNLOAD_THREADS = 16

_NUMBERS = r"regexp_extract(v::VARCHAR, '\d+(\.\d+)*')"
_PRERELEASE = r"'^\D*[\d.]+[-_~]?([A-Za-z]+)[-_.]?(\d*)'"
MACROS = f"""
    CREATE OR REPLACE MACRO as_version(v) AS CASE WHEN {_NUMBERS} <> '' THEN struct_pack(
        numbers := list_resize(string_split({_NUMBERS}, '.')::HUGEINT[], 6, 0),
        released := NOT regexp_matches(v::VARCHAR, {_PRERELEASE}),
        stage := lower(regexp_extract(v::VARCHAR, {_PRERELEASE}, 1)),
        serial := ('0' || regexp_extract(v::VARCHAR, {_PRERELEASE}, 2))::HUGEINT
    ) END;"""


class Views:
    def __init__(
        self,
        store: Store,
        snapshot: Snapshot,
        pipeline: Definition | None,
        place_of: Callable[[str], object],
        only: Collection[str] | None = None,
    ) -> None:
        """`place_of` says where DuckDB is to read a file, and `only` hides all other episodes."""
        self._only = only
        self._snapshot, self._pipeline, self._place_of = snapshot, pipeline, place_of
        self._tables = snapshot.tables()
        self._root = literal(f"{store.root.uri.rstrip('/')}/")
        self._keys = literals(step.key for step in pipeline.steps) if pipeline else "('')"
        self._columns = columns_by_name(snapshot, pipeline)
        self._plain = self._workings() | self._evidence() | self._history() | duplicates.VIEWS
        self._made: dict[str, Callable[[], str]] = {
            "stored.objections": lambda: objections_sql(self._gates),
            "stored.statuses": lambda: statuses.statuses_sql(
                pipeline, self._gates, snapshot.fields
            ),
            "verdicts": lambda: statuses.verdicts_sql(self._gates),
            "steps": self._steps,
            "outliers": lambda: outliers_sql(self._definition("episodes", {"task"})),
        }
        self.names = [
            *(f"stored.{table}" for table in TABLES),
            *self._plain,
            *self._made,
            "episodes",
        ]

    def in_order(
        self, names: Iterable[str], columns: set[str] | None, existing: set[str]
    ) -> Iterator[tuple[str, str]]:
        """Names and definitions, each after the views that it reads.

        `episodes` gets only these `columns`, or all if that is None.
        """
        seen = set(existing)

        def visit(name: str) -> Iterator[tuple[str, str]]:
            if name in self.names and name not in seen:
                seen.add(name)
                definition = self._definition(name, columns)
                for other in READS.findall(TEXT.sub("", definition)):
                    yield from visit(other)
                yield name, definition

        for name in names:
            yield from visit(name)

    def _definition(self, name: str, columns: set[str] | None) -> str:
        if name == "episodes":
            return episodes_sql(
                self._root, self._keys, self._snapshot.fields, self._columns, columns
            )
        if name in self._made:
            return self._made[name]()
        return self._plain.get(name) or self._table(name.removeprefix("stored."))

    @cached_property
    def _gates(self) -> list[BoundGate]:
        return [
            bind(gate, self._columns) for gate in (self._pipeline.gates if self._pipeline else ())
        ]

    def _table(self, table: str) -> str:
        if not (files := self._tables.get(table)):
            typed = (f"NULL::{kind} AS {identifier(name)}" for name, kind in TABLES[table].items())
            return f"SELECT {', '.join(typed)} WHERE false"
        with ThreadPoolExecutor(DOWNLOAD_THREADS) as threads:
            places = threads.map(self._place_of, [file.key for file in files])
        rows = rows_of_files([(str(p), file.commit) for p, file in zip(places, files, strict=True)])
        if self._only is None or "episode_id" not in TABLES[table]:
            return rows
        return f"{rows} WHERE episode_id IN {literals(self._only)}"

    def _workings(self) -> dict[str, str]:
        live = f"ANTI JOIN stored.retractions USING ({LINK})" * ("retractions" in self._tables)
        is_active = f"step_key IN {self._keys}"
        return {
            "stored.episodes": f"""
                SELECT * EXCLUDE (run_id, "commit") FROM ({latest("stored.registrations")})""",
            # While a changed ingest is awaited, an episode keeps what its last one found.
            "stored.last_ingests": latest("stored.ingests", f'"commit" + if({is_active}, 1e12, 0)'),
            "stored.labelled": """
                SELECT episode_id, map(list(field), list(value)) AS metadata
                FROM main.labels WHERE current GROUP BY episode_id""",
            "stored.live_results": f"SELECT * FROM stored.results {live} WHERE error IS NULL",
            **{
                f"stored.current_{table}": f"SELECT * FROM stored.{table} {live} WHERE {is_active}"
                for table in EVIDENCE_TABLES
            },
        }

    def _evidence(self) -> dict[str, str]:
        def current(table: str, columns: str) -> str:
            return f"""
                SELECT episode_id, {columns}, step, version, model, step_key, run_id, "commit"
                FROM stored.current_{table} JOIN (
                    SELECT step_key, step, version, model FROM steps WHERE active
                ) USING (step_key)"""

        artifact = f"name, {self._root} || object AS uri, sha256, size_bytes"
        interval = f"name, topic, start_ns, end_ns, {SPAN_S} AS duration_s, detail"
        return {
            "measurements": current("measurements", VALUE),
            "intervals": current("intervals", interval),
            "artifacts": current("artifacts", artifact),
            "fingerprints": current("fingerprints", "name, topic, hashes"),
            "embeddings": current("embeddings", "name, topic, vector"),
            "topics": 'SELECT * EXCLUDE (step_key, run_id, "commit") FROM stored.current_topics',
            "coverage": """
                SELECT step, kind, version, episodes, coalesce(done, 0) AS done,
                    coalesce(not_measurable, 0) AS not_measurable, coalesce(failed, 0) AS failed,
                    episodes - coalesce(done + failed, 0) AS not_run
                FROM steps CROSS JOIN (SELECT count(*) AS episodes FROM stored.episodes)
                LEFT JOIN (
                    SELECT step_key, count(*) FILTER (is_done) AS done,
                        count(*) FILTER (is_unmeasurable) AS not_measurable,
                        count(*) FILTER (has_failed AND NOT is_done) AS failed
                    FROM (
                        SELECT step_key, episode_id, bool_or(current) AS is_done,
                            bool_or(current AND why_not IS NOT NULL) AS is_unmeasurable,
                            arg_max(outcome = 'failed', "commit") AS has_failed
                        FROM step_runs GROUP BY ALL
                    ) GROUP BY step_key
                ) USING (step_key) WHERE active AND kind <> 'transform'""",
        }

    def _history(self) -> dict[str, str]:
        def is_latest(*keys: str) -> str:
            return f'"commit" = max("commit") OVER (PARTITION BY episode_id, {", ".join(keys)})'

        return {
            "sources": f"""
                SELECT episode_id, uri, format, part, sha256, size_bytes, path_metadata,
                    sidecar_metadata, {self._root} || object AS kept_uri, run_id, "commit"
                FROM stored.sources LEFT JOIN (
                    SELECT episode_id, arg_min(object, coalesce(name, '')) AS object
                    FROM stored.originals GROUP BY episode_id
                ) USING (episode_id) QUALIFY {is_latest("uri", "part")}""",
            "step_runs": f"""
                SELECT episode_id, step, version, if(error IS NULL, 'done', 'failed') AS outcome,
                    error IS NULL AND retracted IS NULL AND step_key IN {self._keys} AS current,
                    started_at, seconds, attempts, error, traceback, why_not, retracted, code_hash,
                    step_key, run_id, "commit"
                FROM stored.results LEFT JOIN (
                    SELECT {LINK}, min(reason) AS retracted FROM stored.retractions GROUP BY ALL
                ) USING ({LINK})""",
            "measurement_history": f"""
                SELECT episode_id, {VALUE}, step, version, current, step_key, run_id, "commit"
                FROM stored.measurements JOIN (
                    SELECT {LINK}, step, version, current FROM step_runs WHERE outcome = 'done'
                ) USING ({LINK})""",
            "runs": """
                SELECT * REPLACE (
                    coalesce(episodes, 0) AS episodes, coalesce(step_runs, 0) AS step_runs,
                    coalesce(failures, 0) AS failures
                ) FROM stored.runs LEFT JOIN (
                    SELECT run_id, count(DISTINCT episode_id) AS episodes, count(*) AS step_runs,
                        count(error) AS failures
                    FROM stored.results GROUP BY run_id
                ) USING (run_id)""",
            "labels": f"""
                SELECT *, value IS NOT NULL AND {is_latest("field")} AS current
                FROM stored.labels""",
            "decisions": f"SELECT *, {is_latest('reason')} AS current FROM stored.decisions",
            "marks": f"""
                SELECT *, {SPAN_S} AS duration_s,
                    NOT withdrawn AND {is_latest("name", "start_ns", "end_ns")} AS current
                FROM stored.marks""",
        }

    def _steps(self) -> str:
        """Every version of every step's code that a pipeline of this workspace has had."""
        rows = {}
        for definition in filter(None, [*self._snapshot.activations, self._pipeline]):
            for step in (*definition.transforms, *definition.steps):
                texts = step.name, step.kind, step.version, json.dumps(step.parameters), step.key
                values = ", ".join(
                    map(literal, (*texts, step.code_hash, step.code, definition.name))
                )
                model = literal(step.model) if step.model else "NULL::VARCHAR"
                is_active = definition is self._pipeline
                rows[step.key, step.code_hash] = f"({values}, {is_active}, {model})"
        names = "step, kind, version, parameters, step_key, code_hash, code, pipeline, active"
        values = ", ".join(rows.values()) or "('', '', '', '', '', '', '', '', false, '')"
        return f"SELECT * FROM (VALUES {values}) AS steps({names}, model) WHERE step <> ''"
