"""All that comes before any work, for a run and for a plan alike. Nothing is written here."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hflow.catalog.catalog import Catalog
from hflow.catalog.columns import columns_by_name, columns_of
from hflow.catalog.definition import INGEST, Definition
from hflow.catalog.gates import bind
from hflow.catalog.layout import is_workspace, require_workspace
from hflow.catalog.log import Snapshot
from hflow.catalog.reader import Reader
from hflow.catalog.retraction import readers_of, with_dependants
from hflow.errors import PipelineError, UsageError
from hflow.pipeline import Pipeline, define, load_pipeline
from hflow.pipeline.defaults import DEFAULT_NAME
from hflow.pipeline.definition import Owners
from hflow.run.planner import Selection, Work, plan_work
from hflow.run.progress import OnProgress, Progress
from hflow.run.sources.catalogued import departed, recall
from hflow.run.sources.gathering import take_in
from hflow.run.sources.intake import Intake, SourceOptions
from hflow.run.sources.originals import fall_back_on_kept
from hflow.steps.step import verdict_name
from hflow.store import DiskLocation, Location, Store
from hflow.units import plural


@dataclass(frozen=True)
class Request:
    sources: Sequence[Location] | None
    """None means every catalogued episode."""
    pipeline: Pipeline | Path | None
    """None means the active one."""
    activate: bool = False
    selection: Selection = field(default_factory=Selection)
    source_options: SourceOptions = field(default_factory=SourceOptions)
    episodes: Collection[str] | None = None
    """With no sources, these catalogued episodes in place of all."""
    with_departed: bool = False
    """Also the episodes that came from the sources, and whose recordings have since left them."""


@dataclass(frozen=True)
class Preparation:
    catalog: Catalog
    reader: Reader
    """Of the catalog as it stands, under the pipeline that is to run."""
    pipeline: Pipeline
    pipeline_file: Path | None
    definition: Definition
    intake: Intake
    work: Work
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """About gates, which running the steps will settle."""


def prepare(store: Store, request: Request, on_progress: OnProgress) -> Preparation:
    if not is_workspace(store) and request.sources is None:
        require_workspace(store)
    catalog = Catalog(store)
    pipeline, file, definition = _resolve(catalog, request)
    doubts = _check_against_catalog(definition, catalog.snapshot)
    reader = catalog.reader(definition)
    intake = take_in(
        reader,
        request.sources,
        request.source_options,
        lambda *counts: on_progress(Progress("hashing", *counts)),
        request.episodes,
    )
    if request.sources and request.with_departed:
        unless_done = None if request.selection.force else definition
        recall(reader, intake, departed(reader, request.sources, intake, unless_done))
    fall_back_on_kept(reader, store, intake)
    work = plan_work(reader, definition, intake, request.selection)
    outdated = work.retractions + readers_of(reader, intake.changed_fields)
    work.retractions = with_dependants(reader, catalog.snapshot.activations, outdated)
    warnings = intake.warnings + [
        f"the code of {'a transform' if step == INGEST else step} changed but its version did "
        f"not, so old results stand on {plural(count, 'episode')}. "
        f"Raise the version, or run with --step {step} --force."
        for step, count in work.other_code.items()
    ]
    return Preparation(catalog, reader, pipeline, file, definition, intake, work, warnings, doubts)


def owners_of(definition: Definition, snapshot: Snapshot) -> Owners:
    owners = Owners()
    for column in columns_of(snapshot, definition):
        owners.claim(column.step.name, column.name)
    return owners


def _resolve(catalog: Catalog, request: Request) -> tuple[Pipeline, Path | None, Definition]:
    active, root = catalog.snapshot.pipeline, catalog.store.root
    given = request.pipeline
    if given is None and (active is None or active.is_default):
        default = Pipeline(DEFAULT_NAME)
        return default, None, replace(define(default), is_default=True)
    if given is None:
        assert active is not None
        given = _file_of(active, root)
    pipeline = load_pipeline(given) if isinstance(given, Path) else given
    file = given if isinstance(given, Path) else None
    relative = [os.path.relpath(file, root.uri)] if file and isinstance(root, DiskLocation) else []
    definition = replace(define(pipeline), files=(*relative, str(file)) if file else ())
    if active and request.pipeline is None and not definition.same_work_and_gates(active):
        raise UsageError(
            f"{file} has changed since it became the active pipeline of {root}. "
            f"To apply the change, run with -p {file}."
        )
    if active and active.name != definition.name and not request.activate:
        raise UsageError(
            f"the active pipeline of {root} is {active.name!r}, and {definition.name!r} would "
            "judge every episode in its place. If that is meant, add --activate (activate=True)."
        )
    return pipeline, file, definition


def _file_of(active: Definition, root: Location) -> Path:
    for path in active.paths_from(root.uri):
        if path.is_file():
            return path
    where = f"is no longer at {active.files[-1]}" if active.files else "was not loaded from a file"
    raise UsageError(
        f"the active pipeline of {root} is {active.name!r}, which {where}. Give it with -p."
    )


def _check_against_catalog(definition: Definition, snapshot: Snapshot) -> list[str]:
    """Raise for a gate that can never be judged, and warn of one that looks that way.

    What a step measures is certain only if it declares it. Short of that, a name that is
    neither in the catalog nor anywhere in the code of the steps is most likely a slip.
    """
    owners_of(definition, snapshot)
    columns, doubts = columns_by_name(snapshot, definition), []
    open_ended = [step for step in definition.steps if not step.measures_no_others]
    code = "".join(step.code + verdict_name(step.name) for step in open_ended).lower()
    for bound in (bind(gate, columns) for gate in definition.gates):
        unheard_of = any(name not in code for name in bound.unknown)
        all_have_run = all(step.key in snapshot.measurements for step in open_ended)
        if bound.problem and (not bound.unknown or (unheard_of and all_have_run)):
            raise PipelineError(bound.problem)
        if unheard_of:
            doubts.append(f"so far, {bound.problem}")
    return doubts
