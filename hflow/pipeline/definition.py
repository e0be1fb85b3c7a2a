"""A pipeline as data, with a key for each step. A mistake that spans steps is found here."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from hflow import checks
from hflow.catalog import corrections
from hflow.catalog.definition import (
    INGEST,
    RESERVED_COLUMNS,
    STANDARD_FIELDS,
    Additions,
    Definition,
    StepDefinition,
)
from hflow.errors import PipelineError, choices
from hflow.pipeline import first_release
from hflow.pipeline.defaults import INGEST_MEASURES
from hflow.pipeline.pipeline import Pipeline
from hflow.steps.identity import code_hash, digest, source_of
from hflow.steps.references import references_of
from hflow.steps.step import Step, verdict_name
from hflow.video import signals
from hflow.video.settings import CHUNKS, PRESETS, Encoding, spelled_out


class Owners:
    """Which step writes each measurement and series. No two may write the same one."""

    def __init__(self, definition: Definition) -> None:
        self._owners: dict[str, tuple[str, str]] = {}
        self._giving_way = definition.added.measurements
        for step in definition.all_steps:
            for name in step.measures:
                self.claim(step.name, name)

    def claim(self, step: str, name: str) -> None:
        if f"{step}.{name}" in self._giving_way:
            return
        if step != INGEST and name.lower() in (*RESERVED_COLUMNS, *STANDARD_FIELDS):
            raise PipelineError(
                f"step {step} writes {name!r}, a column that every episode has already. "
                f"Choose another name, such as '{step}_{name}'."
            )
        owner, spelling = self._owners.setdefault(name.lower(), (step, name))
        if owner != step:
            raise PipelineError(
                f"steps {owner} and {step} both write {name!r}. "
                "Rename one of them, or add one of the steps with a prefix."
            )
        if spelling != name:
            raise PipelineError(f"step {step} writes both {spelling!r} and {name!r}; keep one")


def define(pipeline: Pipeline) -> Definition:
    """Its neighbours come into use, since whoever defines a pipeline is about to run it."""
    if pipeline._neighbours:
        pipeline._neighbours.use()
    transforms = tuple(_define(s, []) for s in pipeline.steps.values() if s.kind == "transform")
    ingest = _define_ingest(pipeline, transforms)
    defined: dict[str, StepDefinition] = {}
    for step in _in_order({n: s for n, s in pipeline.steps.items() if s.kind != "transform"}):
        defined[step.name] = _define(step, [ingest.key, *(defined[n].key for n in step.uses)])
    steps, gates = tuple(defined.values()), tuple(pipeline._gates.values())
    roles = {role: list(topics) for role, topics in pipeline._roles.items()}
    definition = Definition(
        pipeline.name,
        transforms,
        ingest,
        steps,
        gates,
        added=_added(pipeline),
        roles=roles,
        meanings=dict(pipeline._meanings),
        first_encoding=_as_first_spelled(pipeline.encoding),
    )
    Owners(definition)
    return definition


def _define(step: Step, builds_on: list[str]) -> StepDefinition:
    verdict = (verdict_name(step.name),)
    functions = [] if step._is_built_in else [step.function, *step.setup.values()]
    sources = [source_of(function) for function in functions]
    if_given = filter(None, [step.model, sorted(set(step.fields))])
    return StepDefinition(
        name=step.name,
        kind=step.kind,
        version=str(step.version),
        key=digest([step.name, *_choices(step), builds_on, *if_given]),
        parameters=step._key_parameters(),
        uses=tuple(step.uses),
        measures=(*(step.prefix + n for n in step.measures), *(verdict if step.critical else ())),
        measures_no_others=bool(step.measures),
        lower_is_worse=tuple(step.prefix + name for name in step.lower_is_worse),
        on_quarantined=step.on_quarantined,
        code_hash=digest([code_hash(source) for source in sources]) if sources else "",
        code="\n".join(sources),
        model=step.model,
        references=references_of(functions),
    )


def _define_ingest(pipeline: Pipeline, transforms: tuple[StepDefinition, ...]) -> StepDefinition:
    """Its parameters decide a file's bytes, with the source, the release and declared fields."""
    listed = [_as_listed(pipeline.steps[each.name]) for each in transforms]
    keyed = {"transforms": listed, "encoding": _as_first_spelled(pipeline.encoding)}
    return StepDefinition(
        name=INGEST,
        kind=INGEST,
        version=f"{corrections.INGEST_VERSION}.{signals.VERSION}",
        key=digest([INGEST, first_release.INGEST.version, keyed]),
        parameters={"transforms": listed, "encoding": spelled_out(pipeline.encoding)},
        measures=INGEST_MEASURES,
        measures_no_others=True,
        code_hash=digest([step.code_hash for step in transforms]) if transforms else "",
        code="\n".join(step.code for step in transforms if step.code),
        references={name: own for step in transforms for name, own in step.references.items()},
    )


def _as_first_spelled(encoding: Encoding) -> dict[str, str]:
    settings = spelled_out(encoding, {**PRESETS, **first_release.PRESETS})
    return {name: value for name, value in settings.items() if name != CHUNKS}


def _as_listed(transform: Step) -> dict[str, object]:
    """This goes into every canonical file, so it has the names of fields and never their values."""
    version, parameters = _choices(transform)
    fields = {"fields": sorted(set(transform.fields))} if transform.fields else {}
    return {"name": transform.name, "version": version, "parameters": parameters, **fields}


def _choices(step: Step) -> tuple[str, dict[str, object]]:
    """Its version and parameters, less what a release has changed in a built-in step."""
    version, parameters = str(step.version), step._key_parameters()
    if (shipped := _as_shipped(step)) is None:
        return version, parameters
    first = first_release.STEPS.get(shipped.name, first_release.BuiltIn())
    defaults = shipped._key_parameters()
    added = {n for n in defaults if n not in first.parameters.split()}
    chosen = {n: value for n, value in parameters.items() if n not in added or value != defaults[n]}
    return first.version if step.version == shipped.version else version, chosen


def _as_shipped(step: Step) -> Step | None:
    """By name, since a worker that is sent the pipeline has a copy of each function."""
    ready = (*checks.DEFAULT_CHECKS, *(getattr(checks, name) for name in checks.__all__))
    name = getattr(step.function, "__qualname__", None) if step._is_built_in else None
    return next((each for each in ready if each.function.__qualname__ == name), None)


def _added(pipeline: Pipeline) -> Additions:
    steps, gates = pipeline._default_steps, {n: pipeline.gates[n] for n in pipeline._default_gates}
    return Additions(
        tuple(sorted(steps - first_release.DEFAULT_CHECKS.keys())),
        tuple(sorted(name for name, _ in gates.items() - first_release.GATES.items())),
        tuple(_added_measurements(pipeline)),
    )


def _added_measurements(pipeline: Pipeline) -> Iterator[str]:
    first = first_release.INGEST
    yield from (f"{INGEST}.{n}" for n in INGEST_MEASURES if n not in first.measures.split())
    for step in pipeline.steps.values():
        if shipped := _as_shipped(step):
            first = first_release.STEPS.get(shipped.name, first_release.BuiltIn())
            later = (name for name in shipped.measures if name not in first.measures.split())
            yield from (f"{step.name}.{step.prefix}{name}" for name in later)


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
