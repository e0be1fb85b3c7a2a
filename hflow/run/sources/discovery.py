"""Find recordings by their names, and tell those that are finished from those still in writing."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hflow.catalog.layout import MARKER
from hflow.container.names import MCAP_ENDINGS
from hflow.episode.metadata import as_fields
from hflow.errors import UsageError
from hflow.importers import formats
from hflow.importers.origin import Origin
from hflow.importers.source import Source
from hflow.importers.splits import INDEX, pieces_of
from hflow.record.flag import is_abandoned
from hflow.run.sources.previews import Recordings
from hflow.store import DiskLocation, Location, Stat
from hflow.store.location import Listing
from hflow.units import SECOND, plural

RECORDING_FLAGS = ("__recording__", ".recording")
ACTIVE = ".bag.active"
NOT_UTF8 = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class SourceFile:
    """Where an episode is: an MCAP file, or a part of a source in another format."""

    location: Location
    stat: Stat
    """Of a part: its share of the bytes, and the latest time at which its files changed."""
    part: str | None = None
    origin: Origin | None = field(default=None, compare=False)

    @classmethod
    def at(cls, location: Location) -> "SourceFile":
        return cls(location, location.stat())

    @classmethod
    def of(cls, origin: Origin, etag: str | None = None) -> "SourceFile":
        modified_ns = max((stat.modified_ns for stat in origin.files.values()), default=0)
        stat = Stat(origin.size_bytes, modified_ns, etag)
        return cls(origin.location, stat, origin.part.name or None, origin)

    def __str__(self) -> str:
        return f"{self.location}#{self.part}" if self.part else self.location.uri

    @property
    def listed_metadata(self) -> dict[str, str]:
        """What a dataset's own tables say of the episode."""
        return as_fields(self.origin.part.metadata) if self.origin else {}

    def spellings(self) -> set[str]:
        """Each end of its path, with or without the extension."""
        steps = str(self).split("/")
        tails = ["/".join(steps[start:]) for start in range(len(steps))]
        return {*tails, *map(formats.stem_of, tails)}

    def is_unchanged(self) -> bool:
        if self.origin:
            now = self.origin.source()
            return all(now.stat(name) == stat for name, stat in self.origin.files.items())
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
        present = self._present(folder)
        return [folder / present[name] for name in map(str.lower, names) if name in present]

    def names(self, folder: Location) -> Iterable[str]:
        return self._present(folder).values()

    def _present(self, folder: Location) -> dict[str, str]:
        if folder.uri not in self._folders:
            try:
                self.learn(folder, folder.names())
            except PermissionError:
                self.learn(folder, [])
        return self._folders[folder.uri]


@dataclass
class Found:
    mcap: dict[Location, SourceFile] = field(default_factory=dict)
    others: dict[Location, Source] = field(default_factory=dict)
    split_bags: list[Location] = field(default_factory=list)
    """The folders in which several of the MCAP files are pieces of one bag."""
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def find_recordings(sources: Sequence[Location], neighbours: Neighbours) -> Found:
    """Each file named, and each recording under each folder. Hidden files are passed over."""
    folders = {source for source in sources if not source.is_file()}
    for source in sources:
        if source in folders and not source.is_folder():
            raise UsageError(f"{source}: there is no such file or folder. Check the path.")
        if source in folders and (source / MARKER).is_file() and (source / "catalog").is_folder():
            raise UsageError(f"{source} is a workspace, not recordings. Give it with -w.")
    search = _Search(neighbours)
    for source in sources:
        if source in folders:
            search.walk(source)
        else:
            search.add(source, None)
    return search.found


def flags_of(name: str) -> list[str]:
    """The files, in lower case, whose presence says that a recording is being written."""
    return [*RECORDING_FLAGS, f"{name.lower()}.recording"]


def why_unfinished(file: SourceFile, neighbours: Neighbours, settle_s: float) -> str | None:
    for flag in neighbours.find(file.location.parent, flags_of(file.location.name)):
        if not (isinstance(flag, DiskLocation) and is_abandoned(flag.path)):
            return f"{flag.name} is beside it; if the recorder crashed, delete that file"
    if file.location.name.lower().endswith(ACTIVE):
        return "its name ends in .active; if the recorder crashed, rename it to end in .bag"
    if settle_s and time.time() - file.stat.modified_ns / SECOND < settle_s:
        return f"it changed in the last {settle_s:g} s"
    return None


class _Search:
    def __init__(self, neighbours: Neighbours) -> None:
        self.found = Found()
        self._neighbours = neighbours

    def add(self, location: Location, stat: Stat | None) -> None:
        """A file whose name tells no format is taken for MCAP."""
        name = location.name.lower()
        if NOT_UTF8.search(location.uri):
            self.found.errors.append(f"{location.uri!r} is not UTF-8. Rename it.")
        elif name.endswith(MCAP_ENDINGS) or not name.endswith(formats.ENDINGS):
            try:
                self.found.mcap[location] = SourceFile(location, stat or location.stat())
            except OSError as error:
                self.found.errors.append(f"{location}: {error.strerror}")
        else:
            source = Source(location.parent, location.name)
            source.stats |= {source.name: stat} if stat else {}
            if name.endswith(formats.SQLITE_ENDINGS):  # a split bag goes by its first file
                source.name = pieces_of(source, self._neighbours.names(source.folder))[0]
            self.found.others.setdefault(source.location, source)

    def walk(self, top: Location) -> None:
        videos: dict[Location, Stat | None] = {}
        recordings = Recordings()
        for listing in top.walk():
            if listing.error:
                self.found.errors.append(f"{listing.folder}: {listing.error.strerror}")
            elif MARKER in listing.files and "catalog" in listing.folders:
                listing.folders.clear()
            else:
                self._neighbours.learn(listing.folder, listing.files)
                self._take(listing, recordings, videos)
        previews = []
        for video, stat in videos.items():
            if recordings.include(video):
                continue
            if recordings.are_shown_by(video):
                previews.append(video)
            else:
                self.add(video, stat)
        if previews:
            self.found.warnings.append(
                f"passed over as previews of other recordings: {plural(len(previews), 'video')}, "
                f"such as {previews[0]}. To import one, name it or a folder of videos alone."
            )

    def _take(
        self, listing: Listing, recordings: Recordings, videos: dict[Location, Stat | None]
    ) -> None:
        folder, names = listing.folder, []
        if is_dataset(listing):
            self.found.others[folder] = Source(folder)
            recordings.datasets.add(folder.uri)
        for name, stat in listing.files.items():
            if name.lower().endswith(formats.ENDINGS) and not name.startswith("."):
                if name.lower().endswith(formats.VIDEO_ENDINGS):
                    videos[folder / name] = stat
                else:
                    self.add(folder / name, stat)
                    names.append(name)
        if names:
            recordings.files[folder.uri] = names
        if INDEX in listing.files and len(names) > 1:
            first = Source(folder, names[0])
            if first.location in self.found.mcap and len(pieces_of(first, names)) > 1:
                self.found.split_bags.append(folder)


def is_dataset(listing: Listing) -> bool:
    def holds(path: str) -> bool:
        first, _, rest = path.partition("/")
        if rest:
            return first in listing.folders and (listing.folder / path).is_file()
        return first in listing.files

    return any(all(map(holds, paths)) for paths in formats.FOLDER_FORMATS.values())
