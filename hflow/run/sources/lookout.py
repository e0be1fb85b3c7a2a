"""Notice which files under some folders have changed, without looking at each of them each time.

On disk, a folder is listed when its own time has changed, while it is in use, and otherwise once
in many looks, since editing a file in place leaves its folder's time alone.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import stat

from hflow.catalog.layout import MARKER
from hflow.store import DiskLocation, Location, Stat
from hflow.store.location import Listing
from hflow.units import SECOND

IN_USE_NS = 60 * SECOND
LOOKS_PER_ROUND = 120


@dataclass(frozen=True)
class _Seen:
    listing: Listing
    below: list[Location]
    folder_ns: int
    latest_ns: int


class Lookout:
    def __init__(self, tops: Sequence[Location]) -> None:
        self._tops, self._looks = tops, 0
        self._seen: dict[str, _Seen] = {}

    def listing_of(self, folder: Location) -> Listing | None:
        """As of the last look."""
        seen = self._seen.get(folder.uri)
        return seen.listing if seen else None

    def look(self, in_use: Collection[str]) -> list[tuple[Listing, set[str]]]:
        """Each folder with the names that came, changed or went. `in_use` has folders' URIs."""
        before, self._looks = self._seen, self._looks + 1
        self._seen = {
            seen.listing.folder.uri: seen
            for top in self._tops
            for seen in (self._on_disk(top, in_use) if isinstance(top, DiskLocation) else _all(top))
        }
        changes = []
        for uri, seen in self._seen.items():
            if seen is not before.get(uri):
                was = before[uri].listing.files if uri in before else {}
                names = {name for name, _ in seen.listing.files.items() ^ was.items()}
                changes += [(seen.listing, names)] if names else []
        return changes

    def _on_disk(self, top: Location, in_use: Collection[str]) -> Iterator[_Seen]:
        waiting, visited, recently_ns = [top], set(), time.time_ns() - IN_USE_NS
        while waiting:
            folder = waiting.pop()
            try:
                own = stat(folder.uri)  # noqa: PTH116 - a Path for each of many folders is slow
            except OSError:
                continue
            if (own.st_dev, own.st_ino) in visited:  # links can make a loop
                continue
            visited.add((own.st_dev, own.st_ino))
            seen = self._seen.get(folder.uri)
            if (
                seen is None
                or seen.folder_ns != own.st_mtime_ns
                or seen.latest_ns > recently_ns
                or folder.uri in in_use
                or (len(visited) + self._looks) % LOOKS_PER_ROUND == 0
            ):
                seen = _with_stats(next(folder.walk()), own.st_mtime_ns)
            waiting += seen.below
            yield seen


def _all(top: Location) -> Iterator[_Seen]:
    return (_with_stats(listing, 0) for listing in top.walk())


def _with_stats(listing: Listing, folder_ns: int) -> _Seen:
    if MARKER in listing.files and "catalog" in listing.folders:
        listing.folders.clear()
    folder, stats = listing.folder, dict[str, Stat]()
    for name, given in listing.files.items():
        with suppress(OSError):
            stats[name] = given or (folder / name).stat()
    latest_ns = max([folder_ns, *(each.modified_ns for each in stats.values())])
    below = [folder / name for name in listing.folders]
    return _Seen(Listing(folder, {**stats}, listing.folders), below, folder_ns, latest_ns)
