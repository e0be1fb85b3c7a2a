"""Find recordings by their names, and tell those that are finished from those still in writing.

MCAP is taken as it is. The installed importers say which other files and folders are recordings,
and which may be only previews. No recording is opened here.
"""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hflow.catalog.layout import MARKER
from hflow.container.records import MCAP_ENDINGS
from hflow.episode.metadata import as_fields
from hflow.errors import UsageError
from hflow.importers import registry
from hflow.importers.origin import Origin
from hflow.importers.source import LocatedSource
from hflow.importers.split_bags import holds_split_mcap
from hflow.record.flag import is_abandoned
from hflow.store import DiskLocation, Location, Stat
from hflow.store.location import Listing
from hflow.units import SECOND, plural, some

RECORDING_FLAGS = ("__recording__", ".recording")
PREVIEW = re.compile(r"(?i)preview|thumb")
NOT_UTF8 = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class SourceFile:
    """Where an episode is: an MCAP file, or a part of a source in another format."""

    location: Location
    stat: Stat
    """Of a part: its share of the bytes, and the latest time at which its files changed."""
    part: str | None = None
    origin: Origin | None = field(default=None, compare=False)
    copy: Path | None = field(default=None, compare=False)
    """Of an MCAP file in a bucket, where it has been downloaded to."""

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
    def content(self) -> Location:
        """Where an MCAP file's bytes are best read."""
        return DiskLocation(str(self.copy)) if self.copy else self.location

    @property
    def listed_metadata(self) -> dict[str, str]:
        """What a dataset's own tables say of the episode."""
        return as_fields(self.origin.part.metadata) if self.origin else {}

    def spellings(self) -> set[str]:
        """Each end of its path, with or without the extension."""
        steps = str(self).split("/")
        tails = ["/".join(steps[start:]) for start in range(len(steps))]
        return {*tails, *map(registry.stem_of, tails)}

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

    def __init__(self, listings: Iterable[Listing] = ()) -> None:
        self._folders = {each.folder.uri: _by_lower_case(each.files) for each in listings}

    def find(self, folder: Location, names: Sequence[str]) -> list[Location]:
        present = self._present(folder)
        return [folder / present[name] for name in map(str.lower, names) if name in present]

    def names(self, folder: Location) -> Iterable[str]:
        return self._present(folder).values()

    def _present(self, folder: Location) -> dict[str, str]:
        if folder.uri not in self._folders:
            try:
                self._folders[folder.uri] = _by_lower_case(folder.names())
            except PermissionError:
                self._folders[folder.uri] = {}
        return self._folders[folder.uri]


@dataclass(frozen=True)
class Discovery:
    """The recordings in some files and folders."""

    mcap: Mapping[Location, SourceFile]
    others: Mapping[Location, LocatedSource]
    """The files and datasets in other formats, whose episodes are still to be listed."""
    split_bags: Sequence[Location]
    """The folders in which several of the MCAP files are pieces of one bag."""
    warnings: Sequence[str]
    errors: Sequence[str]
    neighbours: Neighbours


@dataclass(frozen=True)
class _Candidate:
    location: Location
    stat: Stat | None = None
    is_dataset: bool = False


def find_recordings(sources: Sequence[Location]) -> Discovery:
    """Each file named, and each recording under each folder. Hidden files are passed over."""
    trees = {source: _tree_of(source) for source in sources if not source.is_file()}
    listings = [listing for tree in trees.values() for listing in tree.listings]
    neighbours = Neighbours(listings)
    mcap, others, errors = {}, dict[Location, LocatedSource](), list[str]()
    for source in sources:
        errors += trees[source].errors if source in trees else ()
        for candidate in trees[source].recordings if source in trees else [_Candidate(source)]:
            match _identified(candidate, neighbours):
                case SourceFile() as file:
                    mcap[file.location] = file
                case LocatedSource() as other:
                    others.setdefault(other.location, other)
                case str() as error:
                    errors.append(error)
    warnings = [
        f"passed over as previews of other recordings: {plural(len(previews), 'video')}, "
        f"such as {previews[0].location}. To import one, name it or a folder of videos alone. "
        "`hflow import --join` makes them those recordings' cameras."
        for tree in trees.values()
        if (previews := tree.previews)
    ]
    warnings += [
        f"passed over in {each.folder}: {some(list(map(repr, each.odd_keys)))}. A key with //, ./ "
        "or a control character cannot be read, and slows the listing. Rename or delete it."
        for each in listings
        if each.odd_keys
    ]
    split_bags = [listing.folder for listing in listings if holds_split_mcap(listing)]
    return Discovery(mcap, others, split_bags, warnings, errors, neighbours)


def flags_of(name: str) -> list[str]:
    """The files, in lower case, whose presence says that a recording is being written."""
    return [*RECORDING_FLAGS, f"{name.lower()}.recording"]


def why_unfinished(file: SourceFile, neighbours: Neighbours, settle_s: float) -> str | None:
    name = file.location.name
    for flag in neighbours.find(file.location.parent, flags_of(name)):
        if not (isinstance(flag, DiskLocation) and is_abandoned(flag.path)):
            return f"{flag.name} is beside it; if the recorder crashed, delete that file"
    for importer in registry.importers_of_file(name).values():
        if (suffix := importer.active_suffix) and name.lower().endswith(suffix):
            remedy = f"if the recorder crashed, rename it to end in {importer.endings[0]}"
            return f"its name ends in {suffix}; {remedy}"
    if settle_s and time.time() - file.stat.modified_ns / SECOND < settle_s:
        return f"it changed in the last {settle_s:g} s"
    return None


def recordings_in(listing: Listing) -> list[str]:
    """The names of a folder's files that end as a known format's do."""
    endings = registry.endings()
    return [name for name in listing.files if name.lower().endswith(endings) and name[0] != "."]


def is_dataset(listing: Listing) -> bool:
    def holds(marker: str) -> bool:
        if "/" not in marker:
            return marker in listing.files
        is_near = marker.partition("/")[0] in listing.folders
        return is_near and LocatedSource(listing.folder).holds(marker)

    return bool(registry.importers_of_folder(holds))


def is_workspace(listing: Listing) -> bool:
    return MARKER in listing.files and "catalog" in listing.folders


def _identified(candidate: _Candidate, neighbours: Neighbours) -> SourceFile | LocatedSource | str:
    """Text says what is wrong with it. A file whose name tells no format is taken for MCAP."""
    location, stat = candidate.location, candidate.stat
    name = location.name.lower()
    if NOT_UTF8.search(location.uri):
        return f"{location.uri!r} is not UTF-8. Rename it."
    if candidate.is_dataset:
        return LocatedSource(location)
    if name.endswith(MCAP_ENDINGS) or not name.endswith(registry.endings()):
        try:
            return SourceFile(location, stat or location.stat())
        except OSError as error:
            return f"{location}: {error.strerror}"
    source = LocatedSource(location.parent, location.name)
    source.stats |= {source.name: stat} if stat else {}
    source.name = registry.pieces_of(source, neighbours.names(source.folder))[0]
    return source


@dataclass(frozen=True)
class _FolderTree:
    listings: list[Listing]
    """Those that could be read, and are no workspace."""
    errors: list[str]
    recordings: list[_Candidate]
    previews: list[_Candidate]


def _tree_of(top: Location) -> _FolderTree:
    if not top.is_folder():
        raise UsageError(f"{top}: there is no such file or folder. Check the path.")
    if (top / MARKER).is_file() and (top / "catalog").is_folder():
        raise UsageError(f"{top} is a workspace, not recordings. Give it with -w.")
    listings, errors = [], []
    for listing in top.walk():
        if listing.error:
            errors.append(f"{listing.folder}: {listing.error.strerror}")
        elif is_workspace(listing):
            listing.folders.clear()
        else:
            listings.append(listing)
    certain, videos = list[_Candidate](), list[_Candidate]()
    for each in (each for listing in listings for each in _candidates_in(listing)):
        is_video = each.location.name.lower().endswith(registry.preview_endings())
        (videos if is_video and not each.is_dataset else certain).append(each)
    others, own, previews = _OtherRecordings(certain), list[_Candidate](), list[_Candidate]()
    for video in (video for video in videos if not others.include(video.location)):
        (previews if others.are_shown_by(video.location) else own).append(video)
    return _FolderTree(listings, errors, certain + own, previews)


def _candidates_in(listing: Listing) -> Iterator[_Candidate]:
    if is_dataset(listing):
        yield _Candidate(listing.folder, is_dataset=True)
    for name in recordings_in(listing):
        yield _Candidate(listing.folder / name, listing.files[name])


@dataclass(frozen=True)
class _OtherRecordings:
    """What a folder tree holds besides videos, which decides whether a video is an episode."""

    _candidates: list[_Candidate]

    def include(self, video: Location) -> bool:
        """Whether it is in a dataset, or is named as the companion of a recording."""
        starts = [video.uri[: gap.start()] for gap in re.finditer("[_.-]", video.uri)]
        return not self._datasets.isdisjoint(_folders_above(video.uri)) or any(
            video.name.lower().endswith(self._companions.get(start, ())) for start in starts
        )

    def are_shown_by(self, video: Location) -> bool:
        """Whether it lies beside, above or below one of the files, or is named like a preview."""
        return bool(self._files) and (
            not self._folders.isdisjoint(_folders_above(video.uri))
            or video.parent.uri in self._above
            or registry.stem_of(video.name) in self._stems
            or bool(PREVIEW.search(f"{video.parent.name}/{video.name}"))
        )

    @cached_property
    def _datasets(self) -> set[str]:
        datasets = (LocatedSource(each.location) for each in self._candidates if each.is_dataset)
        return {folder.uri for dataset in datasets for folder in registry.folders_of(dataset)}

    @cached_property
    def _files(self) -> list[Location]:
        return [each.location for each in self._candidates if not each.is_dataset]

    @cached_property
    def _folders(self) -> set[str]:
        return {file.parent.uri for file in self._files}

    @cached_property
    def _above(self) -> set[str]:
        return {above for folder in self._folders for above in _folders_above(folder)}

    @cached_property
    def _stems(self) -> set[str]:
        return {registry.stem_of(file.name) for file in self._files}

    @cached_property
    def _companions(self) -> dict[str, tuple[str, ...]]:
        """Their endings, by the start of their paths."""
        endings = ((file, registry.companion_endings(file.name)) for file in self._files)
        return {registry.stem_of(file.uri): own for file, own in endings if own}


def _folders_above(uri: str) -> list[str]:
    return [uri[: slash.start()] for slash in re.finditer("/", uri)]


def _by_lower_case(names: Iterable[str]) -> dict[str, str]:
    return {name.lower(): name for name in names}
