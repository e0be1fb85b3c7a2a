"""Decide which steps each episode needs, and why. This opens no recording and writes nothing."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import duckdb

from hflow.catalog.definition import INGEST, Definition, StepDefinition
from hflow.catalog.records import Row
from hflow.catalog.sql import fetch, literals
from hflow.episode.metadata import WatchedMetadata
from hflow.errors import UsageError, choices
from hflow.run.sources.intake import Intake

STAGES = {"checks": (INGEST, "check"), "labels": ("label",), "enrichments": ("enrich",)}
"""Gates are judged between stages, so that later ones can skip quarantined episodes."""

FORCED = "forced"


@dataclass(frozen=True)
class Selection:
    steps: Collection[str] = ()
    """Only these, with what they need and what uses them. Empty means all."""
    force: bool = False


@dataclass
class Work:
    steps: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each episode, the steps to run and the reason for each."""
    retractions: list[Row] = field(default_factory=list)
    """Live results that no longer hold."""
    other_code: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    """For each step, the episodes whose result stands although its code has changed since."""


def stages_of(definition: Definition) -> dict[str, list[StepDefinition]]:
    """A step runs in the stage of its kind, or earlier if an earlier step uses it."""
    placed: set[str] = set()
    stages = {}
    for stage, kinds in STAGES.items():
        own = {step.name for step in definition.steps if step.kind in kinds}
        names = _with_upstream(own, definition) - placed
        stages[stage] = [step for step in definition.steps if step.name in names]
        placed |= names
    return stages


def for_quarantined(definition: Definition) -> set[str]:
    """The steps that run on a quarantined episode too."""
    always = (s.name for s in definition.steps if s.kind in STAGES["checks"] or s.on_quarantined)
    return _with_upstream(set(always), definition)


def plan_work(
    connection: duckdb.DuckDBPyConnection,
    definition: Definition,
    intake: Intake,
    selection: Selection,
) -> Work:
    planner = _Planner(connection, definition, selection)
    for episode_id, episode in intake.episodes.items():
        planner.plan(episode, episode_id in intake.new, episode_id in intake.files)
    return planner.work


class _Planner:
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, definition: Definition, selection: Selection
    ) -> None:
        self.work = Work()
        self._definition = definition
        self._chosen = _chosen(definition, selection.steps)
        self._forced = self._chosen if selection.force else set()
        self._for_quarantined = for_quarantined(definition)
        keys = literals(step.key for step in definition.steps)
        self._live: dict[str, dict[str, Row]] = defaultdict(dict)
        columns = "episode_id, step, step_key, run_id, code_hash, inputs"
        for row in fetch(
            connection, f"SELECT {columns} FROM stored.live_results WHERE step_key IN {keys}"
        ):
            self._live[row["episode_id"]][row["step"]] = row
        ingests = fetch(
            connection, "SELECT episode_id, object, metadata FROM stored.current_ingests"
        )
        self._ingests = {row["episode_id"]: row for row in ingests}
        self._connection = connection
        self._earlier: dict[tuple[str, str], Row] | None = None
        self._quarantined: set[str] | None = None

    def plan(self, episode: Row, is_new: bool, has_source: bool) -> None:
        episode_id = episode["episode_id"]
        live, ingest = self._live[episode_id], self._ingests.get(episode_id)
        metadata = WatchedMetadata(
            {**(ingest["metadata"] if ingest else {}), **episode["metadata"]}
        )
        needed: dict[str, str] = {}
        for step in self._definition.steps:
            if step.name != INGEST and INGEST not in needed and not (ingest and ingest["object"]):
                break  # there is no canonical file to run it on
            if not (result := live.get(step.name)):
                needed[step.name] = "new episode" if is_new else self._why_missing(episode_id, step)
            elif why := self._why_outdated(step, result, live, needed, metadata, has_source):
                needed[step.name] = why
                self.work.retractions.append({**result, "reason": why})
            elif result["code_hash"] != step.code_hash:
                self.work.other_code[step.name] += 1
        if steps := self._selected(needed, live, episode_id):
            self.work.steps[episode_id] = steps

    def _why_outdated(
        self,
        step: StepDefinition,
        result: Row,
        live: dict[str, Row],
        needed: dict[str, str],
        metadata: WatchedMetadata,
        has_source: bool,
    ) -> str | None:
        if step.name == INGEST:
            return FORCED if INGEST in self._forced and has_source else None
        if step.name in self._forced and not self._would_skip(step.name, result["episode_id"]):
            return FORCED
        inputs = json.loads(result["inputs"]) if result["inputs"] else {"metadata": {}, "uses": {}}
        for name in (INGEST, *step.uses):
            if (
                name in needed
                or inputs["uses"].get(name, live[name]["run_id"]) != live[name]["run_id"]
            ):
                return f"follows {name}"
        return None if metadata.agrees_with(inputs["metadata"]) else "metadata changed"

    def _selected(
        self, needed: dict[str, str], live: dict[str, Row], episode_id: str
    ) -> dict[str, str]:
        """What was asked for, what that needs, and whatever has just lost its result."""
        wanted = {name for name in needed if name in self._chosen or name in live}
        wanted = _with_upstream(wanted, self._definition) | ({INGEST} if wanted else set())
        steps = {name: why for name, why in needed.items() if name in wanted}
        if all(self._would_skip(name, episode_id) for name in steps):
            return {}
        return steps

    def _would_skip(self, step: str, episode_id: str) -> bool:
        if step in self._for_quarantined:
            return False
        if self._quarantined is None:
            self._quarantined = quarantined_episodes(self._connection)
        return episode_id in self._quarantined

    def _why_missing(self, episode_id: str, step: StepDefinition) -> str:
        if self._earlier is None:
            query = """
                SELECT DISTINCT ON (episode_id, step)
                    episode_id, step, results.version, step_key, error, parameters
                FROM stored.results LEFT JOIN (SELECT DISTINCT step_key, parameters FROM steps)
                USING (step_key) ORDER BY episode_id, step, "commit" DESC"""
            rows = fetch(self._connection, query)
            self._earlier = {(row["episode_id"], row["step"]): row for row in rows}
        earlier = self._earlier.get((episode_id, step.name))
        if earlier is None:
            return "not run before"
        if earlier["step_key"] == step.key:
            return "failed last time" if earlier["error"] else "not finished last time"
        if earlier["version"] != step.version:
            return f"version {earlier['version']} to {step.version}"
        if json.loads(earlier["parameters"]) != step.parameters:
            return "transforms or encoding changed" if step.name == INGEST else "parameters changed"
        return "its inputs changed"


def quarantined_episodes(connection: duckdb.DuckDBPyConnection) -> set[str]:
    query = "SELECT episode_id FROM stored.statuses WHERE status = 'quarantined'"
    return {episode_id for (episode_id,) in connection.execute(query).fetchall()}


def _chosen(definition: Definition, names: Collection[str]) -> set[str]:
    """A transform's name stands for ingest, of which it is a part."""
    known = {step.name: step.name for step in definition.steps}
    known |= {step.name: INGEST for step in definition.transforms}
    for name in names:
        if name not in known:
            raise UsageError(f"the pipeline has no step {name!r}. {choices(name, known)}")
    return {known[name] for name in names or known}


def _with_upstream(names: set[str], definition: Definition) -> set[str]:
    found = set(names)
    for step in reversed(definition.steps):
        if step.name in found:
            found.update(step.uses)
    return found
