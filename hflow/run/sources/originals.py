"""The originals that a workspace keeps, which stand in for sources that are gone."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from hflow.catalog.reader import Reader
from hflow.catalog.records import Row
from hflow.importers.origin import Origin
from hflow.run.sources.discovery import SourceFile
from hflow.run.sources.gathering import take_in
from hflow.run.sources.intake import Intake
from hflow.run.sources.keeping import keep
from hflow.store import Location, Store, locate


def keep_all(reader: Reader, store: Store, intake: Intake, run_id: str) -> list[Row]:
    kept = {row["episode_id"] for row in reader.stream("FROM stored.originals")}
    return [
        {"episode_id": episode_id, "run_id": run_id, **row}
        for episode_id, file in intake.files.items()
        if episode_id not in kept
        for row in keep(file, store)
    ]


def fall_back_on_kept(reader: Reader, store: Store, intake: Intake) -> None:
    """Point each episode whose source is gone to the copy that was kept, if one was."""
    if gone := intake.episodes.keys() - intake.files.keys():
        intake.files |= kept_files(reader, store, reader.among("episode_id", gone))


def copies_of(
    reader: Reader, store: Store, ids: Collection[str], searched: Sequence[Location]
) -> dict[str, list[SourceFile]]:
    """Where these episodes can be read: where they were seen, in what is kept, or in `searched`."""
    copies: dict[str, list[SourceFile]] = {episode_id: [] for episode_id in ids}
    seen = take_in(reader, None, episodes=ids)
    for episode_id, file in (*seen.copies, *kept_files(reader, store, seen.scope).items()):
        copies[episode_id].append(file)
    if searched:
        found = take_in(reader, searched)
        for episode_id, file in found.copies:
            copies.get(episode_id, []).append(file)
    return copies


def kept_files(reader: Reader, store: Store, scope: str) -> dict[str, SourceFile]:
    """For the episodes that fit a SQL condition, and whose originals are kept."""
    objects: dict[str, dict[str | None, str]] = defaultdict(dict)
    for row in reader.stream(f'FROM stored.originals WHERE {scope} ORDER BY "commit"'):
        objects[row["episode_id"]][row["name"]] = row["object"]
    files = {}
    for episode_id, keys in objects.items():
        with suppress(KeyError, FileNotFoundError):
            files[episode_id] = SourceFile.at(store / keys[None])
    if imported := objects.keys() - files.keys():
        for row in reader.stream(f"""
            FROM stored.sources WHERE format IS NOT NULL AND {reader.among("episode_id", imported)}
            ORDER BY "commit" """):
            origin = Origin.parse(row["format"], locate(row["uri"]), row["listing"])
            with suppress(KeyError, FileNotFoundError):
                files[row["episode_id"]] = _kept(origin, objects[row["episode_id"]], store)
    return files


def _kept(origin: Origin, keys: dict[str | None, str], store: Store) -> SourceFile:
    names = {*origin.files, *(name for name in origin.part.context if name in keys)}
    places = {name: store / keys[name] for name in names}
    stats = {name: places[name].stat() if name in places else None for name in origin.stats}
    return SourceFile.of(replace(origin, stats=stats, elsewhere=places))
