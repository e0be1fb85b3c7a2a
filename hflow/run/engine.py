"""A run: commit what planning found, then work through the stages, committing along the way."""

import socket
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from hflow.catalog.definition import INGEST, Definition
from hflow.catalog.records import Result, Row, Rows, now
from hflow.errors import UsageError
from hflow.run import planner
from hflow.run.assignment import jobs_for
from hflow.run.executor import Executor
from hflow.run.jobs import Job
from hflow.run.pool import Finished, InProcess, Pool, available_cores
from hflow.run.preparation import Preparation, Request, owners_of, prepare
from hflow.run.progress import OnProgress, Progress
from hflow.run.report import RunReport, failures_in, report_on
from hflow.run.result_writer import ResultWriter
from hflow.run.sources.originals import keep_all
from hflow.store import Store
from hflow.version import __version__

WORK_WITHOUT_INGEST = 0.02
"""Of a source's bytes, as a first guess at how long an episode will take."""


@dataclass(frozen=True)
class Execution:
    workers: int | None = None
    """None means one for each core, and zero means in this process."""
    keep_sources: bool = False
    skip_quarantined: bool = True
    on_progress: OnProgress = lambda progress: None
    on_error: Callable[[BaseException], None] = lambda error: None
    """Called with a step's exception, when there are no workers."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 0:
            raise UsageError("the number of workers cannot be negative")


def run(store: Store, request: Request, execution: Execution) -> RunReport:
    start = time.monotonic()
    prepared = prepare(store, request, execution.on_progress)
    run = new_run(prepared.definition)
    began = begin(prepared, run, execution.keep_sources)
    done = execute(prepared, run["run_id"], execution)
    failures, seconds = failures_in(done.failures, prepared.intake), time.monotonic() - start
    return report_on(
        prepared, run["run_id"] if began else None, seconds, len(done.episodes), failures
    )


def new_run(definition: Definition) -> Row:
    """A row of `runs`."""
    return {
        "run_id": f"{now():%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}",
        "started_at": now(),
        "pipeline": definition.name,
        "hflow_version": __version__,
        "host": socket.gethostname(),
    }


def begin(prepared: Preparation, run: Row, keep_sources: bool, more: Rows | None = None) -> bool:
    """Commit the new sources, the retractions and the pipeline. False if there is no change."""
    catalog, definition, intake = prepared.catalog, prepared.definition, prepared.intake
    run_id, found = run["run_id"], intake.rows | (more or {})
    rows: Rows = {table: [row | {"run_id": run_id} for row in new] for table, new in found.items()}
    rows["retractions"] = prepared.work.retractions
    if keep_sources:
        rows["originals"] = keep_all(prepared.reader, catalog.writable_store, intake, run_id)
    changed = definition != catalog.snapshot.pipeline
    if not (changed or prepared.work.steps or any(rows.values())):
        return False
    catalog.commit(run_id, rows=rows | {"runs": [run]}, activate=definition if changed else None)
    return True


def execute(prepared: Preparation, run_id: str, execution: Execution) -> ResultWriter:
    """Do the planned work by stages. The writer knows the episodes done, and the failures."""
    owners = owners_of(prepared.definition, prepared.catalog.snapshot)
    writer = ResultWriter(prepared.catalog, run_id, owners)
    with closing(_runner(prepared, execution)) as runner:
        try:
            for stage, steps in planner.stages_of(prepared.definition).items():
                jobs = jobs_for(prepared, run_id, steps, execution.skip_quarantined)
                _work_through(stage, jobs, runner, writer, execution.on_progress)
                writer.commit()
        except BaseException:
            runner.close()
            writer.commit()  # an interrupt keeps the work that is finished
            raise
    return writer


def _runner(prepared: Preparation, execution: Execution) -> Pool | InProcess:
    store = prepared.catalog.store
    executor = Executor(prepared.pipeline, store, execution.on_error)
    if execution.workers == 0:
        return InProcess(executor)
    pipeline = prepared.pipeline_file or prepared.pipeline
    return Pool(execution.workers or available_cores(), pipeline, executor, store)


def _work_through(
    stage: str,
    jobs: list[Job],
    runner: Pool | InProcess,
    writer: ResultWriter,
    on_progress: OnProgress,
) -> None:
    if not jobs:
        return
    by_id = {job.episode_id: job for job in jobs}
    done, work_done, work_total = 0, 0.0, sum(map(_weight, jobs))
    on_progress(Progress(stage, 0, len(jobs), 0, work_total))
    # The largest go first, so that no worker is left alone with one at the end.
    for event in runner.run(sorted(jobs, key=_weight, reverse=True)):
        if isinstance(event, Result):
            writer.add(event)
        elif isinstance(event, Finished):
            writer.finish(event.episode_id)
            job = by_id[event.episode_id]
            done, work_done = done + 1, work_done + _weight(job)
            on_progress(Progress(stage, done, len(jobs), work_done, work_total, job.source_uri))
        writer.commit_if_due()


def _weight(job: Job) -> float:
    size = job.source.stat.size_bytes if job.source else 0
    return 1 + size * (1 if job.steps[0] == INGEST else WORK_WITHOUT_INGEST)
