"""The tasks that one batch goes through, and which waits for which."""

from dataclasses import dataclass
from typing import Any

from hflow.catalog.definition import INGEST
from hflow.errors import PipelineError
from hflow.pipeline import Pipeline, define
from hflow.run.remaining import stages_of
from hflow.steps import Step

PLACEMENTS = ("queue", "pool", "executor_config")


@dataclass(frozen=True)
class Node:
    name: str
    title: str
    steps: list[str]
    after: set[str]
    placement: dict[str, Any]
    """Its queue, pool and executor_config, if its steps name any."""


def nodes_of(pipeline: Pipeline) -> list[Node]:
    """A task for each step, in order. The cheap built-in checks share that of ingest."""
    steps, definition = pipeline.steps, define(pipeline)
    transforms = [steps[step.name] for step in definition.transforms]
    title = f"{INGEST} ({', '.join(step.name for step in transforms)})" if transforms else INGEST
    ingest = Node(INGEST, title, [INGEST], set(), _placement(transforms))
    nodes, last_stage = [ingest], {INGEST}
    for stage in stages_of(definition).values():
        own: list[Node] = []
        for step in (steps[name] for name in stage if name in steps):
            if _is_cheap(step) and set(step.uses) <= set(ingest.steps):
                ingest.steps.append(step.name)
            else:
                after = {node.name for node in own if node.name in step.uses} or last_stage
                own.append(Node(step.name, step.name, [step.name], after, _placement([step])))
        awaited = {name for node in own for name in node.after}
        nodes, last_stage = nodes + own, {node.name for node in own} - awaited or last_stage
    return nodes


def _is_cheap(step: Step) -> bool:
    return step._is_built_in and step.kind == "check" and not (step.setup or _placement([step]))


def _placement(steps: list[Step]) -> dict[str, Any]:
    placement = {}
    for option in PLACEMENTS:
        given = {step.name: value for step in steps if (value := getattr(step, option))}
        first = next(iter(given.values()), None)
        if any(value != first for value in given.values()):
            names = {own if isinstance(own, str) else f"that of {s}" for s, own in given.items()}
            raise PipelineError(
                f"transforms run together in ingest, so they cannot have different {option}s "
                f"({', '.join(sorted(names))}). Name one."
            )
        if first:
            placement[option] = first
    return placement
