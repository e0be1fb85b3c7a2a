"""Find recordings, and tell those that are finished from those still being written."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from hflow.catalog.layout import MARKER
from hflow.errors import UsageError
from hflow.store import Location, Stat
from hflow.units import SECOND

SUFFIXES = (".mcap", ".mcap.zstd", ".mcap.zst")
RECORDING_FLAGS = ("__recording__", ".recording")


@dataclass(frozen=True)
class SourceFile:
    location: Location
    stat: Stat

    @classmethod
    def at(cls, location: Location) -> "SourceFile":
        return cls(location, location.stat())

    def is_unchanged(self) -> bool:
        try:
            return self.location.stat() == self.stat
        except FileNotFoundError:
            return False


class Neighbours:
    """The files beside a recording, by lower-case name. Each folder is listed once."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, str]] = {}

    def learn(self, folder: Location, names: Iterable[str]) -> None:
        self._folders[folder.uri] = {name.lower(): name for name in names}

    def find(self, folder: Location, names: Sequence[str]) -> list[Location]:
        if folder.uri not in self._folders:
            try:
                self.learn(folder, folder.names())
            except PermissionError:
                self.learn(folder, [])
        present = self._folders[folder.uri]
        return [folder / present[name] for name in map(str.lower, names) if name in present]


def find_recordings(
    sources: Sequence[Location], neighbours: Neighbours, problems: list[str]
) -> list[SourceFile]:
    """Each file named, and each MCAP file under each folder. Hidden files are passed over."""
    folders = {source for source in sources if not source.is_file()}
    for source in sources:
        if source in folders and not source.is_folder():
            raise UsageError(f"{source}: there is no such file or folder. Check the path.")
        if source in folders and (source / MARKER).is_file() and (source / "catalog").is_folder():
            raise UsageError(f"{source} is a workspace, not recordings. Give it with -w.")
    found: dict[Location, SourceFile] = {}
    for source in sources:
        listed = _walk(source, neighbours, problems) if source in folders else [(source, None)]
        for location, stat in listed:
            try:
                found[location] = SourceFile(location, stat or location.stat())
            except OSError as error:
                problems.append(f"{location}: {error.strerror}")
    return list(found.values())


def why_unfinished(file: SourceFile, neighbours: Neighbours, settle_s: float) -> str | None:
    flags = (*RECORDING_FLAGS, f"{file.location.name}.recording")
    for flag in neighbours.find(file.location.parent, flags):
        return f"{flag.name} is beside it; if the recorder crashed, delete that file"
    if settle_s and time.time() - file.stat.modified_ns / SECOND < settle_s:
        return f"it changed in the last {settle_s:g} s"
    return None


def _walk(
    top: Location, neighbours: Neighbours, problems: list[str]
) -> Iterator[tuple[Location, Stat | None]]:
    for listing in top.walk():
        if listing.error:
            problems.append(f"{listing.folder}: {listing.error.strerror}")
        elif MARKER in listing.files and "catalog" in listing.folders:
            listing.folders.clear()
        else:
            neighbours.learn(listing.folder, listing.files)
            for name, stat in listing.files.items():
                if name.lower().endswith(SUFFIXES) and not name.startswith("."):
                    yield listing.folder / name, stat
