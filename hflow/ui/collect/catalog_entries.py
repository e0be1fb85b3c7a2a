"""What the catalog says of a session's takes, whoever made it say so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hflow.catalog import extracts, people, queries
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import DISCARDED
from hflow.catalog.log import Log
from hflow.catalog.records import Decision, now
from hflow.store import Store, locate

WHY = "Discarded on the Collect page"


@dataclass(frozen=True)
class CatalogEntry:
    episode_id: str
    status: str
    reasons: Sequence[str]
    success: bool | None
    recorded_success: bool | None
    """The outcome in the recording itself, which stands unless a sidecar or a label has one."""
    labels: Mapping[str, str]
    released: Sequence[str]
    """The reasons for quarantine that a person has overruled."""


class CatalogEntries:
    """For one thread at a time."""

    def __init__(self, workspace: str, author: str) -> None:
        self._store, self._author = Store(locate(workspace)), author
        self._commit = 0
        self._paths: Sequence[Path] = []
        self._entries: dict[Path, CatalogEntry] = {}

    def of(self, paths: Sequence[Path]) -> dict[Path, CatalogEntry]:
        """Of the recordings that the catalog has. It is read again only after a commit."""
        if paths != self._paths or Log(self._store).latest(self._commit) > self._commit:
            catalog = Catalog(self._store)
            self._entries = _read(catalog, paths)
            self._commit, self._paths = catalog.snapshot.commit, paths
        return self._entries

    def relabel(self, entry: CatalogEntry, labels: Mapping[str, str | None]) -> None:
        """None withdraws a label. A release of a discarded take goes with that label."""
        if any(entry.labels.get(name) != value for name, value in labels.items()):
            people.label(Catalog(self._store), {entry.episode_id: labels}, self._author)
        if DISCARDED in labels and DISCARDED in entry.released:
            undoing = Decision(entry.episode_id, self._author, now(), DISCARDED, False, WHY)
            people.record(Catalog(self._store), [undoing])


def _read(catalog: Catalog, paths: Sequence[Path]) -> dict[Path, CatalogEntry]:
    by_uri = {locate(path).uri: path for path in paths}
    sightings = queries.sightings_at(catalog.reader(), by_uri) if paths else []
    if not (ids := {by_uri[each.uri]: each.episode_id for each in sightings}):
        return {}
    reader = catalog.reader_of(*ids.values())
    labels = queries.labels(reader, ids.values())
    rows = reader.fetch(f"""
        SELECT episode_id, status, reasons, success, recorded_success,
            coalesce(released, []) AS released
        FROM (SELECT episode_id, status, reasons, success FROM episodes)
        LEFT JOIN ({extracts.RECORDED_SUCCESS}) USING (episode_id)
        LEFT JOIN (
            SELECT episode_id, list(reason) AS released FROM decisions
            WHERE current AND released GROUP BY episode_id
        ) USING (episode_id)""")
    entries = {
        row["episode_id"]: CatalogEntry(**row, labels=labels.get(row["episode_id"], {}))
        for row in rows
    }
    return {path: entries[episode_id] for path, episode_id in ids.items() if episode_id in entries}
