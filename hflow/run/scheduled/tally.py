"""Compare a plan with what is stored, once its tasks have ended, however they ended."""

from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import Definition
from hflow.catalog.reader import Reader
from hflow.catalog.records import now
from hflow.pipeline import Pipeline, define
from hflow.run.planner import Work
from hflow.run.preparation import Preparation
from hflow.run.report import Failure, RunReport, report_on
from hflow.run.scheduled.dispatch import Dispatch, hash_of
from hflow.run.scheduled.outstanding import Steps, assigned, outstanding
from hflow.run.sources.catalogued import recall
from hflow.run.sources.intake import Intake
from hflow.store import Store

RESULTS = "stored.results SEMI JOIN (FROM stored.runs WHERE planned_by = ?) USING (run_id)"
NOT_RUN = "its task ended before it came to this episode; see the task's log"


def tally(store: Store, pipeline: Pipeline, dispatched: Dispatch) -> RunReport:
    """A report on the batches' episodes, in which whatever is left undone is a failure."""
    catalog, definition = Catalog(store), define(pipeline)
    reader, intake = catalog.reader(definition), Intake(errors=dispatched.errors)
    work = assigned(reader, dispatched.run_id)
    recall(reader, intake, work)
    left = outstanding(catalog, definition, work)
    if left and hash_of(definition) != dispatched.pipeline:
        left = _left_under_both(left, outstanding(catalog, _planned(store, dispatched), work))
    (facts,) = reader.fetch(
        f"""SELECT (SELECT count(DISTINCT episode_id) FROM {RESULTS}) AS processed,
            (SELECT started_at FROM stored.runs WHERE run_id = ?) AS started_at""",
        *[dispatched.run_id] * 2,
    )
    seconds = (now() - (facts["started_at"] or now())).total_seconds()
    prepared = Preparation(catalog, reader, pipeline, None, definition, intake, Work())
    failures = _failures(reader, dispatched, left, intake)
    report = report_on(prepared, dispatched.run_id, seconds, facts["processed"], failures)
    report.pending_elsewhere *= not needs_another_run(store, pipeline, dispatched)
    return report


def needs_another_run(store: Store, pipeline: Pipeline, dispatched: Dispatch) -> bool:
    """For a pipeline that has changed since, or for a backlog as long as runs make headway."""
    if hash_of(define(pipeline)) != dispatched.pipeline:
        return True
    if not (dispatched.backlog and dispatched.run_id):
        return False
    query = f"SELECT 1 FROM {RESULTS} WHERE error IS NULL LIMIT 1"
    return not dispatched.batches or bool(Catalog(store).reader().fetch(query, dispatched.run_id))


def _planned(store: Store, dispatched: Dispatch) -> Definition:
    definition = Catalog(store, dispatched.commit).snapshot.pipeline
    assert definition is not None
    return definition


def _left_under_both(one: Steps, other: Steps) -> Steps:
    both = {each: [s for s in steps if s in other.get(each, ())] for each, steps in one.items()}
    return {each: steps for each, steps in both.items() if steps}


def _failures(reader: Reader, dispatched: Dispatch, left: Steps, intake: Intake) -> list[Failure]:
    """Steps that only waited for one that failed are not listed."""
    query = f'SELECT episode_id, step, error FROM {RESULTS} ORDER BY "commit"'
    rows = reader.stream(query, dispatched.run_id) if left else ()
    errors = {(row["episode_id"], row["step"]): row["error"] for row in rows}
    failures = []
    for episode_id, steps in left.items():
        failed = {step: error for step in steps if (error := errors.get((episode_id, step)))}
        for step, error in (failed or {steps[0]: NOT_RUN}).items():
            failures.append(Failure(episode_id, intake.name_of(episode_id), step, error))
    return failures
