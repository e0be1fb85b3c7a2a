"""Decide which steps each episode needs, and why. This opens no recording and writes nothing."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from hflow.catalog.definition import INGEST, Definition, StepDefinition
from hflow.catalog.reader import Reader
from hflow.catalog.records import Row
from hflow.catalog.retraction import METADATA_CHANGED
from hflow.catalog.sql import literals
from hflow.catalog.watched import WatchedMetadata
from hflow.errors import UsageError, choices
from hflow.run.sources.intake import Intake

STAGES = {"checks": (INGEST, "check"), "labels": ("label",), "enrichments": ("enrich",)}
"""Gates are judged between stages, so that later ones can skip quarantined episodes."""

FORCED, FAILED = "forced", "failed last time"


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


def plan_work(reader: Reader, definition: Definition, intake: Intake, selection: Selection) -> Work:
    planner = _Planner(reader, definition, intake, selection)
    keys = literals(step.key for step in definition.steps)
    unseen = dict.fromkeys(intake.episodes)
    for state in reader.stream(f"""
        SELECT episode_id, object, metadata, results FROM stored.current_ingests JOIN (
            SELECT episode_id, list((step, run_id, code_hash, inputs)) AS results
            FROM stored.live_results WHERE step_key IN {keys} AND {intake.scope} GROUP BY ALL
        ) USING (episode_id)"""):
        del unseen[state["episode_id"]]
        live = {step: _Live(*rest) for step, *rest in state["results"]}
        planner.plan(state["episode_id"], live, state)
    for episode_id in unseen:
        planner.plan(episode_id, {}, None)
    return planner.work


class _Live(NamedTuple):
    run_id: str
    code_hash: str
    inputs: str | None


class _Planner:
    def __init__(
        self, reader: Reader, definition: Definition, intake: Intake, selection: Selection
    ) -> None:
        self.work = Work()
        self._reader, self._definition, self._intake = reader, definition, intake
        self._chosen = _chosen(definition, selection.steps)
        self._forced = self._chosen if selection.force else set()
        self._for_quarantined = for_quarantined(definition)
        self._attempts: dict[str, dict[str, Row]] = {}

    def plan(self, episode_id: str, live: dict[str, _Live], ingest: Row | None) -> None:
        own = ingest["metadata"] if ingest else {}
        metadata = WatchedMetadata(own | self._intake.metadata_of(episode_id))
        needed: dict[str, str] = {}
        for step in self._definition.steps:
            if step.name != INGEST and INGEST not in needed and not (ingest and ingest["object"]):
                break  # there is no canonical file to run it on
            if not (result := live.get(step.name)):
                needed[step.name] = self._why_missing(episode_id, step)
            elif why := self._why_outdated(episode_id, step, live, needed, metadata):
                needed[step.name] = why
                link = {"episode_id": episode_id, "step_key": step.key, "run_id": result.run_id}
                self.work.retractions.append(link | {"reason": why})
            elif result.code_hash != step.code_hash:
                self.work.other_code[step.name] += 1
        if needed and (steps := self._selected(episode_id, needed, live)):
            self.work.steps[episode_id] = steps

    def _why_outdated(
        self,
        episode_id: str,
        step: StepDefinition,
        live: dict[str, _Live],
        needed: dict[str, str],
        metadata: WatchedMetadata,
    ) -> str | None:
        if step.name == INGEST:
            return FORCED if INGEST in self._forced and episode_id in self._intake.files else None
        if step.name in self._forced and not self._would_skip(step.name, episode_id):
            return FORCED
        inputs = _parse_inputs(live[step.name].inputs)
        for name in (INGEST, *step.uses):
            if name in needed or (name != INGEST and inputs["uses"][name] != live[name].run_id):
                return f"follows {name}"
        return None if metadata.agrees_with(inputs["metadata"]) else METADATA_CHANGED

    def _selected(
        self, episode_id: str, needed: dict[str, str], live: dict[str, _Live]
    ) -> dict[str, str]:
        """What was asked for, what that needs, and whatever has just lost its result."""
        wanted = {name for name in needed if name in self._chosen or name in live}
        wanted = _with_upstream(wanted, self._definition) | ({INGEST} if wanted else set())
        steps = {name: why for name, why in needed.items() if name in wanted}
        # Losing a result may end its quarantine, which only its stage can tell.
        idle = all(name not in live and self._would_skip(name, episode_id) for name in steps)
        return {} if idle else steps

    def _would_skip(self, step: str, episode_id: str) -> bool:
        return step not in self._for_quarantined and episode_id in self._quarantined

    def _why_missing(self, episode_id: str, step: StepDefinition) -> str:
        if episode_id in self._intake.new:
            return "new episode"
        if (earlier := self._earlier_attempts(step).get(episode_id)) is None:
            return "not run before"
        if earlier["step_key"] == step.key:
            return FAILED if earlier["failed"] else "its result was retracted"
        if earlier["version"] != step.version:
            return f"version {earlier['version']} to {step.version}"
        if json.loads(earlier["parameters"]) != step.parameters:
            return "transforms or encoding changed" if step.name == INGEST else "parameters changed"
        return "its inputs changed"

    @cached_property
    def _quarantined(self) -> set[str]:
        return quarantined_episodes(self._reader)

    def _earlier_attempts(self, step: StepDefinition) -> dict[str, Row]:
        """For each episode, the attempt that is most like what the step would do now."""
        if step.name not in self._attempts:
            query = f"""
                SELECT DISTINCT ON (episode_id)
                    episode_id, version, step_key, error IS NOT NULL AS failed, parameters
                FROM stored.results JOIN (SELECT DISTINCT step_key, parameters FROM steps)
                USING (step_key) WHERE step = ? AND {self._intake.scope}
                ORDER BY episode_id, step_key = ? DESC, version = ? DESC, "commit" DESC"""
            rows = self._reader.stream(query, step.name, step.key, step.version)
            self._attempts[step.name] = {row["episode_id"]: row for row in rows}
        return self._attempts[step.name]


@lru_cache(maxsize=1024)
def _parse_inputs(text: str | None) -> dict[str, dict[str, str | None]]:
    return dict(json.loads(text)) if text else {"metadata": {}, "uses": {}}


def quarantined_episodes(reader: Reader) -> set[str]:
    query = "SELECT episode_id FROM stored.statuses WHERE status = 'quarantined'"
    return {row["episode_id"] for row in reader.stream(query)}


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
