"""The catalog as plain SQL. Users' views are in `main`, and their workings in `stored`.

A result is *live* unless it failed or was retracted, and *current* if it is live and its step key
belongs to the active pipeline.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

from hflow.catalog import deliveries_view, duplicates, quality
from hflow.catalog.annotations_view import ANNOTATIONS
from hflow.catalog.columns import ANY_NUMBER, columns_by_name, renamed
from hflow.catalog.corrections import outdated_view
from hflow.catalog.dataset_faults import dataset_faults_view
from hflow.catalog.definition import Definition
from hflow.catalog.episodes_view import EpisodeColumns, episodes_view, files_view
from hflow.catalog.gates import BoundGate, are_repeatable, bound_gates, objections_view
from hflow.catalog.log import DataFile, Snapshot
from hflow.catalog.outliers import outliers_view
from hflow.catalog.sql import View, identifier, latest, literal, literals, rows_of_files
from hflow.catalog.statuses import OWN_DECISIONS, REVOCATIONS, statuses_view, verdicts_view
from hflow.catalog.tables import EVIDENCE_TABLES, TABLES
from hflow.store import DiskLocation, Store

if TYPE_CHECKING:
    from hflow.catalog.derived_rows import DerivedRows

LINK = "episode_id, step_key, run_id"
VALUE = f"name, topic, {ANY_NUMBER} AS value, text, why_not"
SPAN_S = "(end_ns::HUGEINT - start_ns) / 1e9"
REGION = "topic, start_ns, end_ns, left_px, top_px, right_px, bottom_px"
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
        only: str | None = None,
        derived: "DerivedRows | None" = None,
    ) -> None:
        """`place_of` says where DuckDB is to read a file, and the condition `only` hides episodes.

        `derived` may have a quicker way to some rows than the log.
        """
        self._only = only
        self._rows_of = derived.rows_of if derived else EpisodeColumns.from_log
        self._snapshot, self._pipeline, self._place_of = snapshot, pipeline, place_of
        self._view_keys: dict[str, str] = {}
        self._tables = snapshot.tables()
        self._is_on_disk = isinstance(store.root, DiskLocation)
        self._root = literal(f"{store.root.uri.rstrip('/')}/")
        self._keys = literals(step.key for step in pipeline.all_steps) if pipeline else "('')"
        self._views: dict[str, View | Callable[[], View]] = {
            **{f"stored.{table}": partial(self._table, table) for table in TABLES},
            **self._workings(),
            **self._evidence(),
            **self._history(),
            **deliveries_view.VIEWS,
            **duplicates.VIEWS,
            **(derived.duplicate_views() if derived else {}),
            "stored.objections": lambda: objections_view(self._gates),
            "stored.judgements": lambda: statuses_view(pipeline, self._gates, snapshot.fields),
            "stored.statuses": lambda: self.rows_of(["reasons", "status"]),
            "stored.files": lambda: files_view(self.rows_of),
            "verdicts": lambda: verdicts_view(self._gates),
            "steps": self._steps,
            "outliers": lambda: outliers_view(self._episodes({"task"})),
            "quality": lambda: quality.quality_view(self._episodes(set(quality.FACTS))),
            "dataset_faults": lambda: dataset_faults_view(
                self._episodes({"embodiment", "metadata"})
            ),
            "outdated": lambda: outdated_view(snapshot, pipeline),
            "episodes": partial(self._episodes, None),
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __contains__(self, name: object) -> bool:
        return name in self._views

    def view(self, name: str, columns: set[str] | None = None) -> View:
        """`episodes` gets only these `columns`, or all if that is None."""
        if name == "episodes":
            return self._episodes(columns)
        if not isinstance(found := self._views[name], View):
            found = self._views[name] = found()
        return found

    def rows_of(self, names: Sequence[str]) -> View:
        """A query for `episode_id` and these `EpisodeColumns`."""
        return self._rows_of(self.columns, names)

    def in_order(self) -> Iterator[tuple[str, str]]:
        """All names and definitions, each after the views that it reads."""
        order = TopologicalSorter({name: self.view(name).reads for name in list(self)})
        return ((name, self.view(name).sql) for name in order.static_order())

    def key_of(self, name: str) -> str:
        """Files never change, so the same key means the same rows."""
        if name not in self._view_keys:
            self._view_keys[name] = self.key_for(self.view(name))
        return self._view_keys[name]

    def key_for(self, view: View) -> str:
        text = " ".join([view.sql, *map(self.key_of, view.reads)])
        return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]

    @cached_property
    def columns(self) -> EpisodeColumns:
        measurements = columns_by_name(self._snapshot, self._pipeline)
        return EpisodeColumns(self._keys, self._snapshot.fields, measurements)

    @cached_property
    def _gates(self) -> list[BoundGate]:
        return bound_gates(self._snapshot, self._pipeline)

    def _episodes(self, wanted: set[str] | None) -> View:
        return episodes_view(self._root, self.columns, self.rows_of, wanted)

    def _table(self, table: str) -> View:
        """With the columns that this release knows, whichever release wrote its files."""
        columns = {identifier(name): kind for name, kind in TABLES[table].items()}
        empty = f"SELECT {', '.join(f'NULL::{k} AS {n}' for n, k in columns.items())} WHERE false"
        if not (files := self._tables.get(table)):
            return View(empty)
        with ThreadPoolExecutor(DOWNLOAD_THREADS) as threads:
            each = map if self._is_on_disk else threads.map
            places = list(each(self._place_of, [file.key for file in files]))
        rows = rows_of_files([(str(p), file.commit) for p, file in zip(places, files, strict=True)])
        known = f"SELECT {', '.join(columns)} FROM ({empty} UNION ALL BY NAME {rows})"
        if self._only is None or "episode_id" not in TABLES[table]:
            return View(known)
        return View(f"{known} WHERE {self._only}")

    def _live(self, table: str, condition: str, columns: str = "*") -> View:
        """The rows of results that have not been retracted."""
        if "retractions" not in self._tables:
            sql = f"SELECT {columns} FROM stored.{table} WHERE {condition}"
            return View(sql, (f"stored.{table}",))
        sql = f"""
            SELECT {columns} FROM stored.{table} ANTI JOIN stored.retractions USING ({LINK})
            WHERE {condition}"""
        return View(sql, (f"stored.{table}", "stored.retractions"))

    def _workings(self) -> dict[str, View]:
        is_active = f"step_key IN {self._keys}"
        is_ingest = f"step_key = {literal(self._pipeline.ingest.key if self._pipeline else '')}"
        new_names = "".join(
            f"WHEN step_key = '{key}' AND name = '{name}' THEN '{new}' "
            for (key, name), new in renamed(self._snapshot, self._pipeline).items()
        )
        measured = f"* REPLACE (CASE {new_names} ELSE name END AS name)" if new_names else "*"
        return {
            "stored.episodes": View(
                f'SELECT * EXCLUDE (run_id, "commit") FROM ({latest("stored.registrations")})',
                ("stored.registrations",),
            ),
            # While a changed ingest is awaited, an episode keeps what its last one found.
            "stored.last_ingests": View(
                latest("stored.ingests", f'"commit" + if({is_ingest}, 1e12, 0)'),
                ("stored.ingests",),
            ),
            "stored.labelled": View(
                """SELECT episode_id, map(list(field), list(value)) AS metadata
                FROM main.labels WHERE current GROUP BY episode_id""",
                ("labels",),
            ),
            "stored.live_results": self._live("results", "error IS NULL"),
            **{f"stored.current_{each}": self._live(each, is_active) for each in EVIDENCE_TABLES},
            # These two do not depend on which other steps there are, so their column keys last.
            "stored.current_ingests": self._live("ingests", is_ingest),
            "stored.live_measurements": self._live("measurements", "true", measured),
            "stored.current_measurements": self._live("measurements", is_active, measured),
        }

    def _evidence(self) -> dict[str, View]:
        artifact = f"name, {self._root} || object AS uri, sha256, size_bytes"
        series = f'name, topic, "columns", samples, {self._root} || object AS uri, sha256'
        interval = f"name, topic, start_ns, end_ns, {SPAN_S} AS duration_s, detail"
        return {
            "measurements": self._current("measurements", VALUE),
            "intervals": self._current("intervals", interval),
            "artifacts": self._current("artifacts", artifact),
            "fingerprints": self._current("fingerprints", "name, topic, hashes"),
            "embeddings": self._current("embeddings", "name, topic, vector"),
            "series": self._current("series", series),
            "annotations": ANNOTATIONS,
            "topics": View(
                'SELECT * EXCLUDE (step_key, run_id, "commit") FROM stored.current_topics',
                ("stored.current_topics",),
            ),
            "coverage": View(
                """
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
                ("steps", "stored.episodes", "step_runs"),
            ),
        }

    def _current(self, table: str, columns: str) -> View:
        """With the version that made each row, which differs from the step's after an upgrade."""
        reads, version, earlier = [f"stored.current_{table}", "steps"], "version", ""
        if others := self._other_versions:
            version = "coalesce(made_by, version) AS version"
            earlier = f"""LEFT JOIN (
                SELECT {LINK}, version AS made_by FROM stored.results
                WHERE error IS NULL AND step_key IN {literals(others)}
            ) USING ({LINK})"""
            reads.append("stored.results")
        sql = f"""
            SELECT episode_id, {columns}, step, {version}, model, step_key, run_id, "commit"
            FROM stored.current_{table}
            JOIN (SELECT step_key, step, version, model FROM steps WHERE active) USING (step_key)
            {earlier}"""
        return View(sql, tuple(reads))

    @cached_property
    def _other_versions(self) -> list[str]:
        """The keys of the active steps that another release has run in another version."""
        active = {s.key: s.version for s in self._pipeline.all_steps} if self._pipeline else {}
        past = (step for each in self._snapshot.activations for step in each.all_steps)
        return sorted({s.key for s in past if active.get(s.key, s.version) != s.version})

    def _history(self) -> dict[str, View]:
        def is_latest(*keys: str) -> str:
            return f'"commit" = max("commit") OVER (PARTITION BY episode_id, {", ".join(keys)})'

        return {
            "sources": View(
                f"""
                SELECT episode_id, uri, format, part, sha256, size_bytes, path_metadata,
                    sidecar_metadata, {self._root} || object AS kept_uri, run_id, "commit"
                FROM stored.sources LEFT JOIN (
                    SELECT episode_id, arg_min(object, coalesce(name, '')) AS object
                    FROM stored.originals GROUP BY episode_id
                ) USING (episode_id) QUALIFY {is_latest("uri", "part")}""",
                ("stored.sources", "stored.originals"),
            ),
            "step_runs": View(
                f"""
                SELECT episode_id, step, version, if(error IS NULL, 'done', 'failed') AS outcome,
                    error IS NULL AND retracted IS NULL AND step_key IN {self._keys} AS current,
                    started_at, seconds, attempts, error, traceback, why_not, retracted, code_hash,
                    step_key, run_id, "commit"
                FROM stored.results LEFT JOIN (
                    SELECT {LINK}, min(reason) AS retracted FROM stored.retractions GROUP BY ALL
                ) USING ({LINK})""",
                ("stored.results", "stored.retractions"),
            ),
            "measurement_history": View(
                f"""
                SELECT episode_id, {VALUE}, step, version, current, step_key, run_id, "commit"
                FROM stored.measurements JOIN (
                    SELECT {LINK}, step, version, current FROM step_runs WHERE outcome = 'done'
                ) USING ({LINK})""",
                ("stored.measurements", "step_runs"),
            ),
            "runs": View(
                """
                SELECT * REPLACE (
                    coalesce(episodes, 0) AS episodes, coalesce(step_runs, 0) AS step_runs,
                    coalesce(failures, 0) AS failures
                ) FROM stored.runs LEFT JOIN (
                    SELECT run_id, count(DISTINCT episode_id) AS episodes, count(*) AS step_runs,
                        count(error) AS failures
                    FROM stored.results GROUP BY run_id
                ) USING (run_id)""",
                ("stored.runs", "stored.results"),
            ),
            "labels": View(
                f"SELECT *, value NOTNULL AND {is_latest('field')} AS current FROM stored.labels",
                ("stored.labels",),
            ),
            "decisions": View(
                f"SELECT *, {is_latest('reason')} AS current FROM ({OWN_DECISIONS})",
                ("stored.decisions",),
            ),
            "revocations": REVOCATIONS,
            "revoked_people": View("FROM stored.revoked_people", ("stored.revoked_people",)),
            "regions": View(
                f"SELECT *, NOT withdrawn AND {is_latest(REGION)} AS current FROM stored.regions",
                ("stored.regions",),
            ),
            "marks": View(
                f"""
                SELECT *, {SPAN_S} AS duration_s,
                    NOT withdrawn AND {is_latest("name", "start_ns", "end_ns")} AS current
                FROM stored.marks""",
                ("stored.marks",),
            ),
        }

    def _steps(self) -> View:
        """Every version of every step's code that a pipeline of this workspace has had."""
        rows = {}
        for definition in filter(None, [*self._snapshot.activations, self._pipeline]):
            for step in (*definition.transforms, *definition.all_steps):
                texts = step.name, step.kind, step.version, json.dumps(step.parameters), step.key
                values = ", ".join(
                    map(literal, (*texts, step.code_hash, step.code, definition.name))
                )
                model = literal(step.model) if step.model else "NULL::VARCHAR"
                is_active = definition is self._pipeline
                rows[step.key, step.code_hash] = f"({values}, {is_active}, {model})"
        names = "step, kind, version, parameters, step_key, code_hash, code, pipeline, active"
        values = ", ".join(rows.values()) or "('', '', '', '', '', '', '', '', false, '')"
        return View(f"SELECT * FROM (VALUES {values}) AS steps({names}, model) WHERE step <> ''")


def column_keys(
    store: Store,
    snapshot: Snapshot,
    pipeline: Definition | None,
    names: Iterable[str] | None = None,
) -> dict[str, str]:
    """For these `EpisodeColumns` or all, a hash of the SQL that defines each, whatever the files.

    A status has none unless the gates are repeatable.
    """
    stand_ins = {table: DataFile(table, table, 1, "") for table in TABLES}
    views = Views(store, replace(snapshot, files=stand_ins), pipeline, str)
    return {
        name: f"c{views.key_for(views.columns.from_log([name]))}"
        for name in (views.columns.names if names is None else names)
        if name not in ("status", "reasons") or are_repeatable(pipeline)
    }
