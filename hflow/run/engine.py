"""A run: plan, commit what planning found, then work through the stages, committing on the way."""

import socket
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace

from hflow.catalog import queries
from hflow.catalog.catalog import Catalog
from hflow.catalog.corrections import NEW_SIGNALS
from hflow.catalog.definition import Definition
from hflow.catalog.reader import Reader
from hflow.catalog.records import Original, Record, Result, Run, Sighting, Task, now
from hflow.catalog.revocations import source_hashes
from hflow.errors import UsageError
from hflow.processes import available_cores
from hflow.progress import OnProgress, Progress
from hflow.run.executor import Executor
from hflow.run.jobs import Ingestion, Job, Upstream
from hflow.run.planner import RunPlan, owners_of, plan_run
from hflow.run.pool import Finished, InProcess, Pool, WorkerOptions
from hflow.run.remaining import Assigned, Left, remaining, stages_of
from hflow.run.report import RunReport, failure_of, report_on
from hflow.run.request import LoadedPipeline, Request, open_for
from hflow.run.result_writer import ResultWriter
from hflow.run.sources.intake import Intake, with_metadata_of
from hflow.run.sources.originals import keep
from hflow.run.stored_evidence import restore
from hflow.store import Store
from hflow.units import plural, some
from hflow.version import __version__
from hflow.video.pyav import require_current_pyav

WORK_WITHOUT_INGEST = 0.02
"""Of a source's bytes, as a first guess at how long an episode will take."""
REFRESH = "refresh"
"""The stage before all others, in which files are replaced. What follows depends on its outcome."""
ERROR_TEXTS = ("error", "traceback", "why_not")
MOST_REPEATS = 3
"""Of a stage, for episodes whose labels or earlier results changed while its steps ran."""


@dataclass(frozen=True)
class Execution:
    workers: int | None = None
    """None means one for each core, and zero means in this process."""
    keep_sources: bool = False
    skip_quarantined: bool = True
    on_progress: OnProgress = lambda progress: None
    on_error: Callable[[BaseException], None] = lambda error: None
    """Called with a step's exception, when there are no workers."""
    on_warning: Callable[[str], None] = lambda warning: None
    """Called before anything is written, if the run would cost some episodes their files."""
    worker_options: WorkerOptions = field(default_factory=WorkerOptions)
    without_secrets: Callable[[str], str] | None = None
    """Applied to what is stored of a step's errors."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 0:
            raise UsageError("the number of workers cannot be negative")


def run(store: Store, request: Request, execution: Execution) -> RunReport:
    require_current_pyav("Running a pipeline")
    start = time.monotonic()
    catalog, loaded = open_for(store, request)
    plan = plan_run(catalog, loaded.definition, request, execution.on_progress)
    if execution.keep_sources:
        _, unkept = originals_to_keep(catalog.reader(plan.definition), plan.intake)
        plan = replace(plan, warnings=[*plan.warnings, *unkept])
    for warning in plan.losses:
        execution.on_warning(warning)
    intake, assigned, run = plan.intake, plan.needs.assigned, new_run(plan.definition)
    run_id = run.run_id if begin(catalog, plan, run, execution.keep_sources) else None
    done = execute(catalog, loaded, run.run_id, intake, assigned, execution)
    failures = [failure_of(result, intake) for result in done.failures]
    report = RunReport(run_id, 0, 0, len(done.episodes), failures=failures)
    report.seconds, report.warnings = time.monotonic() - start, [*plan.losses, *plan.warnings]
    return report_on(catalog, plan.definition, report, intake, assigned, execution.on_progress)


def new_run(definition: Definition, task: Task | None = None, planned_by: str | None = None) -> Run:
    run_id = f"{now():%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"
    return Run(run_id, now(), definition.name, __version__, socket.gethostname(), task, planned_by)


def begin(
    catalog: Catalog, plan: RunPlan, run: Run, keep_sources: bool, more: Sequence[Record] = ()
) -> bool:
    """Commit the plan's records and its pipeline. False if there is no change."""
    records, definition, active = [*plan.records, *more], plan.definition, catalog.snapshot.pipeline
    if keep_sources:
        records += kept_originals(catalog, plan)
    changed = not (active and active == definition and active.added == definition.added)
    if not (changed or plan.needs.assigned or records):
        return False
    catalog.commit(run.run_id, [*records, run], activate=definition if changed else None)
    return True


def kept_originals(catalog: Catalog, plan: RunPlan) -> list[Original]:
    """Copy them into the workspace, and give the records to commit."""
    return [
        original
        for each in originals_to_keep(catalog.reader(plan.definition), plan.intake)[0]
        for original in keep(each, plan.intake.files[each][0], catalog.writable_store)
    ]


def originals_to_keep(reader: Reader, intake: Intake) -> tuple[list[str], list[str]]:
    """The episodes whose originals are still to be kept, and a warning of those that cannot be."""
    kept = {each.episode_id for each in queries.originals(reader, intake.scope)}
    sighted = (each for each in intake.records if isinstance(each, Sighting))
    barred = source_hashes(reader, intake.revoked, sighted)
    origins = {each: own[0].origin for each, own in intake.files.items() if each not in kept}
    shared = {each for each, own in origins.items() if own and barred & {*own.hashes.values()}}
    warnings = [
        f"the originals of {plural(len(shared), 'episode')} are not kept, since their files also "
        f"hold a revoked episode: {some(sorted(intake.episodes[each].name for each in shared), 3)}"
    ]
    return sorted(origins.keys() - shared), warnings * bool(shared)


def execute(
    catalog: Catalog,
    loaded: LoadedPipeline,
    run_id: str,
    intake: Intake,
    assigned: Assigned,
    execution: Execution,
    only: Collection[str] | None = None,
    workers: Pool | InProcess | None = None,
) -> ResultWriter:
    """Do what is left of the assigned steps, or of `only` some of them, by stages.

    The writer knows the episodes done, and the failures. `workers` that are given stay alive.
    """
    definition, ingest = loaded.definition, loaded.definition.ingest.name
    writer = ResultWriter(catalog, run_id, owners_of(definition, catalog.snapshot))
    refreshes = (
        {REFRESH: [ingest]} if catalog.reader(definition).has_rows_in("replacements") else {}
    )

    def do(stage: str, names: Collection[str], work: Assigned) -> None:
        reader, own = catalog.reader(definition), set(names).intersection(only or names)
        left = remaining(reader, work, own, skip_quarantined=execution.skip_quarantined)
        for steps in left.values():  # ingest is a refresh only if it replaces a result
            if ingest in steps and bool(steps[ingest]) != (stage == REFRESH):
                del steps[ingest]
        known = with_metadata_of(reader, intake, catalog.contested.intersection(left))
        jobs = _jobs(reader, run_id, known, left)
        _work_through(stage, jobs, intake, runner, writer, execution)
        writer.commit()

    runner = workers or runner_for(catalog.store, loaded, execution)
    with nullcontext() if workers else closing(runner):
        try:
            for stage, names in (refreshes | stages_of(definition)).items():
                do(stage, names, assigned)
                for _ in range(MOST_REPEATS):
                    if again := {each: assigned[each] for each in writer.overtaken}:
                        writer.overtaken.clear()
                        do(stage, names, again)
        except BaseException:
            runner.close()
            writer.commit()  # an interrupt keeps the work that is finished
            raise
    return writer


def _jobs(reader: Reader, run_id: str, intake: Intake, left: Left) -> list[Job]:
    """With what the catalog holds by the time that their stage starts."""
    assert reader.pipeline is not None
    ingest = reader.pipeline.ingest
    ingestions = _ingestions(reader, intake, left)
    ingested = [each for each, steps in left.items() if steps and each not in ingestions]
    canonicals = queries.canonical_files(reader, ingested) if ingested else {}
    upstream: dict[str, dict[str, Upstream]] = defaultdict(dict)
    names = {name for steps in left.values() for name in steps}
    used = {reader.pipeline.step(u).key for name in names for u in reader.pipeline.step(name).uses}
    for tables in queries.evidence(reader, ingested, used).values() if used and ingested else ():
        (result,) = tables["results"]
        evidence = restore(result, tables, reader.store)
        upstream[result["episode_id"]][result["step"]] = Upstream(result["run_id"], evidence)
    return [
        Job(
            run_id,
            episode_id,
            intake.episodes[episode_id].name,
            *intake.metadata_of(episode_id),
            ingestions.get(episode_id),
            tuple(name for name in steps if name != ingest.name),
            canonicals.get(episode_id),
            upstream[episode_id],
            {name: "; ".join(sorted(set(whys))) for name, whys in steps.items() if whys},
        )
        for episode_id, steps in left.items()
        if episode_id in ingestions or episode_id in canonicals
    ]


def _ingestions(reader: Reader, intake: Intake, left: Left) -> dict[str, Ingestion]:
    assert reader.pipeline is not None
    ingest = reader.pipeline.ingest
    whys = {each: set(steps[ingest.name]) for each, steps in left.items() if ingest.name in steps}
    signals_alone = [
        each
        for each, own in whys.items()
        if NEW_SIGNALS in own and (len(own) == 1 or each not in intake.files)
    ]
    stored = queries.evidence(reader, signals_alone, [ingest.key]) if signals_alone else {}
    return {
        each: Ingestion(
            next(iter(intake.files.get(each, ())), None),
            intake.episodes[each].source_sha256,
            stored.get((each, ingest.key)),
        )
        for each in whys
    }


def runner_for(store: Store, loaded: LoadedPipeline, execution: Execution) -> Pool | InProcess:
    executor = Executor(loaded.pipeline, store, execution.on_error)
    if execution.workers == 0:
        return InProcess(executor)
    size = execution.workers or available_cores()
    return Pool(size, loaded.file or loaded.pipeline, executor, store, execution.worker_options)


def _work_through(
    stage: str,
    jobs: list[Job],
    intake: Intake,
    runner: Pool | InProcess,
    writer: ResultWriter,
    execution: Execution,
) -> None:
    if not jobs:
        return
    on_progress, hide = execution.on_progress, execution.without_secrets
    weights = {job.episode_id: _weight(job, intake) for job in jobs}
    done, work_done, work_total = 0, 0.0, sum(weights.values())
    on_progress(Progress(stage, 0, len(jobs), 0, work_total))
    # The largest go first, so that no worker is left alone with one at the end.
    for event in runner.run(sorted(jobs, key=lambda job: -weights[job.episode_id])):
        if isinstance(event, Result):
            writer.add(_without_secrets(event, hide) if hide else event)
        elif isinstance(event, Finished):
            writer.finish(event.episode_id)
            done, work_done = done + 1, work_done + weights[event.episode_id]
            name = intake.episodes[event.episode_id].name
            on_progress(Progress(stage, done, len(jobs), work_done, work_total, name))
        writer.commit_if_due()


def _without_secrets(result: Result, hide: Callable[[str], str]) -> Result:
    """What a step has measured stays as it is, since a weak password may be an ordinary word."""
    for row in (vars(result), *result.evidence.get("measurements", ())):
        row.update({name: hide(row[name]) for name in ERROR_TEXTS if row.get(name)})
    return result


def _weight(job: Job, intake: Intake) -> float:
    size = intake.episodes[job.episode_id].source_bytes
    return 1 + size * (1 if job.ingestion else WORK_WITHOUT_INGEST)
