"""Arguments as callers may give them: one or many, as text or as a path."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from hflow.curate.recipe import Clips
from hflow.errors import UsageError
from hflow.store import local_path, locate

if TYPE_CHECKING:
    from hflow.align import Features
    from hflow.pipeline import Pipeline
    from hflow.run.request import Request

PathLike = str | os.PathLike[str]
Names = str | Iterable[str]
Sources = PathLike | Iterable[PathLike] | None


def one_or_many(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def pipeline_or_path(pipeline: "Pipeline | PathLike | None") -> "Pipeline | Path | None":
    return local_path(pipeline) if isinstance(pipeline, str | os.PathLike) else pipeline


def with_options(
    named: dict[str, object], options: Mapping[str, object] | None
) -> dict[str, object]:
    """A format's options: those that have an argument of their own, and the rest."""
    for option in named.keys() & (options or {}).keys():
        raise UsageError(f"{option} is given twice: by itself, and among the options")
    return {**named, **(options or {})}


def as_features(given: "Features | PathLike") -> "Features":
    from hflow.align import Features

    return Features.of(given)


def as_run_request(
    sources: Sources,
    pipeline: "Pipeline | PathLike | None",
    steps: Collection[str],
    force: bool,
    refresh: bool,
    activate: bool,
    path_pattern: str | None,
    settle_s: float,
) -> "Request":
    from hflow.run.request import Request
    from hflow.run.sources.intake import SourceOptions

    return Request(
        None if sources is None else [locate(source) for source in one_or_many(sources)],
        pipeline_or_path(pipeline),
        activate,
        as_names(steps),
        force,
        refresh,
        SourceOptions(path_pattern, settle_s),
    )


def as_clips(shortest_s: float, avoid: Collection[str]) -> Clips:
    from hflow.curate.clips import names_to_avoid

    return Clips(shortest_s, names_to_avoid(avoid))
