"""Examine all that a workspace holds. Runs may go on meanwhile."""

from hflow.catalog.layout import require_workspace
from hflow.doctor.catalog import examine_catalog
from hflow.doctor.diagnosis import Diagnosis, Leftover
from hflow.doctor.leftovers import abandoned_catalog_files, abandoned_scratch_files
from hflow.doctor.objects import Claims, examine_objects
from hflow.store import Store
from hflow.units import plural


def examine_workspace(store: Store, *, quick: bool = False, clean: bool = False) -> Diagnosis:
    require_workspace(store)
    history = examine_catalog(store, quick)
    claims = Claims(store)
    if history.can_be_read:
        claims.add_catalog(history.snapshot)
    claims.add_manifests()
    objects, of_objects = examine_objects(store, claims, quick)
    abandoned = list(abandoned_scratch_files(store))
    if history.is_whole:  # or else a file that seems unnamed may be a lost commit's
        abandoned += abandoned_catalog_files(store, history.files.keys())
    if clean:
        for location, _ in abandoned:
            location.delete()
    counts = {
        "commit": history.commits,
        "catalog file": len(history.files),
        "manifest version": claims.manifests,
        "object": objects,
    }
    examined = ", ".join(plural(count, noun) for noun, count in counts.items())
    return Diagnosis(
        examined + (", without rehashing" if quick else ""),
        [*history.problems, *claims.problems, *of_objects],
        [Leftover(location.uri, stat.size_bytes) for location, stat in abandoned],
        cleaned=clean,
    )
