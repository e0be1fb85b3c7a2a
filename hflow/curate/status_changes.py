"""What has been held against a manifest's episodes since it was pinned.

A manifest never changes, so an export or a dataset still holds such episodes, and says so.
Only revoked ones are left out: see `consent`.
"""

from collections import defaultdict

from hflow.catalog import queries
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import REJECTED
from hflow.curate.manifest import Manifest
from hflow.curate.manifest_store import origins_of
from hflow.store import Store
from hflow.units import plural, some


def status_warnings(store: Store, manifest: Manifest, holder: str = "export") -> list[str]:
    """One for the episodes with each new reason for quarantine, and one for those now pending."""
    catalog = Catalog(store)
    if all(origin.commit == catalog.snapshot.commit for origin, _ in origins_of(store, manifest)):
        return []
    rows = manifest.table().select(["episode_id", "status", "reasons"]).to_pylist()
    pinned = {row["episode_id"]: row for row in rows}
    by_reason, pending = defaultdict[str, list[str]](list), list[str]()
    for now in queries.standings(catalog.reader(), pinned):
        then = pinned[now.episode_id]
        for reason in set(now.reasons) - set(then["reasons"] or ()):
            by_reason[reason].append(now.episode_id)
        if (then["status"], now.status) == ("ok", "pending"):
            pending.append(now.episode_id)

    def warning(episodes: list[str], change: str, remedy: str) -> str:
        return (
            f"the {holder} holds {plural(len(episodes), 'episode')} that {change} after "
            f"{manifest.reference} was pinned: {some(sorted(episodes))}. {remedy}"
        )

    warnings = []
    for reason, episodes in sorted(by_reason.items()):
        was = "was" if len(episodes) == 1 else "were"
        change = f"{was} rejected" if reason == REJECTED else f"{was} quarantined as {reason}"
        warnings.append(warning(episodes, change, "Curate again to leave such episodes out"))
    if pending:
        remedy = "`hflow run` checks such episodes, and `hflow plan` says why they are not `ok`"
        warnings.append(warning(pending, "became pending", remedy))
    return warnings
