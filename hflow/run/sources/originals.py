"""The originals that a workspace keeps, which stand in for sources that are gone."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from hflow.catalog.records import Original, Sighting
from hflow.run.sources.discovery import SourceFile
from hflow.run.sources.parts import origin_of
from hflow.store import Store


def keep(episode_id: str, file: SourceFile, store: Store) -> list[Original]:
    """Copy an episode's files into the workspace. One that several share is copied once."""
    if not (origin := file.origin):
        with file.content.on_disk() as path:
            return [Original(episode_id, store.put(path, ".mcap").key)]
    kept, source = [], origin.source()
    for name in (name for name in origin.stats if origin.stats[name] and source.has(name)):
        extension = re.sub(r"[^.\w]", "", PurePosixPath(name).suffix, flags=re.ASCII)[:16]
        key = store.key_of(origin.hashes[name], extension) if name in origin.hashes else None
        if not (key and (store / key).is_file()):
            with source.at(name).on_disk() as path:
                key = store.put(path, extension).key
        kept.append(Original(episode_id, key, name))
    return kept


def kept_files(
    store: Store, originals: Iterable[Original], listings: Mapping[str, Sighting]
) -> dict[str, SourceFile]:
    """By episode. `listings` say how the files of those in other formats go together."""
    objects: dict[str, dict[str | None, str]] = defaultdict(dict)
    for original in originals:
        objects[original.episode_id][original.name] = original.object
    files = {}
    for episode_id, keys in objects.items():
        with suppress(KeyError, FileNotFoundError):
            files[episode_id] = SourceFile.at(store / keys[None])
            continue
        with suppress(KeyError, FileNotFoundError):
            files[episode_id] = _imported(listings[episode_id], keys, store)
    return files


def _imported(sighting: Sighting, keys: Mapping[str | None, str], store: Store) -> SourceFile:
    origin = origin_of(sighting)
    names = {*origin.files, *(name for name in origin.part.context if name in keys)}
    places = {name: store / keys[name] for name in names}
    stats = {name: places[name].stat() if name in places else None for name in origin.stats}
    return SourceFile.of(replace(origin, stats=stats, elsewhere=places))
