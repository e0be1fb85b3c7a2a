"""Find every file that shows some episodes: in the workspace, at their sources and in the cache."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field

from hflow.catalog import extracts, queries, revocations
from hflow.catalog.reader import Reader
from hflow.catalog.records import Sighting
from hflow.dataset.index import EPISODES
from hflow.errors import StoreError
from hflow.message_tables import cache as messages
from hflow.run.sources.parts import origin_of
from hflow.store import Location, Store, locate
from hflow.store.scratch import cache_folder

CHANGED = "it has changed since it was catalogued, and may hold something else now"
UNREACHABLE = "it cannot be reached from here"


@dataclass(frozen=True)
class RevokedFile:
    """A file that holds revoked episodes. `kind` says what it is, such as "source"."""

    uri: str
    """A file, except for a dataset's index, which is a folder."""
    kind: str
    episodes: list[str]
    """The revoked episodes that it shows."""
    shared_with: list[str] = field(default_factory=list)
    """Episodes that are not revoked, and that it also holds or belongs to."""
    caution: str | None = None
    """Why to look before removing it. None if it is the revoked episodes' alone."""


def files_of(reader: Reader, episodes: set[str], revoked: set[str]) -> list[RevokedFile]:
    """Those that are still there. `revoked` are all that are revoked, with these `episodes`."""
    hashes, store = revocations.source_hashes(reader, episodes), reader.store
    named = list(extracts.named_objects(reader))
    keys = {n.object for n in named if n.episode_id in episodes}
    keys |= {n.object for n in named if revocations.hash_in(n.object) in hashes}
    holders, kinds = defaultdict[str, set[str]](set), dict[str, str]()
    for each in (each for each in named if each.object in keys):
        holders[each.object].add(each.episode_id)
        kinds[each.object] = each.role.removeprefix("the ")
    sightings = revocations.all_sightings(reader, episodes)
    for sighting in sightings:  # another episode's kept original may be a file that they share
        own = revocations.hashes_of(sighting)
        for key in (key for key in keys if revocations.hash_in(key) in own):
            holders[key].add(sighting.episode_id)

    def file(uri: str, kind: str, held: set[str], caution: str | None = None) -> RevokedFile:
        others = sorted(held - revoked)
        shared = (
            f"it also holds or belongs to {others[0]}, which is not revoked" if others else None
        )
        return RevokedFile(uri, kind, sorted(held & episodes), others, shared or caution)

    stored = sorted(keys.difference(store.missing(keys)))
    return [
        *(file((store / key).uri, kinds[key], holders[key]) for key in stored),
        *(file(uri, "source", held, why) for uri, held, why in _sources(reader, sightings)),
        *(
            RevokedFile(uri, kind, sorted(held & episodes))
            for uri, kind, held in _cached(reader, episodes, holders)
        ),
    ]


def _sources(
    reader: Reader, sightings: list[Sighting]
) -> Iterator[tuple[str, set[str], str | None]]:
    """Each file with the episodes that it has held, and any doubt that it still does."""
    held, sizes = defaultdict[Location, set[str]](set), defaultdict[Location, set[object]](set)
    for sighting in sightings:
        for location, version in _files_at(sighting):
            held[location].add(sighting.episode_id)
            sizes[location].add(version)
    for sighting in queries.sightings_at(reader, {each.uri for each in sightings}):
        for location, _ in _files_at(sighting):
            if location in held:
                held[location].add(sighting.episode_id)
    for location in sorted(held, key=str):
        try:
            stat = location.stat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, StoreError):
            yield location.uri, held[location], UNREACHABLE
        else:
            is_same = (stat.size_bytes, stat.modified_ns) in sizes[location]
            yield location.uri, held[location], None if is_same else CHANGED


def _files_at(sighting: Sighting) -> list[tuple[Location, tuple[int, int]]]:
    """With the size and time that each had."""
    if not sighting.format:
        return [(locate(sighting.uri), (sighting.size_bytes, sighting.modified_ns))]
    origin = origin_of(sighting)
    source = origin.source()
    return [(source.at(n), (s.size_bytes, s.modified_ns)) for n, s in origin.files.items()]


def _cached(
    reader: Reader, episodes: set[str], holders: dict[str, set[str]]
) -> Iterator[tuple[str, str, set[str]]]:
    """All of the cache is made again when it is needed, so it is always safe to remove."""
    store, cache = reader.store, cache_folder()
    by_hash = {revocations.hash_in(key): held for key, held in holders.items()}
    for key, held in sorted(holders.items()):
        if (copy := store.cache_of(key)).is_file() and str(copy) != (store / key).uri:
            yield str(copy), "cached copy", held
    for path in sorted((cache / "redacted").glob("*")):
        if held := by_hash.get(path.name.partition("-")[0], set()):
            yield str(path), "cached redacted copy", held
    for path in sorted((cache / "datasets").glob(f"*/{EPISODES}")):
        data = path.read_bytes()
        if held := {each for each in episodes if each.encode() in data}:
            yield str(path.parent), "cached dataset index", held
    pages = cache / "datasets" / "pages.sqlite"
    hashes = map(revocations.hash_in, _files_with_pages(pages.as_uri()) if pages.is_file() else ())
    if held := {each for sha256 in hashes for each in by_hash.get(sha256, ())}:
        for path in sorted(pages.parent.glob(f"{pages.name}*")):
            yield str(path), "cached video", held
    yield from _decoded_messages(reader, store, episodes, holders)


def _files_with_pages(database: str) -> Collection[str]:
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{database}?mode=ro", uri=True)) as pages,
    ):
        return [name for (name,) in pages.execute("SELECT DISTINCT file FROM pages")]
    return ()


def _decoded_messages(
    reader: Reader, store: Store, episodes: set[str], holders: dict[str, set[str]]
) -> Iterator[tuple[str, str, set[str]]]:
    topics = extracts.topics_ever(reader, episodes)
    stems = {
        messages.Source(episode_id, topic, store / key, 0, False).stem: episode_id
        for key, held in holders.items()
        for episode_id in held & episodes
        for topic in topics.get(episode_id, ())
    }
    for path in sorted(messages.folder_of(store).glob("*/*/*.parquet")):
        if episode_id := stems.get(path.name.partition(".")[0]):
            yield str(path), "cached messages", {episode_id}
