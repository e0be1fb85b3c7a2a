"""From faces in sampled frames to boxes that cover them in every frame.

Where there is doubt, more is covered: a box too many costs some pixels, and one too few is a leak.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hflow.models.face_tracking.finder import Face
from hflow.models.litert import Numbers

FOREHEAD = 0.15
"""A detector's box starts at the brows. The head's centre is higher, by this share of the box."""
FAINT = 0.75
"""A face with this share of the confidence that a track needs is enough to continue one."""
REACH = 3
"""How many of its own sizes a head may be from its last sighting, and continue that track."""
LIKE_SIZE = 2
"""The factor by which its size may differ."""

TimedBox = tuple[int, int, Numbers]
"""A half-open span of log time, and the left top and right bottom corners."""


@dataclass(frozen=True)
class Sighting:
    sample: int
    """The number of the sampled frame."""
    time_ns: int
    corners: Numbers
    """Of the whole head."""
    score: float

    @property
    def centre(self) -> Numbers:
        return np.asarray(self.corners.mean(axis=0))

    @property
    def size(self) -> float:
        return float((self.corners[1] - self.corners[0]).max())


Track = list[Sighting]


def tracks_of(
    faces: Mapping[int, Sequence[Face]], confidence: float, margin: float, bridge_ns: int
) -> list[Track]:
    """`faces` are those of each sampled frame, by its time. A track needs one sure sighting."""
    samples = [
        [
            Sighting(sample, time_ns, _head(face, margin), face.score)
            for face in found
            if face.score >= FAINT * confidence
        ]
        for sample, (time_ns, found) in enumerate(faces.items())
    ]
    tracks = _linked(filter(None, samples), bridge_ns)
    return [track for track in tracks if any(seen.score >= confidence for seen in track)]


def _linked(samples: Iterator[list[Sighting]], bridge_ns: int) -> list[Track]:
    """The nearest pairs are linked first."""
    tracks, alive = list[Track](), list[Track]()
    for found in samples:
        sample, time_ns, new = found[0].sample, found[0].time_ns, dict(enumerate(found))
        alive = [
            track
            for track in alive
            if track[-1].sample == sample - 1 or time_ns - track[-1].time_ns <= bridge_ns
        ]
        pairs = sorted(
            (_distance(track[-1], sighting), place, number)
            for place, track in enumerate(alive)
            for number, sighting in new.items()
        )
        for distance, place, number in pairs:
            if distance <= REACH and number in new and alive[place][-1].sample < sample:
                alive[place].append(new.pop(number))
        begun = [[sighting] for sighting in new.values()]
        tracks += begun
        alive += begun
    return tracks


def boxes_of(track: Track, samples_ns: Sequence[int], hold_ns: int) -> Iterator[TimedBox]:
    """One box around each two sightings in a row, and a held one wherever the face was lost.

    A link over missed samples or a jump may join two people, so its ends are held as well.
    """
    for one, other in itertools.pairwise(track):
        yield one.time_ns, other.time_ns, _around(one.corners, other.corners)
    neighbours: list[Sighting | None] = [None, *track, None]
    for before, seen, after in zip(neighbours, track, neighbours[2:], strict=False):
        if not _follows(before, seen):
            start_ns = min(seen.time_ns - hold_ns, samples_ns[max(seen.sample - 1, 0)])
            yield start_ns, seen.time_ns, _carried_on(after, seen, hold_ns)
        if not _follows(seen, after):
            next_ns = samples_ns[min(seen.sample + 1, len(samples_ns) - 1)]
            end_ns = max(seen.time_ns + hold_ns, next_ns)
            yield seen.time_ns, end_ns, _carried_on(before, seen, hold_ns)


def _head(face: Face, margin: float) -> Numbers:
    centre, side = face.corners.mean(axis=0), np.ptp(face.corners, axis=0).max()
    half = side * (0.5 + margin)
    return np.asarray(centre - (0, FOREHEAD * side) + [[-half], [half]])


def _around(*boxes: Numbers) -> Numbers:
    corners = np.concatenate(boxes)
    return np.array([corners.min(axis=0), corners.max(axis=0)])


def _distance(one: Sighting, other: Sighting) -> float:
    """In sizes of the head. Heads of unlike sizes are never one."""
    smaller, larger = sorted((one.size, other.size))
    apart = float(np.linalg.norm(one.centre - other.centre))
    return apart / larger if larger <= LIKE_SIZE * smaller else np.inf


def _follows(one: Sighting | None, other: Sighting | None) -> bool:
    return bool(one and other and other.sample == one.sample + 1 and _distance(one, other) < 0.5)


def _carried_on(neighbour: Sighting | None, seen: Sighting, hold_ns: int) -> Numbers:
    """The head's box, stretched to where it would be if it kept its motion from a neighbour.

    That covers a face that is coming into the picture or leaving it, and is too cut off to find.
    """
    if neighbour is None:
        return seen.corners
    shift = (seen.centre - neighbour.centre) * hold_ns / abs(seen.time_ns - neighbour.time_ns)
    shift *= min(1, REACH * seen.size / max(float(np.linalg.norm(shift)), 1))
    return _around(seen.corners, seen.corners + shift)
