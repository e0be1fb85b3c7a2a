"""Hands in one picture: one model proposes palms, and another finds the joints around each.

The sizes and thresholds are those of MediaPipe's own graph for still pictures.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hflow.extras import needing

Numbers = NDArray[np.floating[Any]]

PALM_INPUT_PX, LANDMARK_INPUT_PX = 192, 224
WRIST, MIDDLE_KNUCKLE = 2, 4
"""Among a palm's points, of which the first two are its box's centre and size."""
SAME_PALM, SAME_HAND = 0.3, 0.5
"""The overlap of two boxes above which they are one."""
HAND_PER_PALM = 2.6
DEPTH_SCALE = 0.4
MOST_HANDS = 2
ANCHORS = np.array(
    [
        ((column + 0.5) * stride, (row + 0.5) * stride)
        for stride, in_each_cell in ((8, 2), (16, 6))
        for row, column, _ in np.ndindex(*[PALM_INPUT_PX // stride] * 2, in_each_cell)
    ]
)
"""The palm model gives a proposal for each of these places, relative to it."""


@dataclass(frozen=True)
class Hand:
    side: str
    """The person's left or right, in a picture that is not mirrored."""
    confidence: float
    pixels: Numbers
    """21 joints: x, y, and depth from the wrist at about the same scale."""
    metres: Numbers
    """The same, around the hand's centre."""


@dataclass(frozen=True)
class Square:
    """A turned part of a picture, in pixels."""

    centre: Numbers
    side: float
    angle: float = 0.0

    @property
    def turn(self) -> Numbers:
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cosine, sine], [-sine, cosine]])

    @property
    def box(self) -> Numbers:
        return np.array([self.centre, (self.side, self.side)])

    def in_picture(self, points: Numbers, size_px: int) -> Numbers:
        """Where points of its cut-out lie."""
        return (points / size_px - 0.5) * self.side @ self.turn + self.centre

    def cut_from(self, picture: NDArray[np.uint8], size_px: int, *, black_beyond: bool) -> Numbers:
        """Bilinear, from 0 to 1. Beyond the picture it is black, or else like the nearest edge."""
        height, width, _ = picture.shape
        grid = np.indices((size_px, size_px), np.float32)[::-1].reshape(2, -1).T
        places = self.in_picture(grid, size_px).astype(np.float32)
        before = np.floor(places)
        (x, y), (right, down) = before.astype(np.intp).T, (places - before).T
        pixels, cut = picture.reshape(-1, 3), np.zeros((size_px**2, 3), np.float32)
        for row, row_weight in ((y, 1 - down), (y + 1, down)):
            for column, column_weight in ((x, 1 - right), (x + 1, right)):
                inner_row, inner_column = row.clip(0, height - 1), column.clip(0, width - 1)
                weight = row_weight * column_weight / 255
                if black_beyond:
                    weight *= (row == inner_row) & (column == inner_column)
                cut += pixels.take(inner_row * width + inner_column, axis=0) * weight[:, None]
        return cut.reshape(size_px, size_px, 3)


class Network:
    def __init__(self, model: bytes) -> None:
        with needing("hands", "the step hands"):
            from ai_edge_litert.interpreter import Interpreter
        with _standard_error_muted():  # it greets there, across the run's progress bar
            self._runtime = Interpreter(model_content=model, num_threads=1)
            self._runtime.allocate_tensors()
        self._input = self._runtime.get_input_details()[0]["index"]
        self._outputs = [output["index"] for output in self._runtime.get_output_details()]

    def __call__(self, picture: Numbers) -> list[Numbers]:
        self._runtime.set_tensor(self._input, picture[None])
        self._runtime.invoke()
        return [self._runtime.get_tensor(index)[0] for index in self._outputs]


class HandFinder:
    def __init__(self, palm_model: bytes, landmark_model: bytes) -> None:
        self._palms, self._landmarks = Network(palm_model), Network(landmark_model)

    def find(self, picture: NDArray[np.uint8], confidence: float) -> list[Hand]:
        squares: list[Square] = []
        for square in map(_around_hand, self._palms_in(picture, confidence)):
            if all(_overlap(square.box, other.box) <= SAME_HAND for other in squares):
                squares.append(square)
            if len(squares) == MOST_HANDS:
                break
        found = (self._hand_in(picture, square) for square in squares)
        return [hand for hand in found if hand.confidence > confidence]

    def _palms_in(self, picture: NDArray[np.uint8], confidence: float) -> Iterator[Numbers]:
        """The surest first. Each is the weighted mean of the proposals that overlap it."""
        height, width, _ = picture.shape
        whole = Square(np.array([width, height]) / 2, max(width, height))
        offsets, logits = self._palms(whole.cut_from(picture, PALM_INPUT_PX, black_beyond=True))
        scores = 1 / (1 + np.exp(-logits[:, 0].clip(-50, 50)))
        offsets = offsets.reshape(len(ANCHORS), -1, 2)
        palms = whole.in_picture(offsets + ANCHORS[:, None], PALM_INPUT_PX)
        palms[:, 1] = offsets[:, 1] * whole.side / PALM_INPUT_PX
        left = np.flatnonzero((scores >= confidence) & (palms[:, 1] > 0).all(axis=1))
        while len(left):
            surest = palms[left[scores[left].argmax()]]
            is_same = np.array([_overlap(surest, palm) > SAME_PALM for palm in palms[left]])
            yield np.average(palms[left[is_same]], axis=0, weights=scores[left[is_same]])
            left = left[~is_same]

    def _hand_in(self, picture: NDArray[np.uint8], square: Square) -> Hand:
        cut = square.cut_from(picture, LANDMARK_INPUT_PX, black_beyond=False)
        joints, presence, rightness, world = self._landmarks(cut)
        pixels, metres = joints.reshape(-1, 3), world.reshape(-1, 3)
        pixels[:, :2] = square.in_picture(pixels[:, :2], LANDMARK_INPUT_PX)
        pixels[:, 2] *= square.side / LANDMARK_INPUT_PX / DEPTH_SCALE
        metres[:, :2] = metres[:, :2] @ square.turn
        return Hand("right" if rightness[0] > 0.5 else "left", float(presence[0]), pixels, metres)


@contextmanager
def _standard_error_muted() -> Iterator[None]:
    with os.fdopen(os.dup(2), "w") as kept, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)


def _around_hand(palm: Numbers) -> Square:
    """Turned so that the fingers point up, and moved towards them."""
    centre, size = palm[:2]
    across, down = palm[MIDDLE_KNUCKLE] - palm[WRIST]
    angle = math.atan2(across, -down)
    to_fingers = np.array([math.sin(angle), -math.cos(angle)])
    return Square(centre + to_fingers * size[1] / 2, size.max() * HAND_PER_PALM, angle)


def _overlap(one: Numbers, other: Numbers) -> float:
    """Intersection over union, of boxes whose first two rows are their centre and size."""
    low = np.maximum(one[0] - one[1] / 2, other[0] - other[1] / 2)
    high = np.minimum(one[0] + one[1] / 2, other[0] + other[1] / 2)
    shared = (high - low).clip(min=0).prod()
    return float(shared / (one[1].prod() + other[1].prod() - shared))
