"""Follow a recipe, and pin what it gives as the next version of a manifest."""

import json
from dataclasses import replace
from typing import Any

from hflow.catalog import extracts, queries
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import Definition, numbers_in
from hflow.catalog.outdated import by_cause, examined, outdated_results
from hflow.catalog.records import now_as_text
from hflow.catalog.unchecked import unchecked_among
from hflow.curate.manifest import ROWS, Description, Draft, Manifest, checksum
from hflow.curate.manifest_store import ManifestStore, require_name
from hflow.curate.merging import merge
from hflow.curate.recipe import SPLITS, Merger, Recipe, Selection
from hflow.curate.scratch_database import ScratchDatabase
from hflow.curate.selection import select
from hflow.progress import OnProgress
from hflow.units import plural, some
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
    files, scratch = draft.files(), ScratchDatabase()
    pipeline = _describe(catalog.snapshot.pipeline)
    if isinstance(recipe, Merger):
        newest = max(map(manifests.open, recipe.merges), key=lambda part: part.commit)
        pipeline = newest.pipeline  # a revocation can make a merge later than all its parts
    latest = manifests.latest(name) if if_changed else None
    if (
        latest
        and latest.pipeline.get("roles") == pipeline.get("roles")
        and _is_same(latest, recipe, files)
    ):
        return latest
    scratch.add("rows", draft.rows)
    scratch.add("left_out", draft.left_out)
    size = "count(DISTINCT episode_id), coalesce(sum(duration_s), 0) / 3600"
    ((episodes, hours, clips),) = scratch.rows(f"SELECT {size}, count(clip) FROM rows")
    splits = scratch.rows(f"""
        SELECT split, {size} FROM rows WHERE split NOTNULL
        GROUP BY split ORDER BY list_position({list(SPLITS)}, split), split""")
    left_out = scratch.rows(
        "SELECT why, count(*) AS n FROM left_out GROUP BY why ORDER BY n DESC, why"
    )
    warnings += [*draft.warnings, *_lost_files(catalog, name, draft)]
    warnings += [*_unusable_cameras(catalog, draft), *_outdated(catalog, draft)]
    warnings += _earlier_checks(catalog)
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
        warnings=[*([] if episodes else ["it is empty"]), *warnings],
        checksums={file: checksum(data) for file, data in files.items()},
        encoders=_encoders(catalog, scratch),
        pipeline=pipeline,
    )
    return manifests.add(name, description, files)


def _is_same(manifest: Manifest, recipe: Recipe, files: dict[str, bytes]) -> bool:
    if isinstance(recipe, Selection) and isinstance(manifest.recipe, Selection):
        recipe = replace(recipe, continues=manifest.recipe.continues)
    orders = [json.dumps(getattr(each, "features", None)) for each in (manifest.recipe, recipe)]
    has_same_recipe = manifest.recipe == recipe and orders[0] == orders[1]
    return has_same_recipe and manifest.checksums[ROWS] == checksum(files[ROWS])


def _continuing(recipe: Selection, history: list[Manifest]) -> tuple[Selection, list[str]]:
    """The recipe, bound to the latest version that was split the same way, and any warning."""
    for earlier in reversed(history):
        if isinstance(earlier.recipe, Selection) and earlier.recipe.split == recipe.split:
            return replace(recipe, continues=earlier.reference), []
    if split := [earlier.reference for earlier in history if earlier.splits]:
        return recipe, [f"{split[-1]} was split in another way, so episodes may have changed split"]
    return recipe, []


def _unusable_cameras(catalog: Catalog, draft: Draft) -> list[str]:
    pinned = set(draft.rows["episode_id"].to_pylist())
    return list(unchecked_among(catalog.reader(), pinned.__contains__).about_cameras())


def _lost_files(catalog: Catalog, name: str, draft: Draft) -> list[str]:
    """Their rows are pinned all the same, so that a rebuild selects what this does."""
    lost = catalog.store.missing(draft.rows["path"].unique().to_pylist())
    return [
        f"the workspace has lost the canonical file of {plural(len(lost), 'episode')}, such as "
        f"{catalog.store / example}. Restore what is lost, or run `hflow rebuild {name}`."
        for example in lost[:1]
    ]


def _outdated(catalog: Catalog, draft: Draft) -> list[str]:
    results = outdated_results(catalog.reader(), None)
    pinned = set(draft.rows["sha256"].to_pylist()) if results else set()
    own, _ = examined(catalog.store, [each for each in results if each.sha256 in pinned])
    return [
        f"an earlier release made {each}. `hflow run --refresh` redoes that; then curate again."
        for each in by_cause(own)
    ]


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


def _encoders(catalog: Catalog, scratch: ScratchDatabase) -> list[str]:
    scratch.fetch("written", catalog.reader(), extracts.ENCODERS)
    builds = scratch.rows("""
        SELECT DISTINCT encoder FROM written SEMI JOIN rows USING (path)
        WHERE encoder NOTNULL ORDER BY encoder""")
    return [build for (build,) in builds]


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
