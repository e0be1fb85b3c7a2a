"""One episode's story: where it came from, which code ran on it, and how it was judged."""

from dataclasses import dataclass, field, replace
from typing import Any

from hflow.catalog import queries
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import Definition
from hflow.catalog.lookup import find_episode
from hflow.catalog.meanings import gate_meanings
from hflow.catalog.records import Row
from hflow.catalog.syntax import names_in
from hflow.catalog.trajectories import peers_of, quality_of
from hflow.catalog.undeclared_fields import undeclared_field_warnings
from hflow.errors import NotFoundError, choices

RUNS_WITH_CODE = """
    step_runs LEFT JOIN (SELECT step_key, code_hash, parameters, code FROM steps)
    USING (step_key, code_hash)
    LEFT JOIN (SELECT run_id, log_url FROM stored.runs) USING (run_id)"""
TYPED_VALUES = 'name, topic, why_not, step_key, struct_pack(number, "integer", flag, text) AS value'


@dataclass(frozen=True, repr=False)
class Lineage:
    """All that the catalog knows of one episode. Print it for a summary.

    `episode_id`, `status`, `reasons`, `source_uri`, `uri`, `sha256`, `duration_s`, `metadata` and
    `tags` are as in the view `episodes`, and `start_ns` is its first log time. Each list, such as
    `sources`, `topics`, `intervals`, `artifacts`, `series`, `labels`, `decisions` and `marks`,
    holds its rows of the view of that name. See docs/catalog.md.
    """

    episode_id: str
    status: str
    reasons: list[str]
    source_uri: str
    uri: str | None
    sha256: str | None
    duration_s: float | None
    start_ns: int | None
    metadata: dict[str, str]
    tags: list[str]
    pipeline: str
    """The name of the active pipeline."""
    _definition: Definition
    sources: list[Row]
    topics: list[Row]
    verdicts: list[Row]
    """Each gate's verdict, with the names that it `measures`, and its `meaning` or None."""
    step_runs: list[Row]
    """Every attempt, oldest first, with its `parameters`, `code` and Airflow's `log_url`."""
    measurements: list[Row]
    """The current measurements, each with `model`, which is None unless a model gave it."""
    intervals: list[Row]
    artifacts: list[Row]
    series: list[Row]
    labels: list[Row]
    decisions: list[Row]
    marks: list[Row]
    quality: Row | None = None
    """Its row of the view `quality`, without the rank and `peer_group`, if it has a score."""
    warnings: list[str] = field(default_factory=list)
    """What to check, in words."""
    errors: list[str] = field(default_factory=list)
    """Gates that cannot be judged."""
    revocation: Row | None = None
    """Its row of the view `revocations`, if consent was withdrawn."""

    def __getitem__(self, name: str) -> Any:
        """The value of the measurement `name`, or a dict of values if it was taken by topic."""
        values = {row["topic"]: row["value"] for row in self.measurements if row["name"] == name}
        if not values:
            known = {row["name"] for row in self.measurements}
            raise NotFoundError(f"nothing measured {name!r}. {choices(name, known)}")
        return values[None] if set(values) == {None} else values

    def __contains__(self, name: object) -> bool:
        """Whether there is a measurement called `name`."""
        return any(row["name"] == name for row in self.measurements)

    @property
    def failures(self) -> list[Row]:
        """The active steps whose latest attempt failed."""
        latest = {row["step_key"]: row for row in self.step_runs}
        current = {row["step_key"] for row in self.step_runs if row["current"]}
        keys = [step.key for step in self._definition.all_steps if step.key not in current]
        return [latest[key] for key in keys if key in latest and latest[key]["error"]]

    def __repr__(self) -> str:
        return f"<Episode {self.episode_id}: {' '.join([self.status, *self.reasons])}>"


def lineage_of(catalog: Catalog, name: str) -> Lineage:
    episode_id = find_episode(catalog.reader(), name)
    lineage = lineage_by_id(catalog, episode_id)
    reader = catalog.reader_of(episode_id)
    episodes, labels = queries.registrations(reader, None), queries.labels(reader, None)
    warnings = undeclared_field_warnings(reader, episodes, labels)
    quality = quality_of(catalog, episode_id, peers_of(catalog, episode_id))
    return replace(lineage, quality=quality and quality | {"task_rank": None}, warnings=warnings)


def lineage_by_id(catalog: Catalog, episode_id: str) -> Lineage:
    reader = catalog.reader_of(episode_id)

    def rows(view: str, order: str, columns: str = "*") -> list[Row]:
        query = f"SELECT {columns} FROM {view} WHERE episode_id = ? ORDER BY {order}"
        return reader.fetch(query, episode_id)

    facts = "episode_id, status, reasons, source_uri, uri, sha256, duration_s, metadata, tags"
    (episode,) = rows("episodes", "1", facts)
    pipeline = catalog.snapshot.pipeline
    assert pipeline is not None
    places = [gate.name for gate in pipeline.gates]
    models = {step.key: step.model for step in pipeline.all_steps}
    meanings = gate_meanings(catalog.snapshot, pipeline)
    return Lineage(
        **episode,
        start_ns=next((row["start_ns"] for row in rows("stored.current_ingests", "1")), None),
        pipeline=pipeline.name,
        _definition=pipeline,
        sources=rows("sources", '"commit", uri'),
        topics=rows("topics", "topic"),
        verdicts=[
            row
            | {"measures": list(names_in(row["condition"])), "meaning": meanings.get(row["gate"])}
            for row in sorted(rows("verdicts", "1"), key=lambda row: places.index(row["gate"]))
        ],
        step_runs=rows(RUNS_WITH_CODE, '"commit", started_at'),
        measurements=[
            {
                **row,
                "value": next((v for v in row["value"].values() if v is not None), None),
                "model": models[row["step_key"]],
            }
            for row in rows("stored.current_measurements", "name, topic", TYPED_VALUES)
        ],
        intervals=rows("intervals", "start_ns, name"),
        artifacts=rows("artifacts", "name"),
        series=rows("series", "name"),
        labels=rows("labels", '"commit", field'),
        decisions=rows("decisions", '"commit", reason'),
        marks=rows("marks", '"commit"'),
        revocation=next(iter(rows("revocations", "1")), None),
    )
