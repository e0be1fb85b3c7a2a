"""A few numbers from each frame, taken before the encoder smooths it.

Levels are on a scale of 0 (black) to 255 (white), whatever the range of the source. Every sum is
of whole numbers and exact in its type, so every processor gives the same signals.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from hflow.video.pixels import BLACK, WHITE, Plane, is_full_range, planes_of

VERSION = 2
"""Raised whenever a signal's meaning changes, so that stored signals are taken again."""

GRID = 8
SAMPLES_ACROSS = 160
DARK_LEVEL, BRIGHT_LEVEL = 16, 250
VISIBLE_CHANGE = 5
EDGE_ROWS, EDGE_SAMPLES_ACROSS = 20, 320
FAINTEST_EDGES = 4.0
"""A mean squared difference. Under it, sharpness would measure nothing but noise."""


@dataclass(frozen=True)
class Signals:
    """One camera's signals, with an entry for each frame."""

    times_ns: NDArray[np.int64]
    brightness: NDArray[np.float32]
    """The mean level."""
    dark_share: NDArray[np.float32]
    """The share of pixels at level 16 or under."""
    bright_share: NDArray[np.float32]
    """The share of pixels at level 250 or over."""
    sharpness: NDArray[np.float32]
    """About 1 for crisp edges, down to 0.33 for a smooth blur; NaN for a picture without edges."""
    change: NDArray[np.float32]
    """The mean absolute difference from the previous frame; NaN for the first."""
    changed_share: NDArray[np.float32]
    """The share of pixels that differ from the previous frame by over 5 levels; 1 for the first."""
    predicted: NDArray[np.bool_]
    """Whether the source coded the frame from others. Still images and keyframes stand alone."""
    repeat: NDArray[np.bool_]
    """Whether the frame stands alone, and every pixel is as bright as in the last that did."""
    grid: NDArray[np.uint8]
    """The picture as 8x8 mean levels, row by row: frames x 64. Perceptual hashes come from it."""

    def __len__(self) -> int:
        return len(self.times_ns)

    @staticmethod
    def joined(parts: "Sequence[Signals]") -> "Signals":
        tables = [part.columns() for part in parts]
        return Signals(**{name: np.concatenate([t[name] for t in tables]) for name in tables[0]})

    def columns(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


_ROW = np.dtype(
    [
        ("times_ns", "<i8"),
        ("brightness", "<f4"),
        ("dark_share", "<f4"),
        ("bright_share", "<f4"),
        ("sharpness", "<f4"),
        ("change", "<f4"),
        ("changed_share", "<f4"),
        ("predicted", "?"),
        ("repeat", "?"),
        ("grid", "u1", GRID * GRID),
    ]
)


class SignalMeter:
    """Takes the signals of one camera's frames, which come as 8-bit planar YUV."""

    def __init__(self) -> None:
        self._rows = bytearray()
        self._previous_sample: Plane = np.zeros((0, 0), np.uint8)
        self._standalone_luma: Plane = np.zeros((0, 0), np.uint8)
        self._standalone_sample = b""

    def add(self, time_ns: int, frame: av.VideoFrame, *, predicted: bool) -> None:
        black, white = (0, 255) if is_full_range(frame) else (BLACK, WHITE)
        gain = 255 / (white - black)
        luma = planes_of(frame)[0]
        sample = _sample(luma)
        change, changed_share = self._change(sample, int(VISIBLE_CHANGE / gain))
        grid = ((_cell_means(sample) - black) * gain).round()
        row = (
            time_ns,
            grid.sum() / grid.size,
            np.count_nonzero(sample <= black + int(DARK_LEVEL / gain)) / sample.size,
            np.count_nonzero(sample >= black + int(BRIGHT_LEVEL / gain)) / sample.size,
            _sharpness(luma),
            change * gain,
            changed_share,
            predicted,
            not predicted and self._repeats(luma, sample.tobytes()),
            np.minimum(np.maximum(grid, 0), 255).ravel(),
        )
        self._rows += np.array(row, _ROW).tobytes()

    def follow(self, frame: av.VideoFrame) -> None:
        """Compare the next frame with this still image, which is measured elsewhere."""
        self._standalone_luma = planes_of(frame)[0]
        self._previous_sample = _sample(self._standalone_luma)
        self._standalone_sample = self._previous_sample.tobytes()

    def signals(self) -> Signals:
        rows = np.frombuffer(self._rows, _ROW)
        return Signals(**{name: rows[name].copy() for name in _ROW.names or ()})

    def _change(self, sample: Plane, visible: int) -> tuple[float, float]:
        previous, self._previous_sample = self._previous_sample, sample
        if sample.shape != previous.shape:
            return np.nan, 1.0
        difference = np.maximum(sample, previous) - np.minimum(sample, previous)
        total, changed = difference.sum(dtype=np.uint32), np.count_nonzero(difference > visible)
        return int(total) / sample.size, int(changed) / sample.size

    def _repeats(self, luma: Plane, sample: bytes) -> bool:
        same = sample == self._standalone_sample and np.array_equal(luma, self._standalone_luma)
        self._standalone_luma, self._standalone_sample = luma, sample
        return same


def _sample(luma: Plane) -> Plane:
    """Evenly spread pixels, and at least one for each cell."""
    step = max(round(max(luma.shape) / SAMPLES_ACROSS), 1)
    if min(luma.shape) < GRID * step:
        return luma[::step, ::step].repeat(GRID, 0).repeat(GRID, 1)
    return luma[step // 2 :: step, step // 2 :: step].copy()


def _cell_means(sample: Plane) -> NDArray[np.float32]:
    rows, columns, areas = _cells(*sample.shape)
    return rows @ sample.astype(np.float32) @ columns.T / areas


@lru_cache
def _cells(height: int, width: int) -> tuple[NDArray[np.float32], ...]:
    """Which rows and which columns are in each band of the grid, and the area of each cell."""
    rows, columns = (
        np.eye(GRID, dtype=np.float32)[:, (np.arange(side) * GRID + GRID // 2) // side]
        for side in (height, width)
    )
    return rows, columns, np.outer(rows.sum(1), columns.sum(1))


def _sharpness(luma: Plane) -> float:
    """How the squared difference between pixels of a row grows from near ones to far ones.

    Across crisp edges it grows with the distance, and across blurred ones with its square. Noise
    adds as much at every distance and contrast scales them all, so neither moves the result.
    """
    height, width = luma.shape
    down, across = max(height // EDGE_ROWS, 1), max(round(width / EDGE_SAMPLES_ACROSS), 1)
    columns = luma[down // 2 :: down, ::across].T.astype(np.float64, order="C")
    if len(columns) <= 8:
        return np.nan
    near, middle, far = (_mean_square(columns[gap:] - columns[:-gap]) for gap in (1, 2, 8))
    return 7 * (middle - near) / (far - near) if far - near >= FAINTEST_EDGES else np.nan


def _mean_square(values: NDArray[np.float64]) -> float:
    flat = values.ravel()
    return float(flat.dot(flat)) / len(flat)
