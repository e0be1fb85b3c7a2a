"""One task's share of a run: some steps, on the episodes of one batch."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import INGEST, Definition
from hflow.catalog.reader import Reader
from hflow.catalog.records import Result, Row
from hflow.catalog.retraction import with_dependants
from hflow.catalog.sql import literals
from hflow.pipeline import Pipeline, define
from hflow.run.engine import Execution, execute, new_run
from hflow.run.planner import Work
from hflow.run.preparation import Preparation
from hflow.run.scheduled.outstanding import Steps, assigned, outstanding
from hflow.run.scheduled.task import Task
from hflow.run.sources.catalogued import recall
from hflow.run.sources.gathering import take_in
from hflow.run.sources.intake import Intake
from hflow.run.sources.originals import fall_back_on_kept
from hflow.store import Store

CLEARED = "its task was cleared"


@dataclass(frozen=True)
class Share:
    plan: str
    steps: Collection[str]
    task: Task
    cleared_tries: int = 0
    """How many tries the task had had when a person last cleared it."""


@dataclass(frozen=True)
class Outcome:
    intake: Intake
    processed: int = 0
    waiting: int = 0
    """Episodes on which it could not start, for want of an earlier step's result."""
    failures: list[Result] = field(default_factory=list)


def run_share(
    store: Store, pipeline: Pipeline, file: Path | None, share: Share, execution: Execution
) -> Outcome:
    """Does what has no result yet, so that another try resumes. It never activates the pipeline."""
    catalog, definition = Catalog(store), define(pipeline)
    reader = catalog.reader(definition)
    work = assigned(reader, share.plan, share.task.map_index)
    intake = _intake(reader, store, work, share)
    left = outstanding(catalog, definition, work, share.steps)
    again = _to_do_again(reader, definition, intake, share, is_finished=not left)
    known = catalog.snapshot.activations
    again = _replaceable(with_dependants(reader, [*known, definition], again), definition, work)
    if not (left or again):
        return Outcome(intake)
    run = new_run(definition) | vars(share.task) | {"planned_by": share.plan}
    is_known = any(
        (d.steps, d.transforms) == (definition.steps, definition.transforms) for d in known
    )
    rows = {"runs": [run], "retractions": again}
    catalog.commit(run["run_id"], rows=rows, introduce=None if is_known else definition)
    if again:
        left = outstanding(catalog, definition, work, share.steps)
    planned = Work({each: dict.fromkeys(steps, "assigned") for each, steps in left.items()})
    prepared = Preparation(catalog, reader, pipeline, file, definition, intake, planned)
    done = execute(prepared, run["run_id"], replace(execution, skip_quarantined=False))
    return Outcome(intake, len(done.episodes), len(left) - len(done.episodes), done.failures)


def _intake(reader: Reader, store: Store, work: Steps, share: Share) -> Intake:
    """Only ingest looks for the recordings, so other steps' workers need no access to them."""
    intake = Intake()
    recall(reader, intake, work)
    if INGEST in share.steps and (wanted := [e for e, steps in work.items() if INGEST in steps]):
        found = take_in(reader, None, episodes=wanted)
        fall_back_on_kept(reader, store, found)
        intake.files = found.files
    return intake


def _to_do_again(
    reader: Reader, definition: Definition, intake: Intake, share: Share, is_finished: bool
) -> list[Row]:
    """A cleared task redoes what it made with other code, or all of it if it had finished."""
    if not share.cleared_tries:
        return []
    code = {step.key: step.code_hash for step in definition.steps if step.name in share.steps}
    query = f"""
        SELECT episode_id, step, step_key, run_id, code_hash, try_number
        FROM stored.live_results JOIN stored.runs USING (run_id)
        WHERE step_key IN {literals(code)} AND planned_by = ? AND task_id = ? AND {intake.scope}"""
    made = reader.fetch(query, share.plan, share.task.task_id)
    before = [row for row in made if row["try_number"] <= share.cleared_tries]
    is_all = is_finished and before == made
    return [
        row | {"reason": CLEARED}
        for row in before
        if is_all or row["code_hash"] != code[row["step_key"]]
        if row["step"] != INGEST or row["episode_id"] in intake.files
    ]


def _replaceable(retractions: list[Row], definition: Definition, work: Steps) -> list[Row]:
    """An episode is left as it is if it would lose a result that this run will not make again."""
    names = {step.key: step.name for step in definition.steps}
    built_on = {
        row["episode_id"]
        for row in retractions
        if row["step_key"] in names and names[row["step_key"]] not in work[row["episode_id"]]
    }
    return [row for row in retractions if row["episode_id"] not in built_on]
