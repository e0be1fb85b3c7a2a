"""Give each recording its episode id, and work out what the catalog should learn of it.

A file whose size and modification time are catalogued is not read. Nothing is written here.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from hflow.catalog.reader import Reader
from hflow.catalog.records import Row, Rows
from hflow.errors import DecodeError
from hflow.run.sources.discovery import Neighbours, SourceFile, find_recordings, why_unfinished
from hflow.run.sources.hashing import OnHashed, episode_id_of, hash_sources
from hflow.run.sources.parts import is_still_there, parts_in, parts_seen
from hflow.run.sources.paths import RECORDER_LAYOUT, compile_pattern, fields_of_path
from hflow.run.sources.sidecars import SidecarReader
from hflow.store import Location, Stat, locate
from hflow.units import plural

Place = tuple[str, str | None]
"""A source's URI, and the part if it holds several episodes."""


@dataclass(frozen=True)
class SourceOptions:
    path_pattern: str | None = None
    settle_s: float = 0.0
    part: str | None = None
    """Take only this episode of a source that holds several."""
    most_new: int | None = None
    """Further recordings that would have to be read are postponed."""
    known_finished: bool = False
    """The caller has seen that nothing writes to them any more, whatever flags were left."""


@dataclass
class Intake:
    episodes: dict[str, Row] = field(default_factory=dict)
    """The episodes in scope, as rows of `registrations`."""
    files: dict[str, SourceFile] = field(default_factory=dict)
    """For each of them, a file that still holds it."""
    copies: list[tuple[str, SourceFile]] = field(default_factory=list)
    """Every file that holds one of them."""
    new: set[str] = field(default_factory=set)
    rows: Rows = field(default_factory=lambda: defaultdict(list))
    """What to commit."""
    deferred: dict[str, str] = field(default_factory=dict)
    postponed: int = 0
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    scope: str = "true"
    """The episodes as a SQL condition, for the reader that they were taken in with."""
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    changed_fields: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """Of episodes that were catalogued already, where no person's label hides the change."""

    def load(self, reader: Reader, scope: str) -> list[Row]:
        """Add the catalogued episodes that fit a SQL condition, with people's labels of them."""
        rows = reader.fetch(f"FROM stored.episodes WHERE {scope}")
        self.episodes.update({row["episode_id"]: row for row in rows})
        for row in reader.stream(f"FROM stored.labelled WHERE {scope}"):
            self.labels[row["episode_id"]] = row["metadata"]
        return rows

    def metadata_of(self, episode_id: str) -> dict[str, str]:
        """All that comes from outside the recording."""
        return {**self.episodes[episode_id]["metadata"], **self.labels.get(episode_id, {})}

    def name_of(self, episode_id: str) -> str:
        """For messages: its source, and the part if that holds several episodes."""
        return "#".join(filter(None, _home_of(self.episodes[episode_id])))


def take_in(
    reader: Reader,
    sources: Sequence[Location] | None,
    options: SourceOptions,
    on_hashed: OnHashed,
    episodes: Collection[str] | None = None,
) -> Intake:
    """With no `sources`, the scope is these catalogued `episodes`, or else all of them."""
    registrar = _Registrar(reader, options)
    intake = registrar.intake
    files = registrar.files_of(episodes) if sources is None else registrar.files_in(sources)
    files = [file for file in files if options.part in (None, file.part)]
    hashes = registrar.hashes(files, on_hashed)
    ids = {file: episode_id_of(file, sha256) for file, sha256 in hashes.items()}
    registrar.load_episodes(episodes if sources is None else ids.values())
    for file in files:
        if file in ids and (sources is not None or ids[file] in intake.episodes):
            registrar.register(file, ids[file], hashes[file])
    if registrar.unmatched:
        intake.warnings.append(
            f"the path pattern does not fit {plural(len(registrar.unmatched), 'file')}, "
            f"such as {registrar.unmatched[0]}"
        )
    intake.warnings[:] = dict.fromkeys(intake.warnings)
    return intake


class _Registrar:
    def __init__(self, reader: Reader, options: SourceOptions) -> None:
        self.intake = Intake()
        self.unmatched: list[Location] = []
        self._reader = reader
        self._seen_at: dict[Place, Row] = {}
        self._parts_seen: dict[str, list[Row]] = defaultdict(list)
        """The sightings in each source of another format, oldest first."""
        self._pattern = compile_pattern(options.path_pattern) if options.path_pattern else None
        self._settle_s, self._most_new = options.settle_s, options.most_new
        self._known_finished = options.known_finished
        self._neighbours = Neighbours()
        self._sidecars = SidecarReader(self._neighbours)
        self._changed: set[str] = set()
        self._stamped: dict[SourceFile, Mapping[str, str]] = {}

    def files_of(self, episodes: Collection[str] | None) -> list[SourceFile]:
        place, scope = "concat(uri, '#', part)", self._reader.among("episode_id", episodes)
        ever = f"{place} IN (SELECT {place} FROM stored.sources WHERE {scope})"
        self._load_sightings("true" if episodes is None else ever)
        files = []
        for row in self._seen_at.values():
            with suppress(FileNotFoundError, PermissionError):
                files += [] if row["format"] else [SourceFile.at(locate(row["uri"]))]
        for sightings in self._parts_seen.values():
            files += parts_seen(sightings, self.intake)
        return list(filter(self._is_finished, files))

    def files_in(self, sources: Sequence[Location]) -> list[SourceFile]:
        found = find_recordings(sources, self._neighbours)
        self.intake.warnings += found.warnings
        self.intake.errors += found.errors
        if not (found.mcap or found.others):
            self.intake.warnings.append(
                f"there are no recordings in {', '.join(map(str, sources))}"
            )
        if found.split_bags:
            bags = f"{plural(len(found.split_bags), 'split bag')}, such as {found.split_bags[0]}"
            self.intake.warnings.append(
                f"each MCAP file is an episode, even in {bags}. `hflow import` joins a bag's files."
            )
        uris = (location.uri for location in (*found.mcap, *found.others))
        self._load_sightings(self._reader.among("uri", uris))
        files, named = list(found.mcap.values()), set(sources)
        for location, source in found.others.items():
            sightings = self._parts_seen[location.uri]
            files += parts_in(source, sightings, self.intake, is_named=location in named)
        return list(filter(self._is_finished, files))

    def hashes(self, files: list[SourceFile], on_hashed: OnHashed) -> dict[SourceFile, str]:
        hashes = {file: sha256 for file in files if (sha256 := self._catalogued_hash(file))}
        unknown = [file for file in files if file not in hashes]
        read = hash_sources(unknown[: self._most_new], on_hashed)
        self.intake.postponed = len(unknown) - len(unknown[: self._most_new])
        self.intake.errors += read.errors
        self.intake.deferred |= read.changing
        self._stamped = read.described
        return hashes | read.known

    def load_episodes(self, ids: Iterable[str] | None) -> None:
        self.intake.scope = self._reader.among("episode_id", ids)
        rows = self.intake.load(self._reader, self.intake.scope)
        if homes := set(map(_home_of, rows)) - self._seen_at.keys():
            self._load_sightings(self._reader.among("uri", {uri for uri, _ in homes}))

    def register(self, file: SourceFile, episode_id: str, sha256: str) -> None:
        place, origin = (file.location.uri, file.part), file.origin
        before = self._seen_at.get(place)
        listing, listed = self._listing(file, before)
        sighting = {
            "episode_id": episode_id,
            "uri": file.location.uri,
            "format": origin.format if origin else None,
            "part": file.part,
            "listing": listing,
            "sha256": sha256,
            **vars(file.stat),
            "path_metadata": self._path_fields(file.location, before),
            "sidecar_metadata": self._sidecar_fields(file.location, listed, before),
        }
        self.intake.files.setdefault(episode_id, file)
        self.intake.copies.append((episode_id, file))
        if episode_id not in self.intake.episodes:
            self.intake.new.add(episode_id)
            self.intake.episodes[episode_id] = {
                "episode_id": episode_id,
                **_as_home(sighting),
                "source_sha256": sha256,
                "source_bytes": file.stat.size_bytes,
                "metadata": {},
            }
            self._note_change(episode_id)
        self._seen_at[place] = sighting
        episode = self.intake.episodes[episode_id]
        home = episode["source_uri"]
        if _home_of(episode) != place and not self._is_at_home(episode):
            episode |= _as_home(sighting)
            self._note_change(episode_id)
        if sighting != before:
            self.intake.rows["sources"].append(sighting)
            was_this = before and before["episode_id"] == episode_id
            self._merge(sighting, before if was_this else None, home)

    def _load_sightings(self, condition: str) -> None:
        for row in self._reader.stream(f"""
            SELECT * EXCLUDE (run_id, "commit") FROM (
                SELECT DISTINCT ON (uri, part) * FROM stored.sources
                WHERE {condition} ORDER BY uri, part, "commit" DESC
            ) ORDER BY "commit", uri, part"""):
            self._seen_at[row["uri"], row["part"]] = row
            if row["format"]:
                self._parts_seen[row["uri"]].append(row)

    def _is_finished(self, file: SourceFile) -> bool:
        if self._known_finished or self._catalogued_hash(file):
            return True
        if why := why_unfinished(file, self._neighbours, self._settle_s):
            self.intake.deferred[file.location.uri] = why
        return not why

    def _merge(self, sighting: Row, before: Row | None, home: str) -> None:
        """The first copy's metadata stands. Only edits made where it now lives can change it."""
        episode_id = sighting["episode_id"]
        episode = self.intake.episodes[episode_id]
        found, metadata, was = _fields_of(sighting), episode["metadata"], episode["metadata"]
        if before and _home_of(episode) == (sighting["uri"], sighting["part"]):
            earlier = _fields_of(before)
            edited = {name for name in earlier | found if earlier.get(name) != found.get(name)}
            metadata = {name: value for name, value in metadata.items() if name not in edited}
        episode["metadata"] = found | metadata
        for name in sorted(name for name in found if found[name] != episode["metadata"][name]):
            self.intake.warnings.append(
                f"{sighting['uri']} is the same recording as {home}, but its {name} "
                f"is {found[name]!r}. The first, {episode['metadata'][name]!r}, stands."
            )
        now, labels = episode["metadata"], self.intake.labels.get(episode_id, {})
        if changed := {name for name in was | now if was.get(name) != now.get(name)}:
            self._note_change(episode_id)
            if episode_id not in self.intake.new and (visible := changed - labels.keys()):
                fields = self.intake.changed_fields.setdefault(episode_id, {})
                fields |= {name: now.get(name) for name in visible}

    def _note_change(self, episode_id: str) -> None:
        if episode_id not in self._changed:
            self._changed.add(episode_id)
            self.intake.rows["registrations"].append(self.intake.episodes[episode_id])

    def _is_at_home(self, episode: Row) -> bool:
        home = self._seen_at[_home_of(episode)]
        return home["episode_id"] == episode["episode_id"] and is_still_there(home)

    def _catalogued_hash(self, file: SourceFile) -> str | None:
        if origin := file.origin:
            return origin.sha256() if origin.files.keys() <= origin.hashes.keys() else None
        row = self._seen_at.get((file.location.uri, None))
        if row and Stat(row["size_bytes"], row["modified_ns"], row["etag"]) == file.stat:
            return str(row["sha256"])
        return None

    def _path_fields(self, location: Location, before: Row | None) -> dict[str, str]:
        """What an earlier pattern found is kept until another pattern fits."""
        if self._pattern and (fields := fields_of_path(location.uri, self._pattern)) is not None:
            return fields
        if self._pattern:
            self.unmatched.append(location)
        if before:
            return dict(before["path_metadata"])
        return fields_of_path(location.uri, RECORDER_LAYOUT) or {}

    def _listing(self, file: SourceFile, before: Row | None) -> tuple[str | None, dict[str, str]]:
        """What spares the next run from reading the source, and the metadata that is in there."""
        if file.origin:
            return file.origin.listing(), file.listed_metadata
        if stamped := self._stamped.get(file):
            return json.dumps(stamped), dict(stamped)
        if before and before["listing"] and file not in self._stamped:
            return before["listing"], json.loads(before["listing"])
        return None, {}

    def _sidecar_fields(
        self, location: Location, listed: dict[str, str], before: Row | None
    ) -> dict[str, str]:
        try:
            return listed | self._sidecars.fields_for(location)
        except DecodeError as error:
            self.intake.warnings.append(f"{error}. Mend it and run again; no video is redone.")
            return before["sidecar_metadata"] if before else listed


def _home_of(episode: Row) -> Place:
    return episode["source_uri"], episode["source_part"]


def _as_home(sighting: Row) -> Row:
    return {f"source_{name}": sighting[name] for name in ("uri", "format", "part")}


def _fields_of(sighting: Row) -> dict[str, str]:
    return {**sighting["path_metadata"], **sighting["sidecar_metadata"]}
