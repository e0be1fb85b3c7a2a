"""What the catalog should learn of a file: a new episode, a copy, a move, or other metadata."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from hflow.catalog.records import Record, Registration, Sighting
from hflow.errors import DecodeError
from hflow.run.sources.discovery import Neighbours, SourceFile
from hflow.run.sources.hashing import Identity
from hflow.run.sources.metadata import RECORDER_LAYOUT, SidecarReader, fields_of_path
from hflow.run.sources.parts import is_still_there
from hflow.store import Location
from hflow.units import plural


@dataclass(frozen=True)
class Registered:
    episodes: Mapping[str, Registration]
    """The catalogued ones as they now are, and the new ones."""
    files: Mapping[str, Sequence[SourceFile]]
    """Every file that holds each of them."""
    records: Sequence[Record]
    """What to commit."""
    warnings: Sequence[str]
    errors: Sequence[str]


def register(
    found: Iterable[Identity],
    catalogued: Mapping[str, Registration],
    sightings: Iterable[Sighting],
    neighbours: Neighbours,
    pattern: re.Pattern[str] | None,
    needs_sidecars: bool,
) -> Registered:
    """`sightings` are the latest at each file's place, and at each catalogued episode's own."""
    seen = {sighting.place: sighting for sighting in sightings}
    registrar = _Registrar(dict(catalogued), seen, neighbours, pattern, needs_sidecars)
    for identity in found:
        registrar.add(identity)
    episodes, warnings = registrar.episodes, registrar.warnings
    if unmatched := registrar.unmatched:
        count = plural(len(unmatched), "file")
        warnings.append(f"the path pattern does not fit {count}, such as {unmatched[0]}")
    changed = [each for each in episodes.values() if each != catalogued.get(each.episode_id)]
    records: list[Record] = [*registrar.new_sightings, *changed]
    return Registered(episodes, registrar.files, records, warnings, registrar.errors)


@dataclass
class _Registrar:
    episodes: dict[str, Registration]
    seen: dict[tuple[str, str | None], Sighting]
    neighbours: Neighbours
    pattern: re.Pattern[str] | None
    needs_sidecars: bool
    files: dict[str, list[SourceFile]] = field(default_factory=dict)
    new_sightings: list[Sighting] = field(default_factory=list)
    unmatched: list[Location] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._sidecars = SidecarReader(self.neighbours)

    def add(self, found: Identity) -> None:
        file, episode_id = found.file, found.episode_id
        before = self.seen.get((file.location.uri, file.part))
        if not (now := self._sighting(found, before)):
            self.errors.append(f"{file}: left out until its sidecar can be read")
            return
        self.seen[now.place] = now
        self.files.setdefault(episode_id, []).append(file)
        episode = self.episodes.get(episode_id) or Registration(
            episode_id, now.uri, now.format, now.part, now.sha256, now.size_bytes, {}
        )
        home = episode.source_uri
        if episode.place != now.place and not self._is_at_home(episode):
            episode = replace(
                episode, source_uri=now.uri, source_format=now.format, source_part=now.part
            )
        if now != before:
            self.new_sightings.append(now)
            was_this = before if before and before.episode_id == episode_id else None
            episode = replace(episode, metadata=_merged(episode, now, was_this))
            self.warnings += [
                f"{now.uri} is the same recording as {home}, but its {name} is {value!r}. "
                f"The first, {episode.metadata[name]!r}, stands."
                for name, value in sorted(now.metadata.items())
                if value != episode.metadata[name]
            ]
        self.episodes[episode_id] = episode

    def _is_at_home(self, episode: Registration) -> bool:
        home = self.seen[episode.place]
        return home.episode_id == episode.episode_id and is_still_there(home)

    def _sighting(self, found: Identity, before: Sighting | None) -> Sighting | None:
        """None for a new episode of which there is no telling whether the take is discarded,
        and for any whose sidecar is needed and cannot be read.
        """
        file, (listing, listed) = found.file, _listing(found, before)
        described = dict(before.sidecar_metadata) if before else listed
        try:
            try:
                described = listed | self._sidecars.fields_for(file.location)
            except DecodeError as error:
                if self.needs_sidecars:
                    self.errors.append(f"{error}. A transform needs its fields, so mend it.")
                    return None
                self.warnings.append(f"{error}. Mend it and run again; no video is redone.")
                described |= self._sidecars.discard_of(file.location)
        except OSError:
            if self.needs_sidecars or found.episode_id not in self.episodes:
                return None
        return Sighting(
            episode_id=found.episode_id,
            uri=file.location.uri,
            format=file.origin.format if file.origin else None,
            part=file.part,
            listing=listing,
            sha256=found.sha256,
            **vars(file.stat),
            path_metadata=self._path_fields(file.location, before),
            sidecar_metadata=described,
        )

    def _path_fields(self, location: Location, before: Sighting | None) -> Mapping[str, str]:
        """What an earlier pattern found is kept until another pattern fits."""
        if self.pattern:
            if (fields := fields_of_path(location, self.pattern, self.neighbours)) is not None:
                return fields
            self.unmatched.append(location)
        if before:
            return before.path_metadata
        return fields_of_path(location, RECORDER_LAYOUT, self.neighbours) or {}


def _merged(episode: Registration, now: Sighting, before: Sighting | None) -> dict[str, str]:
    """The first copy's metadata stands. Only edits made where it now lives can change it."""
    found = now.metadata
    earlier = before.metadata if before and episode.place == now.place else found
    edited = {name for name in earlier | found if earlier.get(name) != found.get(name)}
    return found | {name: value for name, value in episode.metadata.items() if name not in edited}


def _listing(found: Identity, before: Sighting | None) -> tuple[str | None, dict[str, str]]:
    """What spares the next run from reading the source, and the metadata that is in there."""
    if origin := found.file.origin:
        return origin.listing(), found.file.listed_metadata
    if found.described:
        return json.dumps(found.described), dict(found.described)
    if before and before.listing and found.described is None:
        return before.listing, json.loads(before.listing)
    return None, {}
