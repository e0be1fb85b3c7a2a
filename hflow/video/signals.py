"""A few numbers from each frame, taken before the encoder smooths it.

Levels are on a scale of 0 (black) to 255 (white), whatever the range of the source.
"""

from dataclasses import dataclass, fields
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from hflow.video.pixels import BLACK, WHITE, is_full_range, planes_of

VERSION = 1
"""Raised whenever a signal's meaning changes, so that stored signals are taken again."""

SAMPLES_ACROSS = 160
GRID = 8
DARK_LEVEL, BRIGHT_LEVEL = 16, 250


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
    """The root mean square of the difference between neighbouring pixels."""
    change: NDArray[np.float32]
    """The mean absolute difference from the previous frame; NaN for the first."""
    repeat: NDArray[np.bool_]
    """Whether every pixel is as bright as in the previous frame."""
    grid: NDArray[np.uint8]
    """The picture as 8x8 mean levels, row by row: frames x 64. Perceptual hashes come from it."""

    def __len__(self) -> int:
        return len(self.times_ns)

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
        ("repeat", "?"),
        ("grid", "u1", GRID * GRID),
    ]
)


class SignalMeter:
    """Takes the signals of one camera's frames, which come as 8-bit planar YUV."""

    def __init__(self) -> None:
        self._rows = bytearray()
        self._luma: NDArray[np.uint8] = np.zeros((0, 0), np.uint8)
        self._sample: NDArray[np.int16] = np.zeros((0, 0), np.int16)

    def add(self, time_ns: int, frame: av.VideoFrame) -> None:
        black, white = (0, 255) if is_full_range(frame) else (BLACK, WHITE)
        gain = 255 / (white - black)
        luma = planes_of(frame)[0]
        step = max(frame.width // SAMPLES_ACROSS, 1)
        sample = luma[::step, ::step].astype(np.int16)
        change = np.nan
        if sample.shape == self._sample.shape:
            change = np.abs(sample - self._sample).sum(dtype=np.uint32) / sample.size * gain
        grid = (_cell_means(sample) - black) * gain
        row = (
            time_ns,
            grid.mean(),
            np.count_nonzero(sample <= black + int(DARK_LEVEL / gain)) / sample.size,
            np.count_nonzero(sample >= black + int(BRIGHT_LEVEL / gain)) / sample.size,
            _sharpness(luma, step) * gain,
            change,
            change == 0 and np.array_equal(luma, self._luma),
            grid.round().clip(0, 255).ravel(),
        )
        self._rows += np.array(row, _ROW).tobytes()
        self._luma, self._sample = luma, sample

    def signals(self) -> Signals:
        rows = np.frombuffer(self._rows, _ROW)
        return Signals(**{name: rows[name].copy() for name in _ROW.names or ()})


def _cell_means(sample: NDArray[np.int16]) -> NDArray[np.float64]:
    if min(sample.shape) < GRID:
        sample = sample.repeat(GRID, 0).repeat(GRID, 1)
    height, width = sample.shape[0] // GRID, sample.shape[1] // GRID
    bands = sample[: height * GRID, : width * GRID].reshape(GRID, height, -1).sum(1, np.int32)
    means: NDArray[np.float64] = bands.reshape(GRID, GRID, width).sum(2) / (height * width)
    return means


def _sharpness(luma: NDArray[np.uint8], step: int) -> float:
    """Along whole rows, since sampling pixels would step over the finest detail."""
    rows = luma[:: 4 * step].astype(np.int32)
    edges = rows[:, 1:] - rows[:, :-1]
    return float(np.sqrt(np.square(edges).sum(dtype=np.int64) / max(edges.size, 1)))
