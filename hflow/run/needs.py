"""Which steps each episode needs, and why. This opens no recording and writes nothing."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from hflow.catalog import queries
from hflow.catalog.corrections import NEW_SIGNALS
from hflow.catalog.definition import Definition, StepDefinition, numbers_in
from hflow.catalog.outdated import OutdatedResult
from hflow.catalog.queries import EpisodeState
from hflow.catalog.reader import Reader
from hflow.catalog.records import Inputs, LiveResult, Replacement, Retraction
from hflow.catalog.retraction import METADATA_CHANGED
from hflow.catalog.watched_metadata import WatchedMetadata, changed_outside, merged_fields
from hflow.errors import UsageError, choices
from hflow.run.remaining import remaining
from hflow.run.request import Request
from hflow.run.sources.intake import Intake
from hflow.units import some

FORCED, FAILED, RETRACTED = "forced", "failed last time", "its result was retracted"
IF_FILE_CHANGES = "follows ingest, if its file changes"
IF_SIGNALS_CHANGE = "follows the signals"

Reasons = dict[str, str]
"""By the name of a step."""


@dataclass(frozen=True)
class Needs:
    assigned: Mapping[str, Reasons]
    """For each episode, the steps that it is to go through."""
    expected: Mapping[str, Collection[str]]
    """Those of them that its quarantine, as it now stands, would not spare it."""
    retractions: Sequence[Retraction]
    """Live results that no longer hold."""
    replacements: Sequence[Replacement]
    other_code: Mapping[tuple[str, ...], int]
    """By a step's name and its edits, the episodes whose result stands although it is older."""


def needs_of(
    reader: Reader,
    intake: Intake,
    request: Request,
    outdated: Iterable[OutdatedResult],
    only: Mapping[str, Collection[str]],
) -> Needs:
    """Some episodes are taken in `only` for certain steps, whatever was asked."""
    assert reader.pipeline is not None
    rules = _Rules(reader, reader.pipeline, intake, request, outdated, only)
    unseen = dict.fromkeys(intake.episodes)
    for state in queries.episode_states(reader, intake.scope):
        del unseen[state.episode_id]
        rules.apply(state)
    for episode_id in unseen:
        rules.apply(EpisodeState(episode_id, None, {}))
    expected = remaining(reader, rules.assigned, outdated=rules.assigned)
    retracted = {each.episode_id for each in rules.retractions}
    # Losing a result may end a quarantine, which only the step's stage can tell.
    assigned = {e: own for e, own in rules.assigned.items() if e in expected or e in retracted}
    return Needs(assigned, expected, rules.retractions, rules.replacements, rules.other_code)


class _Rules:
    """Collects what follows from each episode's state."""

    def __init__(
        self,
        reader: Reader,
        definition: Definition,
        intake: Intake,
        request: Request,
        outdated: Iterable[OutdatedResult],
        only: Mapping[str, Collection[str]],
    ) -> None:
        self.assigned: dict[str, Reasons] = {}
        self.retractions: list[Retraction] = []
        self.replacements: list[Replacement] = []
        self.other_code = Counter[tuple[str, ...]]()
        self._definition, self._intake, self._only = definition, intake, only
        self._chosen = _chosen(definition, request.steps)
        self._is_afresh = request.force and not request.steps
        all_chosen = dict.fromkeys(
            intake.episodes.keys() - only if request.force else (), self._chosen
        )
        self._forced = remaining(reader, all_chosen, outdated=all_chosen)
        self._refreshed: dict[tuple[str, str], list[str]] = defaultdict(list)
        for each in outdated if request.refresh else ():
            if each.step in self._chosen and each.episode_id not in only:
                self._refreshed[each.episode_id, each.step].append(each.why)
        self._attempts = cache(lambda step: queries.closest_attempts(reader, intake.scope, step))

    def apply(self, state: EpisodeState) -> None:
        episode_id, canonical, live = state
        if episode_id in self._intake.revoked:
            return
        ingest, needed = self._definition.ingest, Reasons()
        stored = live.get(ingest.name)
        changed = stored and self._changed_fields(episode_id, stored.inputs)
        if stored and changed:  # its file is wrong, so it is not kept until the new one is ready
            needed[ingest.name] = changed
            self.retractions.append(stored.retraction(changed))
        elif why := self._why_ingest(state):
            needed[ingest.name] = why
        elif not canonical:
            return
        is_replaced = bool(needed and live) and not (self._is_afresh or changed)
        own = canonical.metadata if canonical else {}
        metadata = WatchedMetadata(merged_fields(own, *self._intake.metadata_of(episode_id)))
        maybe = Reasons()
        for step in self._definition.steps:
            if not (result := live.get(step.name)):
                why = self._why_missing(episode_id, step)
                follows = why == RETRACTED and ingest.name not in live
                needed[step.name] = f"follows {ingest.name}" if follows else why
            elif why := self._why_retracted(result, step, live, needed, metadata, is_replaced):
                needed[step.name] = why
                self.retractions.append(result.retraction(why))
            elif why := self._why_replaced(result, step, live):
                needed[step.name] = why
                self._replace(result, why)
            else:
                self._note_code(result, step)
                if is_replaced and (why := self._why_it_may_follow(step, needed, maybe)):
                    maybe[step.name] = why
        if steps := self._selected(episode_id, needed, live):
            self.assigned[episode_id] = steps | maybe

    def _why_ingest(self, state: EpisodeState) -> str | None:
        """An episode keeps its file until a new one is ready, unless every step is forced."""
        episode_id, ingest = state.episode_id, self._definition.ingest
        if not (result := state.results.get(ingest.name)):
            return self._why_missing(episode_id, ingest)
        whys = [FORCED] * (ingest.name in self._forced.get(episode_id, ()))
        whys += [*self._refreshed.get((episode_id, ingest.name), ()), *(result.replace_for or ())]
        has_source = episode_id in self._intake.files
        possible = [why for why in whys if has_source or why == NEW_SIGNALS]
        possible.sort(key=lambda why: why == NEW_SIGNALS)  # a whole ingest takes the signals too
        why = next(iter(possible), None)
        if why == FORCED and self._is_afresh:
            self.retractions.append(result.retraction(why))
        elif why:
            self._replace(result, why)
        else:
            self._note_code(result, ingest)
        return why

    def _changed_fields(self, episode_id: str, inputs: str | None) -> str | None:
        """In words, which of the fields that transforms declare have changed since an ingest."""
        declared = Inputs.parse(inputs).metadata
        names = changed_outside(declared, *self._intake.metadata_of(episode_id))
        return f"{METADATA_CHANGED}: {some(sorted(names))}" if names else None

    def _why_retracted(
        self,
        result: LiveResult,
        step: StepDefinition,
        live: Mapping[str, LiveResult],
        needed: Reasons,
        metadata: WatchedMetadata,
        keeps_file: bool,
    ) -> str | None:
        if step.name in self._forced.get(result.episode_id, ()):
            return FORCED
        if (ingest := self._definition.ingest.name) in needed and not keeps_file:
            return f"follows {ingest}"
        inputs = Inputs.parse(result.inputs)
        for name in step.uses:
            if name in needed or inputs.uses[name] != live[name].run_id:
                return f"follows {name}"
        return None if metadata.agrees_with(inputs.metadata) else METADATA_CHANGED

    def _why_replaced(
        self, result: LiveResult, step: StepDefinition, live: Container[str]
    ) -> str | None:
        """A built-in step that a release has bumped runs again, unless a user's step then would."""
        if result.replace_for:
            return result.replace_for[0]
        if result.version == step.version or numbers_in(result.version) > numbers_in(step.version):
            return None
        is_used = any(
            step.name in each.uses and each.name in live for each in self._definition.steps
        )
        is_chosen = step.name in self._only.get(result.episode_id, self._chosen)
        if (result.episode_id, step.name) in self._refreshed or (is_chosen and not is_used):
            return f"version {result.version} to {step.version}"
        return None

    def _why_it_may_follow(
        self, step: StepDefinition, needed: Reasons, maybe: Reasons
    ) -> str | None:
        if needed[self._definition.ingest.name] != NEW_SIGNALS:
            return IF_FILE_CHANGES
        reads_them = step.is_built_in and step.kind == "check"
        return IF_SIGNALS_CHANGE if reads_them or maybe.keys() & step.uses else None

    def _why_missing(self, episode_id: str, step: StepDefinition) -> str:
        if episode_id in self._intake.new:
            return "new episode"
        if (earlier := self._attempts(step.name).get(episode_id)) is None:
            return "not run before"
        if earlier.step_key == step.key:
            is_ingest = step is self._definition.ingest
            changed = self._changed_fields(episode_id, earlier.inputs) if is_ingest else None
            return changed or (FAILED if earlier.failed else RETRACTED)
        if step is self._definition.ingest:
            return "transforms or encoding changed"
        if earlier.version != step.version:
            return f"version {earlier.version} to {step.version}"
        is_same = json.loads(earlier.parameters) == step.parameters
        return "its inputs changed" if is_same else "parameters changed"

    def _selected(self, episode_id: str, needed: Reasons, live: Container[str]) -> Reasons:
        """What was asked for, what that needs, and whatever is about to lose its result."""
        chosen = self._only.get(episode_id, self._chosen)
        if not (wanted := {name for name in needed if name in chosen or name in live}):
            return {}
        wanted = {self._definition.ingest.name, *self._definition.with_upstream(wanted)}
        return {name: why for name, why in needed.items() if name in wanted}

    def _replace(self, result: LiveResult, why: str) -> None:
        if why not in (result.replace_for or ()):
            self.replacements.append(result.replacement(why))

    def _note_code(self, result: LiveResult, step: StepDefinition) -> None:
        if edits := step.edits_since(result):
            self.other_code[step.name, *edits] += 1


def _chosen(definition: Definition, names: Collection[str]) -> set[str]:
    """A transform's name stands for ingest, of which it is a part."""
    known = {step.name: step.name for step in definition.all_steps}
    known |= {step.name: definition.ingest.name for step in definition.transforms}
    for name in names:
        if name not in known:
            raise UsageError(f"the pipeline has no step {name!r}. {choices(name, known)}")
    return {known[name] for name in names or known}
