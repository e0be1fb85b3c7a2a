"""What the tasks of a pipeline's DAG do: each calls the engine, and writes to its log."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from hflow.airflow.assets import asset_of
from hflow.airflow.backfill import Backfill
from hflow.airflow.connections import Connections
from hflow.airflow.counts import counts_of, send_metrics, shortfall
from hflow.airflow.graph import Node
from hflow.airflow.listing import narrowed, part_of
from hflow.airflow.step_secrets import serving_secrets, without_secrets
from hflow.airflow.task_ids import PLAN
from hflow.airflow.task_log import MOST_LISTED, failure_message, log, logged
from hflow.catalog.definition import INGEST
from hflow.catalog.deliveries import last_change
from hflow.catalog.log import Log
from hflow.catalog.records import Task
from hflow.errors import HflowError
from hflow.pipeline import Pipeline
from hflow.progress import Progress
from hflow.run.engine import Execution
from hflow.run.narrowing import DatedFolders
from hflow.run.pool import WorkerOptions
from hflow.run.report import failure_of
from hflow.run.request import Request
from hflow.run.scheduled import (
    Batching,
    Dispatch,
    Share,
    dispatch,
    needs_another_run,
    run_share,
    tally,
)
from hflow.store import Location, Store
from hflow.units import plural, some

DISPATCH = "dispatch"
"""The key in XCom of the reference to the run's plan."""
FOLLOWS_CHANGE = "follows_change"
"""A key in the conf of a run that a change to the pipeline called for."""
NOT_NEEDED = "No episode needs it."


@dataclass(frozen=True)
class Tasks:
    workspace: Location
    pipeline: Pipeline
    request: Request
    batching: Batching
    execution: Execution
    folder: Path
    """The one that relative paths start from."""
    connections: Connections
    min_yield: float
    dated_folders: DatedFolders | None

    def plan(self) -> list[int]:
        """Returns the batches' numbers."""
        context, store = get_current_context(), Store(self.workspace)
        with self._connected(with_sources=True):
            backfill, sources = Backfill.of(context["params"]), self.request.sources or ()
            request = backfill.applied_to(self.request, store, self.folder)
            part = {} if backfill.sources or backfill.sql else part_of(context, self.dated_folders)
            if few := narrowed(part, sources, self.workspace, self.dated_folders):
                request = few.applied_to(request)
                log.info(
                    "Only a part of the sources is listed: %s. A run that you trigger lists all.",
                    some(few.places, 3) or "none",
                )
            dispatched, plan = dispatch(store, request, self.batching, self.execution, _task())
        dispatched = replace(
            dispatched,
            errors=list(map(without_secrets, dispatched.errors)),
            follows_change=FOLLOWS_CHANGE in context["params"],
        )
        if plan.steps or plan.gate_changes or plan.outdated or not dispatched.files:
            log.info("%s", replace(plan, warnings=[], deferred={}))
        for path, why in list(plan.deferred.items())[:MOST_LISTED]:
            log.warning("Left for the next run, as still being written: %s: %s", path, why)
        for warning in [*(few.warnings if few else ()), *plan.warnings]:
            log.warning("Warning: %s", warning)
        log.info(
            "Batches: %d, with %s to hash. Episodes left for another run: %d.",
            dispatched.batches,
            plural(dispatched.files, "new recording"),
            dispatched.backlog,
        )
        context["ti"].xcom_push(DISPATCH, dispatched.as_json())
        return list(range(dispatched.batches))

    def run(self, node: Node) -> None:
        context, dispatched = get_current_context(), _dispatched()
        is_planned = dispatched and set(node.steps) & set(dispatched.steps)
        if not (dispatched and dispatched.run_id and (is_planned or dispatched.files)):
            raise AirflowSkipException(NOT_NEEDED)
        # Clearing a task gives it all its retries again, on top of the tries that it has had.
        cleared_tries = max(0, context["ti"].max_tries - (context["task"].retries or 0))
        request = Backfill.of(context["params"]).with_steps(self.request)
        share = Share(dispatched.run_id, node.steps, _task(), cleared_tries, request)
        file = self.request.pipeline if isinstance(self.request.pipeline, Path) else None
        signal.signal(signal.SIGTERM, _interrupt)
        with self._connected(with_sources=node.name == INGEST), serving_secrets() as environment:
            execution = replace(
                self.execution,
                on_progress=_log_progress,
                worker_options=WorkerOptions(environment, prints_to_stdout=True),
                without_secrets=without_secrets,
            )
            outcome = run_share(Store(self.workspace), self.pipeline, file, share, execution)
        if not (is_planned or outcome.is_assigned):
            raise AirflowSkipException(NOT_NEEDED)
        log.info("Processed %s.", plural(outcome.processed, "episode"))
        if outcome.waiting:
            log.warning("Waiting for an earlier step: %s.", plural(outcome.waiting, "episode"))
        for number, failed in enumerate(outcome.failures):
            detail = number < MOST_LISTED and failed.traceback
            name = f"{outcome.intake.episodes[failed.episode_id].name} ({failed.episode_id[:12]})"
            log.error("Step %s failed on %s: %s", failed.step, name, detail or failed.error)
        failures = [failure_of(result, outcome.intake) for result in outcome.failures]
        if message := failure_message(failures, outcome.errors):
            raise HflowError(f"{message}\nOther results are kept.")

    def report(self) -> None:
        """It alone decides whether the run is green, since the tasks beside it do not fail it."""
        if not (dispatched := _dispatched()):
            raise AirflowFailException(f"There is no plan. See the log of the task `{PLAN}`.")
        with self._connected():
            report = tally(Store(self.workspace), self.pipeline, dispatched)
        log.log(logging.INFO if report.succeeded else logging.ERROR, "%s", report)
        send_metrics(report, get_current_context()["ti"].dag_id)
        if too_few := shortfall(report, self.min_yield):
            log.error("%s", too_few)
        if errors := failure_message(report.failures, [*filter(None, [too_few]), *report.errors]):
            raise AirflowFailException(errors)

    def announce(self) -> None:
        """Covers changes from elsewhere too, such as people's labels."""
        context, asset = get_current_context(), asset_of(self.workspace)
        latest = context["inlet_events"][asset].ascending(False).limit(1)
        with self._connected():
            if self._unfinished():  # or half of a corpus might be pinned as a manifest
                raise AirflowSkipException("The run that continues this one will announce it.")
            commit, entry = last_change(Log(store := Store(self.workspace)))
            # A workspace that was made anew can come to the same number.
            state: dict[str, Any] = {"commit": commit, "time": entry and entry.time}
            if not entry or any(state.items() <= (e.extra or {}).items() for e in latest):
                raise AirflowSkipException("The catalog has not changed.")
            if dispatched := _dispatched():
                state |= counts_of(tally(store, self.pipeline, dispatched))
        context["outlet_events"][asset].extra = state

    def continuation(self) -> dict[str, Any]:
        """The parameters of the run that is to follow at once."""
        with self._connected():
            if not (dispatched := self._unfinished()):
                raise AirflowSkipException("There is no backlog to go on with.")
        context = get_current_context()
        conf = Backfill.of(context["params"]).continued(dispatched)
        conf |= part_of(context, self.dated_folders)
        return conf | ({FOLLOWS_CHANGE: True} if dispatched.is_outdated_by(self.pipeline) else {})

    @contextmanager
    def _connected(self, *, with_sources: bool = False) -> Iterator[None]:
        with logged(), self.connections.opened(with_sources=with_sources):
            yield

    def _unfinished(self) -> Dispatch | None:
        """The run's plan, if another run is to follow it."""
        dispatched, store = _dispatched(), Store(self.workspace)
        goes_on = dispatched and needs_another_run(store, self.pipeline, dispatched)
        return dispatched if goes_on else None


def _interrupt(number: int, frame: object) -> None:
    """Stop and commit. Airflow's own handler would let the task go on until it is killed.

    The signal may come again from the task's supervisor, and must not cut the commit short.
    """
    signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _dispatched() -> Dispatch | None:
    stored = get_current_context()["ti"].xcom_pull(PLAN, key=DISPATCH, map_indexes=-1)
    return Dispatch(**stored) if stored else None


def _task() -> Task:
    ti: Any = get_current_context()["ti"]
    map_index = ti.map_index if ti.map_index >= 0 else None
    return Task(ti.dag_id, ti.run_id, ti.task_id, map_index, ti.try_number, ti.log_url)


def _log_progress(progress: Progress) -> None:
    if progress.latest:
        log.info("%d of %d: %s", progress.done, progress.total, progress.latest)
