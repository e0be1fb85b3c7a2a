"""Where one imported episode comes from: all that is needed to name it and to convert it."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from hflow.container import Damage
from hflow.errors import DecodeError
from hflow.importers.formats import (
    ENDINGS,
    FOLDER_FORMATS,
    TAKEN_BY,
    formats_of_file,
    importer_of,
    stem_of,
)
from hflow.importers.interface import Options, Part, Warn
from hflow.importers.recording import Recording
from hflow.importers.source import Source
from hflow.importers.stamp import Stamp, recording_at
from hflow.store import Location, Stat

UNREADABLE = "unreadable"
PROFILES = {"ros1": "ros1", "rosbag2": "ros2"}
DEFAULTS = Options()


@dataclass(frozen=True)
class Origin:
    format: str
    location: Location
    part: Part
    stats: Mapping[str, Stat | None]
    """Of the part's files and context. None for one that is missing."""
    hashes: dict[str, str] = field(default_factory=dict)
    """Of its files, filled in as they become known."""
    elsewhere: Mapping[str, Location] = field(default_factory=dict)
    """Where they are, if they are copies that a workspace has kept."""

    @classmethod
    def parse(cls, format: str, location: Location, listing: str) -> Self:
        values = json.loads(listing)
        part = values["part"] | {key: tuple(values["part"][key]) for key in ("files", "context")}
        stats = {name: stat and Stat(**stat) for name, stat in values["stats"].items()}
        return cls(format, location, Part(**part), stats, values["hashes"])

    def listing(self) -> str:
        values = {"part": self.part, "stats": self.stats, "hashes": self.hashes}
        return json.dumps(values, sort_keys=True, default=_plain)

    @property
    def files(self) -> dict[str, Stat]:
        """Those that hold its data and are there."""
        return {name: stat for name in self.part.files if (stat := self.stats[name])}

    @property
    def size_bytes(self) -> int:
        return self.part.size_bytes or sum(stat.size_bytes for stat in self.files.values())

    @property
    def name(self) -> str:
        """What people would call the episode."""
        is_version = re.fullmatch(r"\d+\.\d+\.\d+", self.location.name)  # as RLDS has its folders
        stem = stem_of((self.location.parent if is_version else self.location).name)
        return "-".join(filter(None, (stem, self.part.name)))

    def sha256(self, options: Options = DEFAULTS) -> str:
        """The hash of its one file, or else of its files' hashes, its name, place and options."""
        hashes = [self.hashes[name] for name in self.files]
        chosen = {
            name: value
            for name, value in vars(options).items()
            if value != getattr(DEFAULTS, name) and self.format in TAKEN_BY[name]
        }
        if len(hashes) == 1 and not self.part.name and not chosen:
            return hashes[0]
        return derived_sha256(hashes, self.part.name + self.part.place, chosen)

    def source(self) -> Source:
        """As it is now."""
        if self.format in FOLDER_FORMATS:
            return Source(self.location, "", self.elsewhere)
        return Source(self.location.parent, self.location.name, self.elsewhere)

    def agrees_with(self, source: Source) -> bool:
        return all(source.stat(name) == stat for name, stat in self.stats.items())

    def convert(
        self, target: Path, options: Options = DEFAULTS, described: Mapping[str, str] | None = None
    ) -> Recording:
        """Write the episode as MCAP. What stops its importer is damage, and no error.

        A file that is to last is `described` by what is known from outside the original.
        """
        source = self.source()
        source.stats |= self.stats
        stamp, profile = Stamp(self.sha256(options), described or {}), PROFILES.get(self.format, "")
        with recording_at(target, stamp, profile, is_scratch=described is None) as out:
            try:
                importer_of(self.format).convert(source, self.part, out, options)
            except DecodeError as error:
                out.damage.append(Damage(UNREADABLE, str(error)))
            out.metadata.setdefault("imported_from", self.format)
        return out


def origins_in(source: Source, warn: Warn) -> list[Origin]:
    """A source's episodes. Raises DecodeError if it is in no known format, or cannot be listed."""
    if source.name:
        formats = formats_of_file(source.name)
        source.stat(source.name)  # before it is read, so that a change meanwhile shows
    else:
        formats = [each for each, names in FOLDER_FORMATS.items() if all(map(source.has, names))]
    for format in formats:
        if (importer := importer_of(format)).recognises(source):
            return [_origin(format, source, part) for part in importer.episodes(source, warn)]
    if formats:
        raise DecodeError(f"it is not laid out as {' or '.join(formats)}")
    raise DecodeError(f"its name does not end as a known format's does: {', '.join(ENDINGS)}")


def derived_sha256(*what: object) -> str:
    return hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()


def _origin(format: str, source: Source, part: Part) -> Origin:
    stats = {name: source.stat(name) for name in (*part.files, *part.context)}
    return Origin(format, source.location, part, stats)


def _plain(value: object) -> dict[str, object]:
    return dict(value) if isinstance(value, Mapping) else vars(value)
