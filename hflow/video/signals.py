"""A few numbers from each frame, taken before the encoder smooths it.

Levels are on a scale of 0 (black) to 255 (white), whatever the range of the source. Every sum is
of whole numbers and exact in its type, so every processor gives the same signals.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from hflow.video.pixels import BLACK, WHITE, Plane, is_full_range, luma_of

VERSION = 2
"""Raised when a signal is added or corrected. Signals of an earlier version stay in use until a
run refreshes them."""
CORRECTED_IN: dict[str, int] = {}
"""For each signal that has been corrected, the version that last did so."""

GRID = 8
SAMPLES_ACROSS = 160
DARK_LEVEL, BRIGHT_LEVEL = 16, 250
VISIBLE_CHANGE = 5
EDGE_ROWS, EDGE_SAMPLES_ACROSS = 20, 320
FAINTEST_EDGES = 4.0
"""A mean squared difference. Under it, sharpness would measure nothing but noise."""
FRAMES_AT_ONCE = 16

Numbers = NDArray[np.float64]
Columns = Mapping[str, NDArray[Any]]
"""One camera's signals by name, as some release has stored them."""


@dataclass(frozen=True)
class Signals:
    """One camera's signals, with an entry for each frame."""

    times_ns: NDArray[np.int64]
    """The log time of each frame."""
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
        """The number of frames."""
        return len(self.times_ns)

    def columns(self) -> dict[str, NDArray[Any]]:
        """Each signal's array, by its name."""
        return {name: getattr(self, name) for name in NAMES}


NAMES = tuple(field.name for field in fields(Signals))


def still_right(stored: Columns, version: int) -> Columns:
    """The signals that were taken at that version, less those that have since been corrected."""
    return {name: each for name, each in stored.items() if CORRECTED_IN.get(name, 0) <= version}


def completed(stored: Columns, measure: Callable[[], Signals]) -> Signals:
    """The stored signals that this release knows. Only if it lacks some are they measured."""
    if not stored.keys() >= set(NAMES):
        stored = {**measure().columns(), **stored}
    return Signals(**{name: stored[name] for name in NAMES})


def joined(parts: Sequence[Signals]) -> Signals:
    tables = [part.columns() for part in parts]
    return Signals(**{name: np.concatenate([each[name] for each in tables]) for name in tables[0]})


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


class _Glance(NamedTuple):
    """The little that is kept of a frame until it is measured."""

    time_ns: int
    predicted: bool
    repeat: bool
    sample: Plane
    edge_rows: Plane


class SignalMeter:
    """Takes the signals of one camera's frames, which come as 8-bit planar YUV.

    Frames are measured a few at a time, since NumPy's cost for each call outweighs its sums here.
    """

    def __init__(self) -> None:
        self._rows = bytearray()
        self._waiting: list[_Glance] = []
        self._look: tuple[tuple[int, ...], bool] = ((), False)
        """The shape of the waiting frames, and whether they have full range."""
        self._previous_sample: Plane = np.zeros((0, 0), np.uint8)
        self._standalone_luma: Plane = np.zeros((0, 0), np.uint8)
        self._standalone_sample = b""

    def add(self, time_ns: int, frame: av.VideoFrame, *, predicted: bool) -> None:
        luma = luma_of(frame)
        look = luma.shape, is_full_range(frame)
        if look != self._look or len(self._waiting) == FRAMES_AT_ONCE:
            self._measure_waiting()
        self._look, sample = look, _sample(luma)
        repeat = not predicted and self._repeats(luma, sample.tobytes())
        self._waiting.append(_Glance(time_ns, predicted, repeat, sample, _edge_rows(luma)))

    def follow(self, frame: av.VideoFrame) -> None:
        """Compare the first frame with this still image, which is measured elsewhere."""
        self._standalone_luma = luma_of(frame)
        self._previous_sample = _sample(self._standalone_luma)
        self._standalone_sample = self._previous_sample.tobytes()

    def signals(self) -> Signals:
        self._measure_waiting()
        rows = np.frombuffer(self._rows, _ROW)
        return Signals(**{name: rows[name].copy() for name in _ROW.names or ()})

    def _repeats(self, luma: Plane, sample: bytes) -> bool:
        same = sample == self._standalone_sample and np.array_equal(luma, self._standalone_luma)
        self._standalone_luma, self._standalone_sample = luma, sample
        return same

    def _measure_waiting(self) -> None:
        if not self._waiting:
            return
        black, white = (0, 255) if self._look[1] else (BLACK, WHITE)
        gain = 255 / (white - black)
        times_ns, predicted, repeat, samples, edge_rows = map(
            np.array, zip(*self._waiting, strict=True)
        )
        grids = ((_cell_means(samples) - black) * gain).round().reshape(len(samples), -1)
        change, changed_share = self._change(samples, int(VISIBLE_CHANGE / gain))
        rows = np.empty(len(samples), _ROW)
        rows["times_ns"], rows["predicted"], rows["repeat"] = times_ns, predicted, repeat
        rows["brightness"], rows["grid"] = grids.mean(axis=1), grids.clip(0, 255)
        rows["dark_share"] = _shares(samples <= black + int(DARK_LEVEL / gain))
        rows["bright_share"] = _shares(samples >= black + int(BRIGHT_LEVEL / gain))
        rows["sharpness"] = _sharpness(edge_rows)
        rows["change"], rows["changed_share"] = change * gain, changed_share
        self._rows += rows.tobytes()
        self._waiting.clear()

    def _change(self, samples: Plane, visible: int) -> tuple[Numbers, Numbers]:
        follows = self._previous_sample.shape == samples.shape[1:]
        before = np.concatenate([[self._previous_sample if follows else samples[0]], samples[:-1]])
        self._previous_sample = samples[-1]
        differences = np.maximum(samples, before)
        differences -= np.minimum(samples, before, out=before)
        change = differences.sum(axis=(1, 2), dtype=np.uint32) / samples[0].size
        changed_share = _shares(differences > visible)
        if not follows:
            change[0], changed_share[0] = np.nan, 1
        return change, changed_share


def _sample(luma: Plane) -> Plane:
    """Evenly spread pixels, and at least one for each cell."""
    step = max(round(max(luma.shape) / SAMPLES_ACROSS), 1)
    if min(luma.shape) < GRID * step:
        return luma[::step, ::step].repeat(GRID, 0).repeat(GRID, 1)
    return luma[step // 2 :: step, step // 2 :: step].copy()


def _edge_rows(luma: Plane) -> Plane:
    """Some rows, stood on end so that shifting along them leaves whole stretches of memory."""
    height, width = luma.shape
    down, across = max(height // EDGE_ROWS, 1), max(round(width / EDGE_SAMPLES_ACROSS), 1)
    return luma[down // 2 :: down, ::across].T.copy()


def _shares(marked: NDArray[np.bool_]) -> Numbers:
    return np.array([np.count_nonzero(frame) / frame.size for frame in marked])


def _cell_means(samples: Plane) -> NDArray[np.float32]:
    rows, columns, areas = _cells(*samples.shape[1:])
    bands: NDArray[np.float32] = np.array([rows @ each.astype(np.float32) for each in samples])
    return bands @ columns.T / areas


@lru_cache
def _cells(height: int, width: int) -> tuple[NDArray[np.float32], ...]:
    """Which rows and which columns are in each band of the grid, and the area of each cell."""
    rows, columns = (
        np.eye(GRID, dtype=np.float32)[:, (np.arange(side) * GRID + GRID // 2) // side]
        for side in (height, width)
    )
    return rows, columns, np.outer(rows.sum(1), columns.sum(1))


def _sharpness(edge_rows: Plane) -> Numbers:
    """How the squared difference between pixels of a row grows from near ones to far ones.

    Across crisp edges it grows with the distance, and across blurred ones with its square. Noise
    adds as much at every distance and contrast scales them all, so neither moves the result.
    """
    sharpness = np.full(len(edge_rows), np.nan)
    if edge_rows.shape[1] > 8:
        wide = edge_rows.astype(np.int16)
        near, middle, far = (_mean_squares(wide[:, gap:] - wide[:, :-gap]) for gap in (1, 2, 8))
        np.divide(7 * (middle - near), far - near, sharpness, where=far - near >= FAINTEST_EDGES)
    return sharpness


def _mean_squares(differences: NDArray[np.int16]) -> Numbers:
    squares = np.multiply(differences, differences, out=differences).view(np.uint16)
    means: Numbers = squares.sum(axis=(1, 2), dtype=np.uint32) / squares[0].size
    return means
