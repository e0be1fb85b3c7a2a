"""Group the files that make up one episode: a video for each camera, and perhaps an MCAP file."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from hflow.errors import UsageError
from hflow.importers.interface import VIDEO_ENDINGS, Part
from hflow.importers.origin import Origin
from hflow.importers.registry import stem_of
from hflow.importers.source import LocatedSource
from hflow.run.sources.discovery import Discovery, SourceFile
from hflow.run.sources.metadata import compile_pattern
from hflow.run.sources.parts import Listed
from hflow.store import Location, locate
from hflow.units import plural, some

FORMAT = "joined"
EXAMPLE = "'{episode}/{camera}.mp4'"

Videos = dict[str, list[Location]]
"""By camera."""


def joined_episodes(source: Location, pattern: str, found: Discovery, output: Path) -> Listed:
    """The episodes of the videos under `source` that fit the pattern. All else is passed over."""
    if not source.is_folder():
        raise UsageError(f"--join takes the folder that holds the files, and {source} is none")
    episodes, unfitting = _grouped(source, pattern)
    recordings: dict[str, list[Location]] = defaultdict(list)
    for location in (each for each in found.mcap if each.parent.uri != str(output)):
        for name in {stem_of(location.name), location.parent.name}:
            recordings[name].append(location)
    files, errors, unused = [], [], {each for own in recordings.values() for each in own}
    roots, alone = {root for root, _ in episodes}, []
    for (root, name), videos in episodes.items():
        own = _nearest(recordings[name], root, roots)
        unused -= set(own)
        alone += [f"{root}/{name}"] * (not own)
        if twice := next((each for each in (own, *videos.values()) if len(each) > 1), None):
            errors.append(f"{name}: {twice[0]} and {twice[1]} would take the same place in it")
        else:
            files.append(_joined(own[0] if own else locate(root) / name, bool(own), videos))
    cameras = {camera for videos in episodes.values() for camera in videos}
    warnings = [
        f"{root}/{name}: it has no video of {some(sorted(cameras - videos.keys()))}, as others do"
        for (root, name), videos in episodes.items()
        if cameras - videos.keys()
    ]
    if len(alone) < len(episodes):
        warnings += [f"{each}: it has no MCAP file, as others do" for each in alone]
    every = (video for own in episodes.values() for each in own.values() for video in each)
    warnings += _doubts(pattern, every)
    if others := sorted(each.uri for each in {*unfitting, *unused}):
        count = plural(len(others), "file")
        warnings.append(
            f"passed over, as --join matches them with no episode: {count}, {some(others, 3)}"
        )
    return Listed(files, warnings, errors)


def sidecar_places(file: SourceFile) -> list[Location]:
    """The recordings whose sidecars describe an episode, each beating those before it."""
    if not (file.origin and file.origin.format == FORMAT):
        return [file.location]
    return [file.origin.source().at(file.origin.part.files[0]), file.location]


def _grouped(
    source: Location, pattern: str
) -> tuple[dict[tuple[str, str], Videos], list[Location]]:
    """By the folder in which the pattern starts, and the episode's name. Then the other videos."""
    if not all(f"{{{name}}}" in pattern for name in ("episode", "camera")):
        raise UsageError(f"--join needs {{episode}} and {{camera}} in its pattern, as in {EXAMPLE}")
    fits, unfitting = compile_pattern(pattern), []
    episodes: dict[tuple[str, str], Videos] = defaultdict(lambda: defaultdict(list))
    for video in _videos_under(source):
        if match := fits.search(video.uri):
            key = video.uri[: match.start()] or "/", match["episode"]
            episodes[key][match["camera"]].append(video)
        else:
            unfitting.append(video)
    if not episodes:
        example = f", such as {unfitting[0]}" if unfitting else ""
        raise UsageError(
            f"the pattern {pattern!r} fits none of the {plural(len(unfitting), 'video')} in "
            f"{source}{example}. It is matched against the end of each path, as in {EXAMPLE}"
        )
    return episodes, unfitting


def _doubts(pattern: str, videos: Iterable[Location]) -> list[str]:
    """Each name in braces takes as little as it can, which may not be what was meant."""
    shortest = compile_pattern(pattern)
    longest = re.compile(shortest.pattern.replace("[^/]+?", "[^/]+"))
    for video in videos:
        taken, other = shortest.search(video.uri), longest.search(video.uri)
        if taken and other and any(taken.start(n) != other.start(n) for n in shortest.groupindex):
            return [
                f"{video} fits the pattern in several ways, and is taken for camera "
                f"{taken['camera']} of episode {taken['episode']}. If that is wrong, spell out "
                "more of the name, as in 'take_{episode}_{camera}.mp4'"
            ]
    return []


def _videos_under(source: Location) -> Iterable[Location]:
    for listing in source.walk():
        names = (name for name in sorted(listing.files) if name[0] != ".")
        yield from (listing.folder / name for name in names if name.lower().endswith(VIDEO_ENDINGS))


def _nearest(recordings: list[Location], root: str, roots: Collection[str]) -> list[Location]:
    """Those under the pattern's own folder, or else in a folder beside it, such as `data`.

    One under another of the `roots` belongs to the videos there, as those of another day.
    """
    owners = {each: _deepest(roots, each) for each in recordings}
    within = [each for each in recordings if owners[each] == root]
    free, above = (each for each in recordings if not owners[each]), posixpath.dirname(root)
    return within or [e for e in free if above in (e.parent.uri, e.parent.parent.uri)]


def _deepest(folders: Collection[str], file: Location) -> str | None:
    parts = file.uri.split("/")
    parents = ("/".join(parts[:count]) for count in reversed(range(len(parts))))
    return next((each for each in parents if each in folders), None)


def _joined(location: Location, is_recording: bool, videos: Videos) -> SourceFile:
    """It goes by its MCAP file, or by a name in the pattern's folder that no file need have."""
    source = LocatedSource(location.parent, location.name)
    cameras = {
        camera: posixpath.relpath(f"/{video.uri}", f"/{source.folder.uri}")
        for camera, (video,) in sorted(videos.items())
    }
    files = (*cameras.values(), *[location.name] * is_recording)
    details = {"cameras": cameras, "recording": location.name if is_recording else None}
    part = Part("", files, details=details, place=" ".join(cameras))
    return SourceFile.of(Origin(FORMAT, location, part, {n: source.stat(n) for n in files}, False))
