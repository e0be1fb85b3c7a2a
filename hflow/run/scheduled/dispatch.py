"""Plan as any run does, then commit the work as batches in place of doing it."""

from dataclasses import dataclass, replace

from hflow.catalog.definition import Definition
from hflow.pipeline import Pipeline, define
from hflow.run.engine import Execution, begin, new_run
from hflow.run.plan import Plan, plan_of
from hflow.run.planner import FAILED
from hflow.run.preparation import Request, prepare
from hflow.run.scheduled.packing import Batching
from hflow.run.scheduled.task import Task
from hflow.steps.identity import digest
from hflow.store import Store

MOST_ERRORS = 5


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

    def is_outdated_by(self, pipeline: Pipeline) -> bool:
        return _hash_of(define(pipeline)) != self.pipeline


def dispatch(
    store: Store, request: Request, batching: Batching, execution: Execution, task: Task
) -> tuple[Dispatch, Plan]:
    options = replace(request.source_options, most_new=batching.max_episodes)
    prepared = prepare(store, replace(request, source_options=options), execution.on_progress)
    plan, as_of = plan_of(prepared), prepared.catalog.snapshot.commit
    work, intake = prepared.work.steps, prepared.intake
    # What failed last time goes last, or enough of it would keep all else waiting for ever.
    retried = [episode_id for episode_id, steps in work.items() if FAILED in steps.values()]
    fresh = sorted(work.keys() - set(retried))
    taken = [*fresh, *retried][: batching.max_episodes]
    batches = batching.pack({each: intake.episodes[each]["source_bytes"] for each in taken})
    assignments = [
        {"batch": number, "episode_id": episode_id, "steps": list(work[episode_id])}
        for number, batch in enumerate(batches)
        for episode_id in batch
    ]
    run = new_run(prepared.definition) | vars(task)
    began = begin(prepared, run, execution.keep_sources, {"assignments": assignments})
    dispatched = Dispatch(
        run_id=run["run_id"] if began else None,
        as_of=as_of,
        pipeline=_hash_of(prepared.definition),
        batches=len(batches),
        steps=sorted({step for steps in work.values() for step in steps}),
        backlog=len(fresh[batching.max_episodes :]) + intake.postponed,
        errors=intake.errors[:MOST_ERRORS],
    )
    return dispatched, plan


def _hash_of(definition: Definition) -> str:
    gates = sorted(list(vars(gate).values()) for gate in definition.gates)
    return digest([sorted(step.key for step in definition.steps), gates])
