"""The queries behind a manifest. A merged one has several, each as of a commit of its own."""

from hflow.curate.manifest import ROWS, Manifest
from hflow.curate.recipe import Merger
from hflow.curate.shelf import Shelf
from hflow.store import Store

Origins = list[tuple[Manifest, set[str]]]


def origins_of(store: Store, manifest: Manifest) -> Origins:
    """The manifests that a query made, each with the ids of the episodes that it supplied."""
    if not isinstance(manifest.recipe, Merger):
        return [(manifest, set(manifest._read(ROWS)["episode_id"].to_pylist()))]
    origins: Origins = []
    taken: set[str] = set()
    for reference in manifest.recipe.merges:
        for origin, episode_ids in origins_of(store, Shelf(store).open(reference)):
            origins.append((origin, episode_ids - taken))
            taken |= episode_ids
    return origins
