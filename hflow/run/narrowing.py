"""The few files and folders that a scheduled run lists, in place of all that its sources hold."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from hflow.catalog.assigned_files import left_unhashed, not_ingested
from hflow.catalog.reader import Reader
from hflow.container.records import MCAP_ENDINGS
from hflow.errors import UsageError
from hflow.importers import registry
from hflow.run.request import Request
from hflow.run.sources.discovery import Neighbours
from hflow.run.sources.metadata import EXTENSIONS, sidecars_of
from hflow.store import Location, locate
from hflow.units import plural, some

HOUR = timedelta(hours=1)
BEHIND_UTC, AHEAD_OF_UTC = 12 * HOUR, 14 * HOUR
"""At most, of the clock by which a folder is named."""
MOST_ASKED_AFTER = 1000
"""Sources outside the part that a run lists. For more, listing everything takes fewer requests."""
LOOKED_FOR = timedelta(days=7)
"""How long runs look for a file that an earlier one left unhashed, which may be gone for good."""
CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class Narrowed:
    places: list[Location]
    warnings: list[str]
    settled: frozenset[str] = frozenset()
    """Those that events have named, and so are complete."""

    def applied_to(self, request: Request) -> Request:
        options = replace(request.source_options, settled=self.settled)
        return replace(request, listed=self.places, source_options=options)


@dataclass(frozen=True)
class DatedFolders:
    pattern: str
    """The path from a source to them, with the codes of `strftime`, and `*` for any folder."""
    lookback_days: float

    def __post_init__(self) -> None:
        parts = self.pattern.split("/") if isinstance(self.pattern, str) else []
        if not any("%" in part for part in parts) or any("*" in p and p != "*" for p in parts):
            raise UsageError(
                f"dated_folders is {self.pattern!r}; give the path from a source to one day's "
                "folder, as in '%Y/%m/%d' or '*/%Y-%m-%d'"
            )
        hour = datetime(2026, 1, 1, tzinfo=UTC)
        if hour.strftime(self.pattern) != hour.replace(minute=59, second=59).strftime(self.pattern):
            raise UsageError(
                f"dated_folders is {self.pattern!r}, which has minutes or seconds. It can find "
                "only the folder of a day or an hour, so end it there, or leave it out."
            )
        if not (isinstance(self.lookback_days, int | float) and self.lookback_days >= 0):
            raise UsageError(f"lookback_days is {self.lookback_days!r}; give a number from zero")

    def between(self, sources: Sequence[Location], since: datetime, now: datetime) -> Narrowed:
        """Those that exist, from `lookback_days` before `since`."""
        start = since - timedelta(days=self.lookback_days) - BEHIND_UTC
        times = (start + n * HOUR for n in range((now + AHEAD_OF_UTC - start) // HOUR + 2))
        paths = [*dict.fromkeys(time.strftime(self.pattern).strip("/") for time in times)]
        found, neighbours = Narrowed([], []), Neighbours()
        for source in sources:
            if not source.is_folder():  # a file, or something that listing it will complain of
                found.places.append(source)
                continue
            fitting = (each for path in paths for each in _expanded(source, path, neighbours))
            found.places.extend(own := [each for each in fitting if each.is_folder()])
            if not own:
                today = now.strftime(self.pattern)
                found.warnings.append(f"{source} has no recent folder, such as {today}")
        return found


def _expanded(folder: Location, path: str, neighbours: Neighbours) -> Iterator[Location]:
    if not path:
        yield folder
        return
    first, _, rest = path.partition("/")
    for name in neighbours.names(folder) if first == "*" else [first]:
        if not name.startswith("."):
            yield from _expanded(folder / name, rest, neighbours)


def named_in(names: Iterable[str], sources: Sequence[Location], workspace: Location) -> Narrowed:
    """The MCAP files and folders among them, and the recordings that have them as sidecars.

    Any other file may be a part of a dataset or a preview, which only its whole source can tell.
    """
    places, unusable, others, neighbours = list[Location](), [], [], Neighbours()
    named = {name: _located(name) for name in names}
    for name, place in named.items():
        if not (place and (source := next((s for s in sources if _holds(s, place)), None))):
            unusable.append(name)
            continue
        is_ours = _holds(workspace, place) and not _holds(workspace, source)
        if is_ours or "/." in place.uri.removeprefix(source.uri):  # a listing passes over these
            continue
        for each in _recordings_of(place, neighbours):
            if not each.is_file():
                places += [each] * (is_folder := each.is_folder())
                unusable += [name] * (not is_folder)
            elif each.name.lower().endswith(MCAP_ENDINGS):
                places.append(each)
            else:
                places.append(source)
                others.append(each.uri)
    warnings = [
        f"passed over, as not found in the sources: {plural(len(unusable), 'file')} that events "
        f"name, such as {some(unusable, 3)}"
    ] * bool(unusable)
    warnings += [
        f"a whole source is listed, since an event names a file that is not MCAP: "
        f"{some(others, 3)}. To spare that, name the folder of its recording or dataset."
    ] * bool(others)
    settled = frozenset(place.uri for place in named.values() if place)
    return Narrowed(sorted(set(places), key=lambda place: place.uri), warnings, settled)


def _located(name: str) -> Location | None:
    try:
        place = locate(name)
    except (UsageError, ValueError):
        return None
    is_odd = CONTROL_CHARACTER.search(place.uri) or {"", ".", ".."} & set(place.uri.split("/")[3:])
    return None if is_odd else place


def _holds(folder: Location, place: Location) -> bool:
    return f"{place.uri}/".startswith(f"{folder.uri.rstrip('/')}/")


def _recordings_of(place: Location, neighbours: Neighbours) -> list[Location]:
    """A sidecar may come before its recording, and then stands for none.

    The file that marks a dataset is no sidecar, although it may be JSON.
    """
    importers = registry.importers().values()
    required = tuple(f"/{name}" for each in importers for name in each.required_paths)
    if place.uri.endswith(required) or not (sidecar := place.name.lower()).endswith(EXTENSIONS):
        return [place]
    return [
        place.parent / name
        for name in neighbours.names(place.parent)
        if name.lower().endswith(registry.endings()) and not name.startswith(".")
        if sidecar in sidecars_of(name.lower())
    ]


def with_unfinished(reader: Reader, request: Request) -> Request:
    """A run that lists a part of its sources also takes up what earlier runs left undone."""
    if request.listed is None or not request.sources:
        return request
    sources, most = [each.uri for each in request.sources], MOST_ASKED_AFTER + 1
    uris = {*not_ingested(reader, sources, most), *left_unhashed(reader, sources, LOOKED_FOR, most)}
    if request.force or request.refresh or len(uris) > MOST_ASKED_AFTER:
        return replace(request, listed=None)
    there = filter(_can_be_found, map(locate, sorted(uris)))
    return replace(request, listed=[*dict.fromkeys([*request.listed, *there])])


def _can_be_found(place: Location) -> bool:
    """One that is denied has failed its own run, and must not fail the plans of later ones."""
    try:
        return place.is_file() or place.is_folder()
    except PermissionError:
        return False
