"""Running MediaPipe's models on LiteRT: cutting out their input, and reading a detector's boxes."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hflow.extras import needing

Numbers = NDArray[np.floating[Any]]

SAME_OBJECT = 0.3
"""The overlap of two proposals above which they are one."""


@dataclass(frozen=True)
class Square:
    """A turned part of a picture, in pixels."""

    centre: Numbers
    side: float
    angle: float = 0.0

    @classmethod
    def around(cls, picture: NDArray[np.uint8]) -> "Square":
        height, width, _ = picture.shape
        return cls(np.array([width, height]) / 2, max(width, height))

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
        corner = self.centre - self.side / 2
        if black_beyond and (self.side, self.angle) == (size_px, 0) and not (corner % 1).any():
            left, top = corner.astype(int) + size_px  # whole pixels need no interpolation
            padded = np.pad(picture, [(size_px, size_px), (size_px, size_px), (0, 0)])
            return padded[top : top + size_px, left : left + size_px] / np.float32(255)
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
    """`step` names the step that needs it, and the extra that installs LiteRT."""

    def __init__(self, model: bytes, step: str) -> None:
        with needing(step, f"the step {step}"):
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


class Detector:
    """A single-shot detector, which gives a proposal for each of some fixed places, its anchors.

    Each of `grids` is a stride in pixels, and the number of anchors in each cell.
    """

    def __init__(self, network: Network, size_px: int, grids: Sequence[tuple[int, int]]) -> None:
        self._network, self.size_px = network, size_px
        self._anchors = np.array(
            [
                ((column + 0.5) * stride, (row + 0.5) * stride)
                for stride, in_each_cell in grids
                for row, column, _ in np.ndindex(*[size_px // stride] * 2, in_each_cell)
            ]
        )

    def find(self, cut: Numbers, square: Square, confidence: float) -> Iterator[Numbers]:
        """What is in the cut-out of a square: its centre, size and key points in the picture.

        The surest comes first. Each is the weighted mean of the proposals that overlap it.
        """
        offsets, scores = self._propose(cut)
        sure = (scores >= confidence) & (offsets[:, 1] > 0).all(axis=1)
        offsets, scores = offsets[sure], scores[sure]
        found = square.in_picture(offsets + self._anchors[sure, None], self.size_px)
        found[:, 1] = offsets[:, 1] * square.side / self.size_px
        while len(found):
            surest = found[scores.argmax()]
            is_same = np.array([overlap(surest, each) > SAME_OBJECT for each in found])
            yield np.average(found[is_same], axis=0, weights=scores[is_same])
            found, scores = found[~is_same], scores[~is_same]

    def score_within(self, cut: Numbers, share: float) -> float:
        """The best score in the middle of a cut-out, which is `share` of its side across."""
        is_middle = np.abs(self._anchors / self.size_px - 0.5).max(axis=1) < share / 2
        return float(self._propose(cut)[1][is_middle].max())

    def _propose(self, cut: Numbers) -> tuple[Numbers, Numbers]:
        offsets, logits = self._network(cut)
        scores = 1 / (1 + np.exp(-logits[:, 0].clip(-50, 50)))
        return offsets.reshape(len(self._anchors), -1, 2), scores


def overlap(one: Numbers, other: Numbers) -> float:
    """Intersection over union, of boxes whose first two rows are their centre and size."""
    low = np.maximum(one[0] - one[1] / 2, other[0] - other[1] / 2)
    high = np.minimum(one[0] + one[1] / 2, other[0] + other[1] / 2)
    shared = (high - low).clip(min=0).prod()
    return float(shared / (one[1].prod() + other[1].prod() - shared))


@contextmanager
def _standard_error_muted() -> Iterator[None]:
    with os.fdopen(os.dup(2), "w") as kept, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)
