"""A run in pieces, for a scheduler to place: `dispatch`, each task's `run_share`, and `tally`.

The pieces share nothing but the catalog. Dispatch commits which steps each batch's episodes are
assigned, and every later piece works out what is left by comparing that with the stored results.
A new MCAP file has no episode yet, so it is assigned as a file, and `batch_files` does the rest.
"""

import heapq
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from hflow.catalog import queries
from hflow.catalog.assigned_files import file_outcomes
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import INGEST, Definition
from hflow.catalog.reader import Reader
from hflow.catalog.records import (
    AssignedFile,
    Assignment,
    FileOutcome,
    Record,
    Result,
    Retraction,
    Task,
    now,
)
from hflow.catalog.retraction import with_dependants
from hflow.catalog.revocations import revoked_among
from hflow.errors import UsageError
from hflow.pipeline import Pipeline, define
from hflow.processes import available_cores
from hflow.run.batch_files import BatchFiles, in_groups, unhashed
from hflow.run.engine import Execution, begin, execute, new_run, runner_for
from hflow.run.narrowing import with_unfinished
from hflow.run.needs import FAILED
from hflow.run.planner import plan_run
from hflow.run.preview import Plan, preview_of
from hflow.run.remaining import Assigned, remaining
from hflow.run.report import Failure, RunReport, report_on
from hflow.run.request import LoadedPipeline, Request, open_for
from hflow.run.sources.intake import Intake, recall, take_in
from hflow.steps.identity import digest
from hflow.store import Store
from hflow.units import plural, some
from hflow.video.pyav import require_current_pyav

MOST_ERRORS = 5
CLEARED = "its task was cleared"
NOT_RUN = "its task ended before it came to this episode; see the task's log"
UNSTEADY = (
    "the pipeline has changed during two runs in a row, so no other is started. Unless it was "
    "edited twice, some parameter or version differs each time that it is loaded, or by worker."
)


@dataclass(frozen=True)
class Batching:
    batch_mb: float
    max_batches: int
    max_episodes: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | float) or not value > 0:
                raise UsageError(f"{name} is {value!r}; give a number above zero")

    def pack(self, sizes: Mapping[str, int]) -> list[list[str]]:
        """Each episode in turn, from the largest down, joins the batch that is then smallest."""
        batches: list[list[str]] = [[] for _ in range(self._count(sizes))]
        loads = [(0, 0, number) for number in range(len(batches))]
        for episode_id in sorted(sizes, key=lambda episode_id: (-sizes[episode_id], episode_id)):
            load, members, number = loads[0]
            batches[number].append(episode_id)
            heapq.heapreplace(loads, (load + sizes[episode_id], members + 1, number))
        return batches

    def _count(self, sizes: Mapping[str, int]) -> int:
        """A power of two if it can be, which the usual numbers of workers share out evenly."""
        needed = max(1, sum(sizes.values()) / (self.batch_mb * 1e6))
        return min(1 << math.ceil(math.log2(needed)), self.max_batches, len(sizes))


@dataclass(frozen=True)
class Dispatch:
    """A reference to a plan in the catalog, small enough for a scheduler to pass around."""

    run_id: str | None
    """None if there was nothing to do, in which case nothing was written."""
    as_of: int
    """The commit that it was planned on."""
    pipeline: str
    """A hash of the steps and gates."""
    batches: int
    steps: list[str]
    """All that were planned, for the batches and the backlog."""
    backlog: int
    """Episodes left for another run, not counting those that would only be tried again."""
    errors: list[str]
    """The first few of the sources that could not be opened."""
    follows_change: bool = False
    """Whether its run was started because the pipeline had changed during the one before."""
    files: int = 0
    """How many the batches are to hash. Which steps those need is known only then."""

    def as_json(self) -> dict[str, Any]:
        """Release 0.1.0 fails on the key `files`, which is right only if there are any to hash."""
        return {name: value for name, value in asdict(self).items() if name != "files" or value}

    def is_outdated_by(self, pipeline: Pipeline) -> bool:
        return _hash_of(define(pipeline)) != self.pipeline


@dataclass(frozen=True)
class Share:
    plan: str
    steps: Collection[str]
    task: Task
    cleared_tries: int = 0
    """How many tries the task had had when a person last cleared it."""
    request: Request = field(default_factory=lambda: Request(None, None))
    """The run's, by which the batch's files are planned."""


@dataclass(frozen=True)
class Outcome:
    intake: Intake
    processed: int = 0
    waiting: int = 0
    """Episodes on which it could not start, for want of an earlier step's result."""
    failures: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Of the files that could not be read."""
    is_assigned: bool = True
    """Whether any episode of the batch was to go through its steps."""


def dispatch(
    store: Store, request: Request, batching: Batching, execution: Execution, task: Task
) -> tuple[Dispatch, Plan]:
    """Plan as any run does, then commit the work as batches in place of doing it."""
    require_current_pyav("Running a pipeline")
    # A run on catalogued episodes hashes here, to pass over other takes under the same names.
    most, has_sources = batching.max_episodes, request.sources is not None
    options = replace(request.source_options, most_new=most, leaves_mcap_unhashed=has_sources)
    catalog, loaded = open_for(store, request)
    request = with_unfinished(catalog.reader(loaded.definition), request)
    request = replace(request, source_options=options)
    plan = plan_run(catalog, loaded.definition, request, execution.on_progress)
    preview, as_of = preview_of(catalog, plan), catalog.snapshot.commit
    work, intake, deferred = plan.needs.assigned, plan.intake, plan.intake.deferred
    # What failed last time goes last, or enough of it would keep all else waiting for ever.
    retried = [episode_id for episode_id, steps in work.items() if FAILED in steps.values()]
    files = {file.location.uri: file.stat.size_bytes for file in intake.unhashed}
    fresh = [*sorted(work.keys() - set(retried)), *files]
    sizes = {each: intake.episodes[each].source_bytes for each in work} | files
    taken = [*fresh, *retried][:most]
    batches = batching.pack({each: sizes[each] for each in taken})
    records: list[Record] = [*_assignments(batches, work, intake)]
    if options.settled:  # no event will name these again, so later runs must know of them
        records += [FileOutcome(uri, None, False, None, why, []) for uri, why in deferred.items()]
    run = new_run(plan.definition, task)
    began = begin(catalog, plan, run, execution.keep_sources, records)
    dispatched = Dispatch(
        run_id=run.run_id if began else None,
        as_of=as_of,
        pipeline=_hash_of(plan.definition),
        batches=len(batches),
        steps=sorted({step for steps in work.values() for step in steps}),
        backlog=len(fresh[most:]) + intake.postponed,
        errors=list(intake.errors[:MOST_ERRORS]),
        files=len(files.keys() & taken),
    )
    return dispatched, preview


def run_share(
    store: Store, pipeline: Pipeline, file: Path | None, share: Share, execution: Execution
) -> Outcome:
    """Does what has no result yet, so that another try resumes. It never activates the pipeline."""
    require_current_pyav("Running a pipeline")
    catalog, definition = Catalog(store), define(pipeline)
    reader = catalog.reader(definition)
    work = queries.assignments(reader, share.plan, share.task.map_index)
    intake, ingest = recall(reader, work), definition.ingest.name
    # Only ingest looks for the recordings, so other steps' workers need no access to them.
    if ingest in share.steps and (wanted := [e for e, steps in work.items() if ingest in steps]):
        intake = replace(intake, files=take_in(reader, None, episodes=wanted).files)
    left = remaining(reader, work, share.steps)
    files = unhashed(reader, share.plan, share.task.map_index) if ingest in share.steps else []
    again = _to_do_again(reader, definition, intake, share, work, is_finished=not (left or files))
    if not (left or again or files):
        return Outcome(intake, is_assigned=any({*own} & {*share.steps} for own in work.values()))
    run = new_run(definition, share.task, share.plan)
    is_known = any(
        (d.all_steps, d.transforms) == (definition.all_steps, definition.transforms)
        for d in catalog.snapshot.activations
    )
    catalog.commit(run.run_id, [run, *again], introduce=None if is_known else definition)
    if again:
        left = remaining(catalog.reader(definition), work, share.steps)
    loaded, writers = LoadedPipeline(pipeline, file, definition), []
    batch_files = BatchFiles(store, definition, share.request, execution, share.plan)
    episodes, size = dict(intake.episodes), execution.workers
    with closing(runner_for(store, loaded, execution)) as workers:
        do = partial(execute, execution=execution, only=share.steps, workers=workers)
        for group in in_groups(files, available_cores() if size is None else size):
            with batch_files.taken_in(group) as new:
                writers.append(do(new.catalog, loaded, run.run_id, new.intake, new.work))
            episodes |= new.intake.episodes
            work = {each: own for each, own in work.items() if each not in new.work}
        catalog.catch_up()
        if work:
            writers.append(do(catalog, loaded, run.run_id, intake, work))
    done = {each for writer in writers for each in writer.episodes}
    outcomes = file_outcomes(catalog.reader(definition), share.plan) if files else {}
    return Outcome(
        replace(intake, episodes=episodes),
        processed=len(done),
        waiting=len(left.keys() - done),
        failures=[failure for writer in writers for failure in writer.failures],
        errors=[error for each in files if (error := outcomes[each.uri].error)],
    )


def tally(store: Store, pipeline: Pipeline, dispatched: Dispatch) -> RunReport:
    """A report on the batches' episodes, in which whatever is left undone is a failure."""
    catalog, plan = Catalog(store), dispatched.run_id
    reader = catalog.reader(definition := define(pipeline))
    work, effort = queries.assignments(reader, plan, None), queries.effort_of(reader, plan)
    outcomes = file_outcomes(reader, plan)
    errors = [*dispatched.errors, *_unread(reader, plan, outcomes)]
    deferred = {uri: each.why_deferred for uri, each in outcomes.items() if each.why_deferred}
    intake = replace(recall(reader, work), errors=errors, deferred=deferred)
    failures = _failures(reader, plan, remaining(reader, work), intake)
    if is_outdated := dispatched.is_outdated_by(pipeline):  # what is new is for another run
        failures = [failure for failure in failures if failure.error != NOT_RUN]
    seconds = (now() - (effort.started_at or now())).total_seconds()
    report = RunReport(plan, catalog.snapshot.commit, seconds, effort.episodes, failures=failures)
    report.warnings = [*dict.fromkeys(w for each in outcomes.values() for w in each.warnings)]
    report = report_on(catalog, definition, report, intake, ())
    if needs_another_run(store, pipeline, dispatched):
        report.errors = errors  # it is too early to doubt a gate
    elif is_outdated:
        report.errors = [*errors, UNSTEADY]
    elif report.pending_elsewhere:
        report.warnings.append(
            f"pending outside this run: {plural(report.pending_elsewhere, 'episode')}. To take "
            "them up, trigger a run with the query: FROM episodes WHERE status = 'pending'"
        )
    report.pending_elsewhere = 0
    return report


def needs_another_run(store: Store, pipeline: Pipeline, dispatched: Dispatch) -> bool:
    """Once for a pipeline that has changed, and for a backlog as long as runs make headway."""
    if dispatched.is_outdated_by(pipeline):
        return not dispatched.follows_change
    if not (dispatched.backlog and dispatched.run_id):
        return False
    reader = Catalog(store).reader()
    if not dispatched.batches or queries.effort_of(reader, dispatched.run_id).successes > 0:
        return True
    hashed = {each.episode_id for each in file_outcomes(reader, dispatched.run_id).values()}
    work = queries.assignments(reader, dispatched.run_id, None)
    return bool(hashed - {None, *work})  # files that turned out to need nothing are headway too


def _assignments(
    batches: Sequence[Sequence[str]], work: Assigned, intake: Intake
) -> Iterator[Assignment | AssignedFile]:
    """A batch has the ids of episodes, and the URIs of files that are still to be hashed."""
    files = {file.location.uri: (position, file) for position, file in enumerate(intake.unhashed)}
    for number, batch in enumerate(batches):
        for name in batch:
            if name in files:
                position, file = files[name]
                sidecars = list(intake.unhashed[file])
                yield AssignedFile(number, position, name, **vars(file.stat), sidecars=sidecars)
            else:
                yield Assignment(number, name, list(work[name]))


def _unread(reader: Reader, plan: str | None, outcomes: Mapping[str, FileOutcome]) -> list[str]:
    """In words, the assigned files that have no episode, and should."""
    files = [each.uri for each in unhashed(reader, plan, None)]
    errors = [error for uri in files if uri in outcomes and (error := outcomes[uri].error)]
    if len(errors) > MOST_ERRORS:
        errors[MOST_ERRORS:] = [f"{len(errors) - MOST_ERRORS:,} more recordings could not be read"]
    untouched = [uri for uri in files if uri not in outcomes]
    return errors + [
        f"{INGEST} ended before it came to {plural(len(untouched), 'recording')}, such as "
        f"{some(untouched, 3)}; see the task's log"
    ] * bool(untouched)


def _hash_of(definition: Definition) -> str:
    gates = sorted(list(vars(gate).values()) for gate in definition.chosen_gates)
    return digest([sorted(step.key for step in definition.all_steps), gates])


def _to_do_again(
    reader: Reader,
    definition: Definition,
    intake: Intake,
    share: Share,
    work: Assigned,
    is_finished: bool,
) -> list[Retraction]:
    """A cleared task redoes what it made with other code, or all of it if it had finished.

    An episode is left as it is if it would lose a result that this run will not make again.
    """
    if not share.cleared_tries:
        return []
    unrevoked = work.keys() - revoked_among(reader, work)
    made = queries.results_of_task(reader, share.plan, share.task.task_id, unrevoked)
    before = [result for result, try_number in made if try_number <= share.cleared_tries]
    is_all = is_finished and len(before) == len(made)
    own = [
        result.retraction(CLEARED)
        for result in before
        if is_all or result.code_hash != definition.step(result.step).code_hash
        if result.step_key != definition.ingest.key or result.episode_id in intake.files
    ]
    retractions, names = with_dependants(reader, own), {s.key: s.name for s in definition.all_steps}
    built_on = {
        each.episode_id
        for each in retractions
        if each.step_key in names and names[each.step_key] not in work[each.episode_id]
    }
    return [each for each in retractions if each.episode_id not in built_on]


def _failures(reader: Reader, plan: str | None, left: Assigned, intake: Intake) -> list[Failure]:
    """Steps that only waited for one that failed are not listed."""
    errors, failures = queries.errors_of(reader, plan) if left else {}, []
    for episode_id, steps in left.items():
        failed = {step: error for step in steps if (error := errors.get((episode_id, step)))}
        for step, error in (failed or {next(iter(steps)): NOT_RUN}).items():
            failures.append(Failure(episode_id, intake.episodes[episode_id].name, step, error))
    return failures
