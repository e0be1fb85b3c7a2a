"""Take in a run's recordings: each episode with its id, its files and its metadata.

A file whose size and modification time are catalogued is not read. Nothing is written here.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate

from hflow.catalog import queries
from hflow.catalog.reader import Reader
from hflow.catalog.records import Record, Registration, Sighting
from hflow.catalog.retraction import ChangedFields, changed_fields
from hflow.run.sources.discovery import Neighbours, SourceFile, find_recordings, why_unfinished
from hflow.run.sources.hashing import Identity, OnHashed, hash_sources, known_identity
from hflow.run.sources.metadata import compile_pattern, sidecars_of
from hflow.run.sources.originals import kept_files
from hflow.run.sources.parts import Listed, find_part, parts_in, parts_seen, split_part
from hflow.run.sources.registration import register
from hflow.store import Location, locate
from hflow.units import plural


@dataclass(frozen=True)
class SourceOptions:
    path_pattern: str | None = None
    settle_s: float = 0.0
    most_new: int | None = None
    """Further recordings that would have to be read are postponed."""
    known_finished: bool = False
    """The caller has seen that nothing writes to them any more, whatever flags were left."""
    needs_sidecars: bool = False
    """A transform goes by their fields, so a recording whose sidecar is unsound has to wait."""
    settled: frozenset[str] = frozenset()
    """The files and folders that are said to be complete, to which `settle_s` does not apply."""
    leaves_mcap_unhashed: bool = False
    """New MCAP files are only listed, for whoever ingests them to hash."""


@dataclass(frozen=True)
class Intake:
    episodes: Mapping[str, Registration]
    labels: Mapping[str, Mapping[str, str]]
    """People's, by episode."""
    files: Mapping[str, Sequence[SourceFile]] = field(default_factory=dict)
    """For each episode that can still be read, the files that hold it."""
    new: frozenset[str] = frozenset()
    records: Sequence[Record] = ()
    """What to commit."""
    changed_fields: ChangedFields = field(default_factory=dict)
    """Of episodes that were catalogued already, where no person's label hides the change."""
    deferred: Mapping[str, str] = field(default_factory=dict)
    """Why each of these files seems to be still in the writing."""
    postponed: int = 0
    warnings: Sequence[str] = ()
    errors: Sequence[str] = ()
    is_everything: bool = False
    revoked: frozenset[str] = frozenset()
    """In the whole workspace, with those that its records will revoke. Planning fills this in."""
    unhashed: Mapping[SourceFile, Sequence[str]] = field(default_factory=dict)
    """The files that were left unhashed, each with the names of its sidecars."""

    @property
    def scope(self) -> Collection[str] | None:
        """Its episodes, as the catalog's queries take them."""
        return None if self.is_everything else self.episodes.keys()

    def metadata_of(self, episode_id: str) -> tuple[Mapping[str, str], Mapping[str, str]]:
        """What sidecars and its path say of it, and what people do."""
        return self.episodes[episode_id].metadata, self.labels.get(episode_id, {})


def recall(reader: Reader, episodes: Collection[str]) -> Intake:
    """From the catalog alone, without a look at their sources."""
    return Intake(queries.registrations(reader, episodes), queries.labels(reader, episodes))


def with_metadata_of(reader: Reader, intake: Intake, episodes: Collection[str]) -> Intake:
    """The intake, with what the catalog now says of some of its episodes."""
    if not episodes:
        return intake
    now = recall(reader, episodes)
    labels = {**intake.labels, **{each: now.labels.get(each, {}) for each in episodes}}
    return replace(intake, episodes={**intake.episodes, **now.episodes}, labels=labels)


def take_in(
    reader: Reader,
    sources: Sequence[Location] | None,
    options: SourceOptions | None = None,
    on_hashed: OnHashed = lambda *counts: None,
    episodes: Collection[str] | None = None,
) -> Intake:
    """The recordings in `sources`, and these catalogued `episodes`. With neither, all episodes."""
    options = options or SourceOptions()
    if options.path_pattern:
        compile_pattern(options.path_pattern)  # so that a wrong one is refused before any reading
    if sources is None:
        sightings, neighbours = queries.sightings_around(reader, episodes), Neighbours()
        listed = _files_seen(sightings)
    else:
        listed, sightings, neighbours = _files_in(reader, sources)
    files = listed.files

    seen = {sighting.place: sighting for sighting in sightings}
    known = {f: found for f in files if (found := known_identity(f, seen))}
    unknown = [file for file in files if file not in known]
    unfinished = {} if options.known_finished else _unfinished(unknown, neighbours, options)
    finished = [file for file in unknown if file not in unfinished]
    taken = finished[: options.most_new]
    unhashed = {f: None for f in taken if options.leaves_mcap_unhashed and not f.origin}
    hashed = hash_sources([file for file in taken if file not in unhashed], on_hashed)
    identities = [found for f in files if (found := known.get(f) or hashed.identities.get(f))]

    if sources is None:
        catalogued = queries.registrations(reader, episodes)
        identities = [each for each in identities if each.episode_id in catalogued]
    else:
        episodes = {*(episodes or ()), *(each.episode_id for each in identities)}
        catalogued = queries.registrations(reader, episodes)
    intake = intake_of(reader, identities, sightings, neighbours, options, catalogued, episodes)
    return replace(
        intake,
        deferred={f.location.uri: why for f, why in unfinished.items()} | hashed.changing,
        postponed=len(finished) - len(taken),
        unhashed={file: _sidecar_names(file.location, neighbours) for file in unhashed},
        warnings=tuple(dict.fromkeys([*listed.warnings, *intake.warnings])),
        errors=(*listed.errors, *hashed.errors, *intake.errors),
    )


def intake_of(
    reader: Reader,
    identities: Sequence[Identity],
    sightings: Sequence[Sighting],
    neighbours: Neighbours,
    options: SourceOptions,
    catalogued: Mapping[str, Registration],
    episodes: Collection[str] | None,
    afresh: Container[str] = (),
) -> Intake:
    """Of files with ids. `catalogued` has what is known of the `episodes`, which cover theirs.

    Some episodes are registered `afresh`, as if none of their files had been seen before.
    """
    pattern = compile_pattern(options.path_pattern) if options.path_pattern else None
    labels = queries.labels(reader, episodes)
    homes = {catalogued[i.episode_id].place for i in identities if i.episode_id in catalogued}
    if homes := homes - {sighting.place for sighting in sightings}:
        sightings = [*sightings, *queries.sightings_at(reader, {uri for uri, _ in homes})]
    standing = catalogued
    if afresh:
        standing = {each: own for each, own in catalogued.items() if each not in afresh}
        sightings = [each for each in sightings if each.episode_id not in afresh]
    registered = register(
        identities, standing, sightings, neighbours, pattern, options.needs_sidecars
    )
    now = {**catalogued, **registered.episodes} if afresh else registered.episodes

    kept = kept_copies(reader, now.keys() - registered.files.keys())
    return Intake(
        episodes=now,
        labels=labels,
        files={**registered.files, **{episode_id: [file] for episode_id, file in kept.items()}},
        new=frozenset(now.keys() - catalogued.keys()),
        records=registered.records,
        changed_fields=changed_fields(catalogued, now, labels),
        warnings=registered.warnings,
        errors=registered.errors,
        is_everything=episodes is None,
    )


def _sidecar_names(recording: Location, neighbours: Neighbours) -> list[str]:
    return [each.name for each in neighbours.find(recording.parent, sidecars_of(recording.name))]


def kept_copies(reader: Reader, episodes: Collection[str]) -> dict[str, SourceFile]:
    """Of those episodes whose originals the workspace keeps."""
    originals = queries.originals(reader, episodes) if episodes else []
    imported = {each.episode_id for each in originals if each.name is not None}
    listings = queries.last_listings(reader, imported) if imported else {}
    return kept_files(reader.store, originals, listings)


def _files_seen(sightings: Sequence[Sighting]) -> Listed:
    files = []
    for sighting in (each for each in sightings if not each.format):
        with suppress(FileNotFoundError, PermissionError):
            files.append(SourceFile.at(locate(sighting.uri)))
    return Listed.joined([Listed(files), *map(parts_seen, _of_parts(sightings).values())])


def _files_in(
    reader: Reader, sources: Sequence[Location]
) -> tuple[Listed, list[Sighting], Neighbours]:
    wanted = [split_part(source) for source in sources]
    sources = list(dict.fromkeys(location for location, _ in wanted))
    found = find_recordings(sources)
    warnings = list(found.warnings)
    if sources and not (found.mcap or found.others):
        warnings.append(f"there are no recordings in {', '.join(map(str, sources))}")
    if found.split_bags:
        bags = f"{plural(len(found.split_bags), 'split bag')}, such as {found.split_bags[0]}"
        warnings.append(
            f"each MCAP file is an episode, even in {bags}. `hflow import` joins a bag's files."
        )
    sightings = queries.sightings_at(reader, (each.uri for each in (*found.mcap, *found.others)))
    of_parts, named = _of_parts(sightings), set(sources)
    parts = (
        parts_in(source, of_parts[location.uri], is_named=location in named)
        for location, source in found.others.items()
    )
    listed = Listed.joined([Listed([*found.mcap.values()], warnings, found.errors), *parts])
    return _only(wanted, listed), sightings, found.neighbours


def _only(wanted: Sequence[tuple[Location, str | None]], listed: Listed) -> Listed:
    """Of a source that is named only with parts, those parts."""
    if all(part is None for _, part in wanted):
        return listed

    def under(*places: Location) -> list[SourceFile]:
        starts = tuple(f"{place.uri.rstrip('/')}/" for place in places)
        return [file for file in listed.files if f"{file.location.uri}/".startswith(starts)]

    files = under(*(location for location, part in wanted if part is None))
    for location, part in (each for each in wanted if each[1] is not None):
        files.append(find_part(replace(listed, files=under(location)), location, part))
    return replace(listed, files=list(dict.fromkeys(files)))


def _of_parts(sightings: Iterable[Sighting]) -> dict[str, list[Sighting]]:
    """Those in each source of another format."""
    by_source = defaultdict(list)
    for sighting in (each for each in sightings if each.format):
        by_source[sighting.uri].append(sighting)
    return by_source


def _unfinished(
    files: Iterable[SourceFile], neighbours: Neighbours, options: SourceOptions
) -> dict[SourceFile, str]:
    def settle_s(file: SourceFile) -> float:
        places = accumulate(file.location.uri.split("/"), "{}/{}".format) if options.settled else ()
        return options.settle_s if options.settled.isdisjoint(places) else 0

    return {f: why for f in files if (why := why_unfinished(f, neighbours, settle_s(f)))}
