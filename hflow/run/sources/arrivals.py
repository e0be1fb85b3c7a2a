"""Tell when a recording in a watched folder is new or changed, and its recorder is done with it.

A recording is taken once it and the files that go with it have stayed the same for a while. The
less a file can tell of being whole, the longer that is. It is timed by our own clock, since a
file's times may come from another machine's.
"""

import fcntl
import re
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from os import major, minor
from pathlib import Path

from hflow.container.records import MAGIC
from hflow.importers.formats import ENDINGS, HDF5_ENDINGS, SQLITE_ENDINGS, VIDEO_ENDINGS, stem_of
from hflow.run.sources.discovery import (
    RECORDING_FLAGS,
    Neighbours,
    SourceFile,
    find_recordings,
    flags_of,
    is_dataset,
    why_unfinished,
)
from hflow.run.sources.lookout import Lookout
from hflow.run.sources.sidecars import EXTENSIONS, FOLDER_STEMS, sidecars_of
from hflow.store import DiskLocation, Location
from hflow.store.location import Listing

WHOLE_S = 2.0
"""For an MCAP file that has its footer: time for its sidecar to follow."""
UNTOLD_S = 10.0
"""For formats whose files do not tell whether they are whole."""
ABANDONED_S = 60.0
"""For what looks unfinished, until its recorder is taken for dead. For datasets too."""
OF_THE_FOLDER = {*RECORDING_FLAGS, *(stem + end for stem in FOLDER_STEMS for end in EXTENSIONS)}


class Arrivals:
    def __init__(
        self,
        folders: Sequence[Location],
        settle_s: float = 0.0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._folders, self._settle_s, self._clock = folders, max(settle_s, WHOLE_S), clock
        self._lookout = Lookout(folders)
        self._datasets: set[str] = set()
        self._changed_at: dict[Location, float] = {}

    def finished(self) -> list[Location]:
        """Look again. Each recording is given once after each change to it."""
        changes = self._lookout.look({each.parent.uri for each in self._changed_at})
        now = self._clock()
        for listing, names in changes:
            self._changed_at |= dict.fromkeys(self._concerned(listing, names), now)
        neighbours, found = Neighbours(), []
        for recording, changed_at in list(self._changed_at.items()):
            try:
                if not self._is_finished(recording, now - changed_at, neighbours):
                    continue
                found.append(recording)
            except FileNotFoundError:
                pass
            except OSError:
                found.append(recording)  # the run will say what is wrong with it
            del self._changed_at[recording]
        return self._without_previews(found)

    def unfinished(self) -> Collection[Location]:
        return self._changed_at.keys()

    def _concerned(self, listing: Listing, names: Collection[str]) -> Iterator[Location]:
        folder = listing.folder
        for near in filter(None, [listing, self._lookout.listing_of(folder.parent)]):
            if is_dataset(near):
                self._datasets.add(near.folder.uri)
        above = [folder.uri[: slash.start()] for slash in re.finditer("/|$", folder.uri)]
        yield from map(type(folder), self._datasets.intersection(above))
        yield from (folder / name for name in _owners(names, _recordings_in(listing)))
        if any(name.lower().endswith(".csv") for name in names):  # DataHive's table of trials
            listings = (self._lookout.listing_of(folder / name) for name in listing.folders)
            for below in filter(None, listings):
                yield from (below.folder / n for n in _recordings_in(below, HDF5_ENDINGS))

    def _is_finished(self, recording: Location, quiet_s: float, neighbours: Neighbours) -> bool:
        if quiet_s < self._settle_s:
            return False
        if recording.uri in self._datasets:
            return quiet_s >= ABANDONED_S
        file = SourceFile.at(recording)
        if why_unfinished(file, neighbours, 0):
            needed_s = ABANDONED_S
        elif neighbours.find(recording.parent, flags_of(recording.name)):
            needed_s = 0  # the flag itself tells that its recorder has died
        elif recording.name.lower().endswith(".mcap"):
            needed_s = 0 if _has_footer(recording) else ABANDONED_S
        else:
            needed_s = UNTOLD_S
        return quiet_s >= needed_s and not _is_open_for_writing(recording)

    def _without_previews(self, found: list[Location]) -> list[Location]:
        """Whether a video is an episode depends on all else that the folders hold."""
        if videos := {each for each in found if each.name.lower().endswith(VIDEO_ENDINGS)}:
            present = [folder for folder in self._folders if folder.is_folder()]
            videos -= find_recordings(present, Neighbours()).others.keys()
        return [each for each in found if each not in videos]


def _recordings_in(listing: Listing, endings: tuple[str, ...] = ENDINGS) -> list[str]:
    return [name for name in listing.files if name.lower().endswith(endings) and name[0] != "."]


def _owners(changed: Collection[str], recordings: list[str]) -> Iterator[str]:
    """The recordings of one folder that some of its files are, or go with."""
    by_stem = defaultdict(list)
    for recording in recordings:
        by_stem[stem_of(recording.lower())].append(recording)
    names = {name.lower() for name in changed}
    if names & OF_THE_FOLDER:
        yield from recordings
    if any(name.endswith(SQLITE_ENDINGS) for name in names):  # the pieces of a bag
        yield from (each for each in recordings if each.lower().endswith(SQLITE_ENDINGS))
    for name in names:
        for gap in re.finditer("[_.-]", name):
            yield from (r for r in by_stem.get(name[: gap.start()], ()) if _goes_with(name, r))


def _goes_with(name: str, recording: str) -> bool:
    own = recording.lower()
    is_its_video = name.endswith(VIDEO_ENDINGS) and own.endswith(HDF5_ENDINGS)
    return is_its_video or name in (own, *sidecars_of(own), *flags_of(own))


def _has_footer(recording: Location) -> bool:
    with closing(recording.open()) as blob:
        return blob.size > 2 * len(MAGIC) and blob.read(blob.size - len(MAGIC), len(MAGIC)) == MAGIC


def _is_open_for_writing(recording: Location) -> bool:
    """As by a recorder that is paused. Linux refuses its owner a lease on such a file."""
    if sys.platform != "linux" or not isinstance(recording, DiskLocation):
        return False
    with Path(recording.uri).open("rb") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual SIGIO would end us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError) and _is_local(recording)
    return False


def _is_local(recording: Location) -> bool:
    """A network file system refuses a lease on most files, whoever has them open."""
    device = Path(recording.uri).stat().st_dev
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines())
    kinds = [m[m.index("-") + 1] for m in mounts if m[2] == f"{major(device)}:{minor(device)}"]
    return not any(kind.startswith(("nfs", "cifs", "smb")) for kind in kinds)
