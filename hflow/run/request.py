"""What a run is asked to do, and the pipeline that this comes down to."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import Definition
from hflow.catalog.layout import is_workspace, require_workspace
from hflow.errors import UsageError
from hflow.pipeline import Pipeline, define, load_pipeline
from hflow.pipeline.defaults import DEFAULT_NAME
from hflow.run.sources.intake import SourceOptions
from hflow.store import DiskLocation, Location, Store


@dataclass(frozen=True)
class Request:
    sources: Sequence[Location] | None
    """None means every catalogued episode."""
    pipeline: Pipeline | Path | None
    """None means the active one."""
    activate: bool = False
    steps: Collection[str] = ()
    """Only these, with what they need and what uses them. Empty means all."""
    force: bool = False
    refresh: bool = False
    """Also redo what an earlier release made, where this one would make it differently."""
    source_options: SourceOptions = field(default_factory=SourceOptions)
    episodes: Collection[str] | None = None
    """With no sources, these catalogued episodes in place of all."""
    with_departed: bool = False
    """Also the episodes that came from the sources, and whose recordings have since left them."""
    listed: Sequence[Location] | None = None
    """The only files and folders of the sources to look at. None means all."""


@dataclass(frozen=True)
class LoadedPipeline:
    pipeline: Pipeline
    file: Path | None
    definition: Definition


def open_for(store: Store, request: Request) -> tuple[Catalog, LoadedPipeline]:
    """Raises if the request would replace the active pipeline without saying so."""
    if not is_workspace(store) and request.sources is None:
        require_workspace(store)
    catalog, root = Catalog(store), store.root
    active, given = catalog.snapshot.pipeline, request.pipeline
    if given is None:
        if active is None or active.is_default:
            default = Pipeline(DEFAULT_NAME)
            return catalog, LoadedPipeline(default, None, replace(define(default), is_default=True))
        given = _file_of(active, root)
    pipeline = load_pipeline(given) if isinstance(given, Path) else given
    file = given if isinstance(given, Path) else None
    relative = [os.path.relpath(file, root.uri)] if file and isinstance(root, DiskLocation) else []
    definition = replace(define(pipeline), files=(*relative, str(file)) if file else ())
    if active and request.pipeline is None and not definition.same_choices(active):
        raise UsageError(
            f"{file} has changed since it became the active pipeline of {root}. "
            f"To apply the change, run with -p {file}."
        )
    if active and active.name != definition.name and not request.activate:
        raise UsageError(
            f"the active pipeline of {root} is {active.name!r}, and {definition.name!r} would "
            "judge every episode in its place. If that is meant, add --activate (activate=True)."
        )
    return catalog, LoadedPipeline(pipeline, file, definition)


def _file_of(active: Definition, root: Location) -> Path:
    for path in active.paths_from(root.uri):
        if path.is_file():
            return path
    where = f"is no longer at {active.files[-1]}" if active.files else "was not loaded from a file"
    raise UsageError(
        f"the active pipeline of {root} is {active.name!r}, which {where}. Give it with -p."
    )
