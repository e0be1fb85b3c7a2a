"""Faces in one picture, by MediaPipe's two detectors.

The full-range detector finds a face that is between a twentieth and a half of its input, so it is
shown the whole picture and then smaller tiles. The short-range one finds those that fill the view.
Whatever either takes for a face, however faintly, is then enlarged, turned upright and scored by
both. That tells faces from machinery far better than the first score does.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hflow.models.litert import SAME_OBJECT, Detector, Network, Numbers, Square, overlap

FULL_RANGE = 192, [(4, 1)]
SHORT_RANGE = 128, [(8, 2), (16, 6)]
"""Each model's input size in pixels, and its grids of anchors."""
TILE_PER_FACE = 20
LARGEST_ZOOM = 4
"""From one size of tile to the next."""
TILE_OVERLAP = LARGEST_ZOOM / TILE_PER_FACE
"""So a face that is too small for one size of tile lies whole in a tile of the next."""
LEAST_NEAR = 0.25
"""The share of the picture below which the short-range detector's boxes are far too large."""
FIRST_SCORE = 0.2
"""From which a proposal gets a closer look."""
NEAR_VIEW, FAR_VIEW = 2.5, 4
"""The side of that look for each detector, in faces."""
RIGHT_EYE, LEFT_EYE = 2, 3
"""Among a face's points, of which the first two are its box's centre and size."""
MIRRORED = 0.1
"""The share of the picture that is mirrored beyond each side, to make a half face there whole."""


@dataclass(frozen=True)
class Face:
    corners: Numbers
    """Left top and right bottom, from the brows to the chin."""
    score: float


class FaceFinder:
    def __init__(self, full_range_model: bytes, short_range_model: bytes) -> None:
        self._far = Detector(Network(full_range_model, "faces"), *FULL_RANGE)
        self._near = Detector(Network(short_range_model, "faces"), *SHORT_RANGE)

    def find(self, picture: NDArray[np.uint8], smallest_px: int) -> list[Face]:
        """Whatever may be a face."""
        width = picture.shape[1]
        beyond = int(width * MIRRORED)
        wider = np.hstack([picture[:, :beyond][:, ::-1], picture, picture[:, ::-1][:, :beyond]])
        return [
            Face(_around(group) - (beyond, 0), self._score(wider, group[0]))
            for group in _grouped(self._proposals(wider, smallest_px))
            if abs(group[0][0, 0] - beyond - width / 2) < width / 2 + group[0][1, 0] / 4
        ]

    def _proposals(self, picture: NDArray[np.uint8], smallest_px: int) -> Iterator[Numbers]:
        longest = max(picture.shape[:2])
        for side in reversed(_tile_sides(longest, smallest_px)):
            yield from _search(self._far, picture, side)
        near = _search(self._near, picture, longest)
        yield from (face for face in near if face[1].max() >= LEAST_NEAR * longest)

    def _score(self, picture: NDArray[np.uint8], face: Numbers) -> float:
        """The eyes give its tilt, but are often swapped in a face that is upside down."""
        across, down = face[LEFT_EYE] - face[RIGHT_EYE]
        tilt = math.atan2(down, across)

        def look(detector: Detector, view: float, angle: float) -> float:
            square = Square(face[0], face[1].max() * view, angle)
            cut = square.cut_from(picture, detector.size_px, black_beyond=True)
            return detector.score_within(cut * 2 - 1, 1 / view)

        near, upright = max((look(self._near, NEAR_VIEW, a), a) for a in (tilt, tilt + math.pi))
        return (near + look(self._far, FAR_VIEW, upright)) / 2


def _grouped(proposals: Iterator[Numbers]) -> list[list[Numbers]]:
    """One face is often found in several tiles."""
    groups: list[list[Numbers]] = []
    for face in proposals:
        same = next((group for group in groups if overlap(group[0], face) > SAME_OBJECT), None)
        if same is None:
            groups.append(same := [])
        same.append(face)
    return groups


def _around(group: list[Numbers]) -> Numbers:
    centres, sizes = np.array(group)[:, 0], np.array(group)[:, 1]
    return np.array([(centres - sizes / 2).min(axis=0), (centres + sizes / 2).max(axis=0)])


def _tile_sides(longest_px: int, smallest_px: int) -> list[float]:
    """From the whole picture down to the tile in which the smallest face can be found."""
    least = min(longest_px, smallest_px * TILE_PER_FACE)
    zooms = math.ceil(math.log(longest_px / least, LARGEST_ZOOM))
    return list(np.geomspace(longest_px, least, zooms + 1))


def _search(detector: Detector, picture: NDArray[np.uint8], tile_px: float) -> Iterator[Numbers]:
    size = np.array(picture.shape[1::-1])
    width, height = (size * detector.size_px / tile_px).round().astype(int).clip(min=1).tolist()
    scaled = _scaled(picture, width, height)
    for y in _centres(height, detector.size_px):
        for x in _centres(width, detector.size_px):
            tile = Square(np.array([x, y]), detector.size_px)
            cut = tile.cut_from(scaled, detector.size_px, black_beyond=True)
            for face in detector.find(cut * 2 - 1, tile, FIRST_SCORE):
                yield face * size / (width, height)


def _centres(length_px: int, tile_px: int) -> Numbers:
    """Of the fewest tiles that cover a length, each starting on a whole pixel."""
    spare = length_px - tile_px
    steps = math.ceil(spare / (tile_px * (1 - TILE_OVERLAP)))
    starts = np.linspace(0, spare, steps + 1) if spare > 0 else np.array([spare / 2])
    return starts.round() + tile_px / 2


def _scaled(picture: NDArray[np.uint8], width: int, height: int) -> NDArray[np.uint8]:
    """By averaging, without which a small face would be lost between the pixels that are kept."""
    from hflow.video.pixels import frame_from_rgb

    frame = frame_from_rgb(picture).reformat(width, height, interpolation="AREA")
    return np.asarray(frame.to_ndarray(), np.uint8)
