"""Follow a recipe, and pin what it gives as the next version of a manifest."""

import json
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hflow.catalog import queries
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import Definition, numbers_in
from hflow.catalog.records import now_as_text
from hflow.catalog.unchecked import Unchecked, with_unusable_camera
from hflow.curate.manifest import (
    LEFT_OUT,
    ROWS,
    Description,
    Draft,
    Manifest,
    checksum,
    to_parquet,
    write_parquet,
)
from hflow.curate.manifest_store import ManifestStore, require_name
from hflow.curate.merging import merge
from hflow.curate.pinned_files import PinnedFiles
from hflow.curate.recipe import SPLITS, Merger, Recipe, Selection
from hflow.curate.scratch_database import ScratchDatabase
from hflow.curate.selection import select
from hflow.progress import OnProgress
from hflow.store import sha256_of
from hflow.units import some
from hflow.version import __version__


def follow(catalog: Catalog, recipe: Recipe, on_progress: OnProgress | None = None) -> Draft:
    if isinstance(recipe, Merger):
        return merge(catalog, recipe)
    return select(catalog, recipe, on_progress)


def pin(
    catalog: Catalog,
    name: str,
    recipe: Recipe,
    if_changed: bool = False,
    on_progress: OnProgress | None = None,
) -> Manifest:
    require_name(name)
    manifests, warnings = ManifestStore(catalog.store), list[str]()
    if isinstance(recipe, Selection) and recipe.split:
        recipe, warnings = _continuing(recipe, manifests.history(name))
    draft = follow(catalog, recipe, on_progress)
    pipeline = _describe(catalog.snapshot.pipeline)
    if isinstance(recipe, Merger):
        newest = max(map(manifests.open, recipe.merges), key=lambda part: part.commit)
        pipeline = newest.pipeline  # a revocation can make a merge later than all its parts
    files, left_out = PinnedFiles(catalog.reader()), to_parquet([draft.left_out])
    with catalog.store.scratch() as rows:
        with rows.open("wb") as file:
            write_parquet(files.watch(draft.row_groups()), file)
        checksums = {ROWS: sha256_of(rows), LEFT_OUT: checksum(left_out)}
        latest = manifests.latest(name) if if_changed else None
        if latest and _is_same(latest, recipe, pipeline, checksums):
            return latest
        warnings += [*draft.warnings, *files.lost.warnings(name)]
        warnings += [*_unusable_cameras(catalog, draft), *files.warnings_of_outdated_results()]
        warnings += _earlier_checks(catalog)
        description = Description(
            created_at=now_as_text(),
            hflow_version=__version__,
            commit=catalog.snapshot.commit,
            recipe=recipe,
            **_sizes(draft),
            warnings=[*([] if len(draft.rows) else ["it is empty"]), *warnings],
            checksums=checksums,
            encoders=sorted(files.encoders),
            pipeline=pipeline,
        )
        return manifests.add(name, description, rows, left_out)


def _sizes(draft: Draft) -> dict[str, Any]:
    """An episode's clips are counted from zero, so it has one row whose clip is 0 or NULL."""
    scratch = ScratchDatabase()
    scratch.add("rows", draft.rows)
    scratch.add("left_out", draft.left_out)
    size = "count(*) FILTER (coalesce(clip, 0) = 0), coalesce(sum(duration_s), 0) / 3600"
    ((episodes, hours, clips),) = scratch.rows(f"SELECT {size}, count(clip) FROM rows")
    splits = scratch.rows(f"""
        SELECT split, {size} FROM rows WHERE split NOTNULL
        GROUP BY split ORDER BY list_position({list(SPLITS)}, split), split""")
    left_out = "SELECT why, count(*) AS n FROM left_out GROUP BY why ORDER BY n DESC, why"
    return {
        "episodes": episodes,
        "clips": clips,
        "hours": hours,
        "splits": {split: {"episodes": count, "hours": length} for split, count, length in splits},
        "left_out": dict(scratch.rows(left_out)),
    }


def _is_same(
    manifest: Manifest, recipe: Recipe, pipeline: dict[str, Any], checksums: dict[str, str]
) -> bool:
    if isinstance(recipe, Selection) and isinstance(manifest.recipe, Selection):
        recipe = replace(recipe, continues=manifest.recipe.continues)
    orders = [json.dumps(getattr(each, "features", None)) for each in (manifest.recipe, recipe)]
    has_same_recipe = manifest.recipe == recipe and orders[0] == orders[1]
    has_same_roles = manifest.pipeline.get("roles") == pipeline.get("roles")
    return has_same_recipe and has_same_roles and manifest.checksums[ROWS] == checksums[ROWS]


def _continuing(recipe: Selection, history: list[Manifest]) -> tuple[Selection, list[str]]:
    """The recipe, bound to the latest version that was split the same way, and any warning."""
    for earlier in reversed(history):
        if isinstance(earlier.recipe, Selection) and earlier.recipe.split == recipe.split:
            return replace(recipe, continues=earlier.reference), []
    if split := [earlier.reference for earlier in history if earlier.splits]:
        return recipe, [f"{split[-1]} was split in another way, so episodes may have changed split"]
    return recipe, []


def _unusable_cameras(catalog: Catalog, draft: Draft) -> list[str]:
    sources = with_unusable_camera(catalog.reader())
    ids = pa.array(sources, pa.utf8())
    pinned = draft.rows["episode_id"].filter(pc.is_in(draft.rows["episode_id"], ids)).to_pylist()
    return list(Unchecked(with_unusable_camera={e: sources[e] for e in pinned}).about_cameras())


def _earlier_checks(catalog: Catalog) -> list[str]:
    """Until this release has made a run, the catalog cannot know which checks it has bumped."""
    pipeline, release = catalog.snapshot.pipeline, queries.last_release(catalog.reader())
    if pipeline is None or release == __version__:
        return []
    from hflow.checks import DEFAULT_CHECKS

    shipped = {step.name: numbers_in(str(step.version)) for step in DEFAULT_CHECKS}
    built_in = (step for step in pipeline.steps if step.is_built_in)
    names = [
        each.name for each in built_in if shipped.get(each.name, ()) > numbers_in(each.version)
    ]
    return [
        f"hflow {release} made the last run, and this release has improved {some(names, 3)}. "
        "`hflow run` checks the episodes again; then curate again."
    ] * bool(names)


def _describe(pipeline: Definition | None) -> dict[str, Any]:
    if pipeline is None:
        return {"name": None, "steps": [], "gates": []}
    facts = ("name", "kind", "version", "parameters", "key", "code_hash", "model")
    steps = (*pipeline.transforms, *pipeline.all_steps)
    return {
        "name": pipeline.name,
        "steps": [{fact: getattr(step, fact) for fact in facts} for step in steps],
        "gates": [vars(gate) for gate in pipeline.gates],
        **({"roles": pipeline.roles} if pipeline.roles else {}),
    }
