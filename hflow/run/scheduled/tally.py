"""Compare a plan with what is stored, once its tasks have ended, however they ended."""

from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import Definition
from hflow.catalog.reader import Reader
from hflow.catalog.records import now
from hflow.catalog.sql import literals
from hflow.pipeline import Pipeline, define
from hflow.run.planner import Work
from hflow.run.preparation import Preparation
from hflow.run.report import BY_RUN, Failure, RunReport, report_on
from hflow.run.scheduled.dispatch import Dispatch
from hflow.run.scheduled.outstanding import Steps, assigned, outstanding
from hflow.run.sources.catalogued import recall
from hflow.run.sources.intake import Intake
from hflow.store import Store
from hflow.units import plural

NOT_RUN = "its task ended before it came to this episode; see the task's log"
UNSTEADY = (
    "the pipeline has changed during two runs in a row, so no other is started. Unless it was "
    "edited twice, some parameter or version differs each time that it is loaded, or by worker."
)


def tally(store: Store, pipeline: Pipeline, dispatched: Dispatch) -> RunReport:
    """A report on the batches' episodes, in which whatever is left undone is a failure."""
    catalog, definition, plan = Catalog(store), define(pipeline), dispatched.run_id
    reader, intake = catalog.reader(definition), Intake(errors=dispatched.errors)
    work = assigned(reader, plan)
    recall(reader, intake, work)
    failures = _failures(reader, definition, plan, outstanding(catalog, definition, work), intake)
    if is_outdated := dispatched.is_outdated_by(pipeline):  # what is new is for another run
        failures = [failure for failure in failures if failure.error != NOT_RUN]
    prepared = Preparation(catalog, reader, pipeline, None, definition, intake, Work())
    report = report_on(prepared, plan, *_effort(reader, plan), failures)
    if needs_another_run(store, pipeline, dispatched):
        report.errors = list(dispatched.errors)  # it is too early to doubt a gate
    elif is_outdated:
        report.errors = [*dispatched.errors, UNSTEADY]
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
    query = f"SELECT 1 FROM stored.results WHERE {BY_RUN} AND error IS NULL LIMIT 1"
    return not dispatched.batches or bool(Catalog(store).reader().fetch(query, dispatched.run_id))


def _effort(reader: Reader, plan: str | None) -> tuple[float, int]:
    """The seconds since planning, and the episodes on which some step ran."""
    query = f"""
        SELECT (SELECT started_at FROM stored.runs WHERE run_id = ?) AS start,
            count(DISTINCT episode_id) AS episodes FROM stored.results WHERE {BY_RUN}"""
    (found,) = reader.fetch(query, plan, plan)
    return (now() - (found["start"] or now())).total_seconds(), found["episodes"]


def _failures(
    reader: Reader, definition: Definition, plan: str | None, left: Steps, intake: Intake
) -> list[Failure]:
    """Steps that only waited for one that failed are not listed."""
    query = f"""
        SELECT episode_id, step, error FROM stored.results
        WHERE {BY_RUN} AND step_key IN {literals(step.key for step in definition.steps)}
        ORDER BY "commit" """
    rows = reader.stream(query, plan) if left else ()
    errors = {(row["episode_id"], row["step"]): row["error"] for row in rows}
    failures = []
    for episode_id, steps in left.items():
        failed = {step: error for step in steps if (error := errors.get((episode_id, step)))}
        for step, error in (failed or {steps[0]: NOT_RUN}).items():
            failures.append(Failure(episode_id, intake.name_of(episode_id), step, error))
    return failures
