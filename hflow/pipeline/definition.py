"""A pipeline as data, with a key for each step. A mistake that spans steps is found here."""

from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from hflow.catalog.definition import (
    INGEST,
    RESERVED_COLUMNS,
    STANDARD_FIELDS,
    Definition,
    StepDefinition,
)
from hflow.errors import PipelineError, choices
from hflow.pipeline.defaults import INGEST_MEASURES
from hflow.pipeline.pipeline import Pipeline
from hflow.steps.identity import code_hash, digest, source_of
from hflow.steps.step import Step, verdict_name
from hflow.video import signals
from hflow.video.settings import spelled_out

INGEST_VERSION = 1
"""Raised whenever ingest would read or write some recording differently."""


class Owners:
    """Which step writes each measurement. No two may write the same one."""

    def __init__(self) -> None:
        self._owners: dict[str, tuple[str, str]] = {}

    def claim(self, step: str, name: str) -> None:
        if step != INGEST and name.lower() in (*RESERVED_COLUMNS, *STANDARD_FIELDS):
            raise PipelineError(
                f"step {step} writes {name!r}, a column that every episode has already. "
                f"Choose another name, such as '{step}_{name}'."
            )
        owner, spelling = self._owners.setdefault(name.lower(), (step, name))
        if owner != step:
            raise PipelineError(
                f"steps {owner} and {step} both write {name!r}. "
                "Rename one of the measurements, or add one of the steps with a prefix."
            )
        if spelling != name:
            raise PipelineError(f"step {step} writes both {spelling!r} and {name!r}; keep one")


def define(pipeline: Pipeline) -> Definition:
    transforms = tuple(_define(s, []) for s in pipeline.steps.values() if s.kind == "transform")
    ingest = _define_ingest(pipeline, transforms)
    defined: dict[str, StepDefinition] = {}
    for step in _in_order({n: s for n, s in pipeline.steps.items() if s.kind != "transform"}):
        defined[step.name] = _define(step, [ingest.key, *(defined[n].key for n in step.uses)])
    steps, owners = (ingest, *defined.values()), Owners()
    for each in steps:
        for name in each.measures:
            owners.claim(each.name, name)
    return Definition(pipeline.name, transforms, steps, tuple(pipeline._gates.values()))


def _define(step: Step, builds_on: list[str]) -> StepDefinition:
    parameters, version = step._key_parameters(), str(step.version)
    verdict = (verdict_name(step.name),)
    functions = [] if step._is_built_in else [step.function, *step.setup.values()]
    sources = [source_of(function) for function in functions]
    return StepDefinition(
        name=step.name,
        kind=step.kind,
        version=version,
        key=digest([step.name, version, parameters, builds_on, *filter(None, [step.model])]),
        parameters=parameters,
        uses=tuple(step.uses),
        measures=(*(step.prefix + n for n in step.measures), *(verdict if step.critical else ())),
        measures_no_others=bool(step.measures),
        lower_is_worse=tuple(step.prefix + name for name in step.lower_is_worse),
        on_quarantined=step.on_quarantined,
        code_hash=digest([code_hash(source) for source in sources]) if sources else "",
        code="\n".join(sources),
        model=step.model,
    )


def _define_ingest(pipeline: Pipeline, transforms: tuple[StepDefinition, ...]) -> StepDefinition:
    """Its parameters are all that decides a canonical file's bytes, besides the source."""
    parameters = {
        "transforms": [
            {"name": step.name, "version": step.version, "parameters": step.parameters}
            for step in transforms
        ],
        "encoding": spelled_out(pipeline.encoding),
    }
    version = f"{INGEST_VERSION}.{signals.VERSION}"
    ingest = StepDefinition(INGEST, INGEST, version, digest([INGEST, version, parameters]))
    return replace(
        ingest,
        parameters=parameters,
        measures=INGEST_MEASURES,
        measures_no_others=True,
        code_hash=digest([step.code_hash for step in transforms]) if transforms else "",
        code="\n".join(step.code for step in transforms if step.code),
    )


def _in_order(steps: dict[str, Step]) -> list[Step]:
    """As registered, except that a step waits for those it uses."""
    for step in steps.values():
        for name in step.uses:
            if name not in steps:
                raise PipelineError(
                    f"step {step.name} uses {name!r}, which is no check, label or enrichment of "
                    f"this pipeline. {choices(name, steps)}"
                )
    try:
        TopologicalSorter({name: step.uses for name, step in steps.items()}).prepare()
    except CycleError as error:
        cycle = " uses ".join(reversed(error.args[1]))
        raise PipelineError(
            f"steps wait for each other: {cycle}. Remove one of the uses."
        ) from None
    ordered: dict[str, Step] = {}

    def place(name: str) -> None:
        if name not in ordered:
            for earlier in steps[name].uses:
                place(earlier)
            ordered[name] = steps[name]

    for name in steps:
        place(name)
    return list(ordered.values())
