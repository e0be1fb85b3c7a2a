"""Follow a recipe, and pin what it gives as the next version of a manifest."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any

from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import Definition
from hflow.catalog.records import now_as_text
from hflow.container.window import Outline
from hflow.curate.bench import Bench
from hflow.curate.manifest import Description, Draft, Manifest, checksum
from hflow.curate.merging import merge
from hflow.curate.recipe import SPLITS, Merger, Recipe, Selection
from hflow.curate.selection import select
from hflow.curate.shelf import Shelf, require_name
from hflow.errors import DecodeError
from hflow.store import Location
from hflow.version import __version__

RUNS_SAMPLED = 16


def follow(catalog: Catalog, recipe: Recipe) -> Draft:
    return merge(catalog, recipe) if isinstance(recipe, Merger) else select(catalog, recipe)


def pin(catalog: Catalog, name: str, recipe: Recipe) -> Manifest:
    require_name(name)
    shelf, warnings = Shelf(catalog.store), list[str]()
    if isinstance(recipe, Selection) and recipe.split:
        recipe, warnings = _continuing(recipe, shelf.history(name))
    draft = follow(catalog, recipe)
    files, bench = draft.files(), Bench()
    bench.lay("rows", draft.rows)
    bench.lay("left_out", draft.left_out)
    size = "count(DISTINCT episode_id), coalesce(sum(duration_s), 0) / 3600"
    ((episodes, hours, clips),) = bench.rows(f"SELECT {size}, count(clip) FROM rows")
    splits = bench.rows(f"""
        SELECT split, {size} FROM rows WHERE split NOTNULL
        GROUP BY split ORDER BY list_position({list(SPLITS)}, split), split""")
    left_out = bench.rows(
        "SELECT why, count(*) AS n FROM left_out GROUP BY why ORDER BY n DESC, why"
    )
    description = Description(
        created_at=now_as_text(),
        hflow_version=__version__,
        commit=catalog.snapshot.commit,
        recipe=recipe,
        episodes=episodes,
        clips=clips,
        hours=hours,
        splits={split: {"episodes": count, "hours": length} for split, count, length in splits},
        left_out=dict(left_out),
        warnings=[*([] if episodes else ["it is empty"]), *warnings, *draft.warnings],
        checksums={file: checksum(data) for file, data in files.items()},
        encoders=_encoders(catalog, bench),
        pipeline=_describe(catalog.snapshot.pipeline),
    )
    return shelf.add(name, description, files)


def _continuing(recipe: Selection, history: list[Manifest]) -> tuple[Selection, list[str]]:
    """The recipe, bound to the latest version that was split the same way, and any warning."""
    for earlier in reversed(history):
        if isinstance(earlier.recipe, Selection) and earlier.recipe.split == recipe.split:
            return replace(recipe, continues=earlier.reference), []
    if split := [earlier.reference for earlier in history if earlier.splits]:
        return recipe, [f"{split[-1]} was split in another way, so episodes may have changed split"]
    return recipe, []


def _encoders(catalog: Catalog, bench: Bench) -> list[str]:
    """A file states its encoder's build. One is asked from each of the runs that wrote most."""
    bench.fetch("written", catalog.reader(), "SELECT object AS path, run_id FROM stored.ingests")
    paths = bench.rows(f"""
        SELECT min(path) FROM written SEMI JOIN rows USING (path)
        GROUP BY run_id ORDER BY count(*) DESC, run_id LIMIT {RUNS_SAMPLED}""")
    with ThreadPoolExecutor(RUNS_SAMPLED) as threads:
        builds = threads.map(_encoder_of, [catalog.store / path for (path,) in paths])
    return sorted(set(filter(None, builds)))


def _encoder_of(file: Location) -> str | None:
    try:
        with closing(file.open()) as blob:
            records = Outline.read(blob).metadata
    except (FileNotFoundError, DecodeError):
        return None
    return next((r.values.get("encoder") for r in records if r.name == "provenance/v1"), None)


def _describe(pipeline: Definition | None) -> dict[str, Any]:
    if pipeline is None:
        return {"name": None, "steps": [], "gates": []}
    facts = ("name", "kind", "version", "parameters", "key", "code_hash")
    steps = (*pipeline.transforms, *pipeline.steps)
    return {
        "name": pipeline.name,
        "steps": [{fact: getattr(step, fact) for fact in facts} for step in steps],
        "gates": [vars(gate) for gate in pipeline.gates],
    }
