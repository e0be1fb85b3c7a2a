"""Where one imported episode comes from: all that is needed to name it and to convert it."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from hflow.catalog.records import from_stored
from hflow.errors import DecodeError, HflowError, LimitError
from hflow.importers.interface import Importer, Part, Warn
from hflow.importers.registry import importer_of, recognised, stem_of
from hflow.importers.source import LocatedSource
from hflow.importers.writer import EpisodeWriter, Stamp, writing_episode
from hflow.plugins import options_of, with_options
from hflow.steps.identity import as_plain_data
from hflow.store import Location, Stat
from hflow.video.records import OVER_LIMIT

UNREADABLE = "unreadable"
LISTING_VERSION = "listing_version"
"""Among a part's details, where every release keeps it."""


@dataclass(frozen=True)
class Origin:
    format: str
    location: Location
    part: Part
    stats: Mapping[str, Stat | None]
    """Of the part's files and context. None for one that is missing."""
    is_folder: bool
    hashes: dict[str, str] = field(default_factory=dict)
    """Of its files, filled in as they become known."""
    elsewhere: Mapping[str, Location] = field(default_factory=dict)
    """Where they are, if they are copies that a workspace has kept."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those that `hflow import` was given, and that differ from the importer's defaults."""

    @classmethod
    def parse(cls, format: str, location: Location, listing: str) -> Self:
        values = json.loads(listing)
        part = values["part"] | {key: tuple(values["part"][key]) for key in ("files", "context")}
        stats = {name: stat and from_stored(Stat, stat) for name, stat in values["stats"].items()}
        is_folder = values.get("is_folder", location.name not in stats)
        return cls(format, location, from_stored(Part, part), stats, is_folder, values["hashes"])

    def listing(self) -> str:
        values = {"part": self.part, "stats": self.stats, "hashes": self.hashes}
        if self.is_folder == (self.location.name in self.stats):  # as a rule, only a file is there
            values["is_folder"] = self.is_folder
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

    @property
    def importer(self) -> Importer:
        if (importer := importer_of(self.format)) is None:
            raise HflowError(
                f"{self.location} is in the format {self.format!r}, whose importer is not "
                "installed or is broken. Install the package that adds it."
            )
        return with_options(importer, self.options)

    def sha256(self) -> str:
        """The hash of its one file, or else of its files' hashes, its name, place and options."""
        hashes = [self.hashes[name] for name in self.files]
        chosen = {name: as_plain_data(value) for name, value in self.options.items()}
        if len(hashes) == 1 and not (self.part.name or self.part.place or chosen):
            return hashes[0]
        return derived_sha256(hashes, self.part.name + self.part.place, chosen)

    def source(self) -> LocatedSource:
        """As it is now."""
        if self.is_folder:
            return LocatedSource(self.location, "", self.elsewhere)
        return LocatedSource(self.location.parent, self.location.name, self.elsewhere)

    def agrees_with(self, source: LocatedSource) -> bool:
        """Whether listing the source again would give the same."""
        importer = importer_of(self.format)
        if importer and self.part.details.get(LISTING_VERSION, 1) < importer.listing_version:
            return False
        return all(source.stat(name) == stat for name, stat in self.stats.items())

    def convert(self, target: Path, described: Mapping[str, str] | None = None) -> EpisodeWriter:
        """Write the episode as MCAP. What stops its importer is damage, and no error.

        A file that is to last is `described` by what is known from outside the original.
        """
        source = self.source()
        source.stats |= self.stats
        stamp, importer = Stamp(self.sha256(), described or {}), self.importer
        with writing_episode(target, stamp, importer.profile, is_scratch=described is None) as out:
            try:
                importer.convert(source, self.part, out)
            except LimitError as error:
                out.quarantine(OVER_LIMIT, f"{error}. Correct that figure, or split the data up")
            except DecodeError as error:
                out.quarantine(UNREADABLE, str(error))
            out.metadata.setdefault("imported_from", self.format)
        return out


def origins_in(source: LocatedSource, warn: Warn, options: Mapping[str, object]) -> list[Origin]:
    """A source's episodes. Raises DecodeError if it is in no known format, or cannot be listed."""
    if source.name:
        source.stat(source.name)  # before it is read, so that a change meanwhile shows
    format, importer = recognised(source, options)
    defaults = options_of(importer_of(format))
    chosen = {name: v for name, v in options_of(importer).items() if v != defaults[name]}
    parts = list(importer.episodes(source, warn))
    _require_catalogable(format, parts)
    if (version := importer.listing_version) > 1:
        parts = [replace(p, details={**p.details, LISTING_VERSION: version}) for p in parts]
    return [
        Origin(
            format,
            source.location,
            part,
            {name: source.stat(name) for name in (*part.files, *part.context)},
            is_folder=not source.name,
            options=chosen,
        )
        for part in parts
    ]


def derived_sha256(*what: object) -> str:
    return hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()


def _require_catalogable(format: str, parts: list[Part]) -> None:
    """So that a plug-in's mistake costs its own source, and not the run."""
    if len({part.name for part in parts}) < len(parts):
        raise HflowError(f"the importer {format} gives two of its episodes the same name")
    try:
        json.dumps(parts, sort_keys=True, default=_plain)
    except (TypeError, ValueError) as error:
        raise HflowError(f"the importer {format} lists what JSON cannot hold: {error}") from error


def _plain(value: object) -> dict[str, object]:
    return dict(value) if isinstance(value, Mapping) else vars(value)
