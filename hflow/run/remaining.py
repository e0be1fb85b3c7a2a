"""What is left of assigned work. `hflow plan`, `hflow run` and a scheduler's tasks all ask here."""

from collections.abc import Collection, Container, Mapping, Sequence

from hflow.catalog import queries
from hflow.catalog.definition import Definition
from hflow.catalog.gates import bound_gates
from hflow.catalog.reader import Reader
from hflow.catalog.revocations import revoked_among

STAGES = {"checks": "check", "labels": "label", "enrichments": "enrich"}
"""With the kind of their steps. Gates are judged between stages, so that later ones can skip
quarantined episodes."""

Assigned = Mapping[str, Collection[str]]
"""Names of steps, for each episode."""
Left = dict[str, dict[str, Sequence[str]]]
"""Likewise, in order. Where a step has a result that is to be replaced, it has the reasons."""


def stages_of(definition: Definition) -> dict[str, list[str]]:
    """A step runs in the stage of its kind, or earlier if an earlier step uses it."""
    placed: set[str] = set()
    stages = {}
    for stage, kind in STAGES.items():
        names = (
            definition.with_upstream(s.name for s in definition.steps if s.kind == kind) - placed
        )
        stages[stage] = [step.name for step in definition.steps if step.name in names]
        placed |= names
    stages["checks"].insert(0, definition.ingest.name)
    return stages


def for_quarantined(definition: Definition) -> set[str]:
    """The steps that run on a quarantined episode too."""
    always = (s.name for s in definition.steps if s.kind == "check" or s.on_quarantined)
    return {definition.ingest.name, *definition.with_upstream(always)}


def remaining(
    reader: Reader,
    assigned: Assigned,
    only: Container[str] | None = None,
    *,
    outdated: Assigned | None = None,
    skip_quarantined: bool = True,
) -> Left:
    """The assigned steps, or `only` some of them, that have no result or one to be replaced.

    An episode with no canonical file has none but ingest, and quarantine spares it labels and
    enrichments. A revoked one has none at all. The `outdated` results count as gone, for a plan
    that is not yet committed.
    """
    assert reader.pipeline is not None
    definition, outdated = reader.pipeline, outdated or {}
    names = [step.name for step in definition.all_steps if only is None or step.name in only]
    left: Left = {
        episode_id: {name: () for name in names if name in steps}
        for episode_id, steps in assigned.items()
        if any(name in steps for name in names)
    }
    for episode_id in revoked_among(reader, left) if left else ():
        del left[episode_id]
    made: dict[str, set[str]] = {}
    for episode_id, canonical, results in queries.episode_states(reader, left) if left else ():
        own, ending = left[episode_id], outdated.get(episode_id, ())
        made[episode_id] = results.keys() & assigned[episode_id]
        for name in (results.keys() & own).difference(ending):
            own[name] = results[name].replace_for or ()
            if not own[name]:
                del own[name]
        if not (canonical or definition.ingest.name in {*own, *ending}):
            own.clear()
    if skip_quarantined:
        _spare_quarantined(reader, definition, left, made)
    return {episode_id: own for episode_id, own in left.items() if own}


def _spare_quarantined(
    reader: Reader, definition: Definition, left: Left, made: Mapping[str, set[str]]
) -> None:
    """A reason does not count if it rests on an assigned result of the step's own stage or later.

    Otherwise the outcome would depend on which of that stage's tasks happened to run first.
    """
    anyway = for_quarantined(definition)
    if not (episodes := [each for each, own in left.items() if own.keys() - anyway]):
        return
    stages = stages_of(definition).values()
    stage_of = {name: number for number, names in enumerate(stages) for name in names}
    rests_on = {
        bound.gate.name: {column.step.name for column in bound.columns}
        for bound in bound_gates(reader.snapshot, definition)
    }
    for episode_id, reasons in queries.quarantine_reasons(reader, episodes).items():
        awaited = (rests_on.get(reason, set()) & made.get(episode_id, set()) for reason in reasons)
        known_after = min(max(map(stage_of.__getitem__, steps), default=-1) for steps in awaited)
        for name in left[episode_id].keys() - anyway:
            if stage_of[name] > known_after:
                del left[episode_id][name]
