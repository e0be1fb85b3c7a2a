"""Plan a run. The plan is data: it holds no connection and no code, and nothing is written here."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from hflow.catalog import queries, revocations
from hflow.catalog.catalog import Catalog
from hflow.catalog.columns import columns_of
from hflow.catalog.definition import OWN_CODE, Definition
from hflow.catalog.gates import bound_gates
from hflow.catalog.log import Snapshot
from hflow.catalog.outdated import OutdatedResult, examined, outdated_results
from hflow.catalog.reader import Reader
from hflow.catalog.records import Record
from hflow.catalog.retraction import readers_of, with_dependants
from hflow.errors import PipelineError
from hflow.pipeline.definition import Owners
from hflow.progress import OnProgress, Progress
from hflow.run.needs import Needs, needs_of
from hflow.run.request import Request
from hflow.run.sources.intake import Intake, take_in
from hflow.steps.step import verdict_name
from hflow.units import plural, some


@dataclass(frozen=True)
class RunPlan:
    definition: Definition
    intake: Intake
    needs: Needs
    records: Sequence[Record]
    """What to commit before any step runs."""
    outdated: Sequence[OutdatedResult]
    """In the whole workspace, whether or not this run is to refresh them."""
    losses: Sequence[str]
    """Warnings that are due before the run starts."""
    warnings: Sequence[str]
    doubts: Sequence[str]
    """About gates, which running the steps will settle."""


def plan_run(
    catalog: Catalog, definition: Definition, request: Request, on_progress: OnProgress
) -> RunPlan:
    doubts = _check_gates(definition, catalog.snapshot)
    reader = catalog.reader(definition)
    intake, only = _take_in(reader, definition, request, on_progress)
    return replace(plan_for(catalog, definition, request, intake, only), doubts=doubts)


def plan_for(
    catalog: Catalog,
    definition: Definition,
    request: Request,
    intake: Intake,
    only: Mapping[str, Collection[str]] | None = None,
) -> RunPlan:
    """For episodes that have been taken in, some of them `only` for certain steps."""
    reader = catalog.reader(definition)
    intake = _sparing_revoked(reader, intake)
    in_any_case = intake.episodes if request.refresh else ()
    sources = {episode_id: files[0].location for episode_id, files in intake.files.items()}
    results = outdated_results(reader, None, with_source=sources)
    outdated, examinations = examined(catalog.store, results, in_any_case, sources)
    needs = needs_of(reader, intake, request, outdated, only or {})
    retractions = [*needs.retractions, *readers_of(reader, intake.changed_fields)]
    records = (*intake.records, *with_dependants(reader, retractions), *needs.replacements)
    warnings = [*intake.warnings, *_changed_code(definition, needs)]
    warnings += _not_refreshed(outdated, intake) if request.refresh else []
    losses = _losses(catalog, reader, definition, intake)
    return RunPlan(
        definition, intake, needs, (*records, *examinations), outdated, losses, warnings, ()
    )


def owners_of(definition: Definition, snapshot: Snapshot) -> Owners:
    owners = Owners(definition)
    for column in columns_of(snapshot, definition):
        owners.claim(column.step.name, column.name)
    return owners


def _take_in(
    reader: Reader, definition: Definition, request: Request, on_progress: OnProgress
) -> tuple[Intake, Mapping[str, Collection[str]]]:
    """What was asked for, and the episodes that are taken in only for some steps.

    A check that a release has added goes to every episode if a gate rests on it. Otherwise an
    upgrade would leave all those outside the run pending.
    """
    episodes = request.episodes
    if request.sources and request.with_departed:
        is_all = request.force or request.refresh
        done = set() if is_all else {step.key for step in definition.all_steps}
        episodes = queries.episodes_from(reader, (each.uri for each in request.sources), done)
    intake = take_in(
        reader,
        request.sources if request.listed is None else request.listed,
        replace(request.source_options, needs_sidecars=any(definition.declared_fields.values())),
        lambda *counts: on_progress(Progress("hashing", *counts)),
        episodes,
    )
    gates = bound_gates(reader.snapshot, definition) if definition.added.checks else ()
    gated = {column.step.name for bound in gates for column in bound.columns}
    if not (added := gated.intersection(definition.added.checks)):
        return intake, {}
    unchecked = queries.never_attempted(reader, [definition.step(name).key for name in added])
    others = set(unchecked) - intake.episodes.keys()
    wider = replace(
        intake,
        episodes={**queries.registrations(reader, others), **intake.episodes},
        labels={**queries.labels(reader, others), **intake.labels},
    )
    return wider, dict.fromkeys(others, added)


def _sparing_revoked(reader: Reader, intake: Intake) -> Intake:
    """Without their files, so that nothing reads or copies those."""
    missed = revocations.missed_revocations(reader)
    decisions = [*missed, *revocations.implied_revocations(reader, [*intake.records, *missed])]
    revoked = frozenset(revocations.decided_among(reader, None) | {d.episode_id for d in decisions})
    files = {each: own for each, own in intake.files.items() if each not in revoked}
    return replace(intake, revoked=revoked, files=files, records=[*intake.records, *decisions])


def _changed_code(definition: Definition, needs: Needs) -> Iterator[str]:
    for (step, *edits), count in needs.other_code.items():
        name = "a transform" if step == definition.ingest.name else step
        what = f"the code of {name} changed but its"
        if edits != [OWN_CODE]:
            what = f"the code of {name} refers to {some(edits, 3)}, which changed, but its"
        yield (
            f"{what} version did not, so old results stand on {plural(count, 'episode')}. "
            f"Raise the version, or run with --step {step} --force."
        )


def _not_refreshed(outdated: Sequence[OutdatedResult], intake: Intake) -> list[str]:
    gone = intake.episodes.keys() - intake.files.keys()
    names = sorted(
        {each.source for each in outdated if each.correction and each.episode_id in gone}
    )
    return [
        f"{plural(len(names), 'episode')} cannot be refreshed, and will stay as before, since the "
        f"source is gone: {some(names, 3)}. Run with --refresh on a folder that holds a copy."
    ] * bool(names)


def _losses(catalog: Catalog, reader: Reader, definition: Definition, intake: Intake) -> list[str]:
    """Activating other transforms or encoding holds for every episode, in the run or not."""
    active = catalog.snapshot.pipeline
    if active is None or active.ingest.key == definition.ingest.key:
        return []
    with_file = queries.canonical_files(Reader(catalog.store, catalog.snapshot, active), None)
    at_risk = with_file.keys() - queries.canonical_files(reader, None).keys() - intake.files.keys()
    if not (at_risk := at_risk - intake.revoked):
        return []
    found = take_in(reader, None, episodes=at_risk)
    names = sorted(found.episodes[each].name for each in at_risk - found.files.keys())
    return [
        f"the changed transforms or encoding leave {plural(len(names), 'episode')} pending and "
        f"without a file, since the source is gone: {some(names, 3)}. Manifests keep their files, "
        "and undoing the change brings these back."
    ] * bool(names)


def _check_gates(definition: Definition, snapshot: Snapshot) -> list[str]:
    """Raise for a gate that can never be judged, and warn of one that looks that way.

    What a step measures is certain only if it declares it. Short of that, a name that is
    neither in the catalog nor anywhere in the code of the steps is most likely a slip.
    """
    owners_of(definition, snapshot)
    open_ended, doubts = [step for step in definition.steps if not step.measures_no_others], []
    code = "".join(step.code + verdict_name(step.name) for step in open_ended).lower()
    for bound in bound_gates(snapshot, definition):
        unheard_of = any(name not in code for name in bound.unknown)
        all_have_run = all(step.key in snapshot.measurements for step in open_ended)
        if bound.problem and (not bound.unknown or (unheard_of and all_have_run)):
            raise PipelineError(bound.problem)
        if unheard_of:
            doubts.append(f"so far, {bound.problem}")
    return doubts
