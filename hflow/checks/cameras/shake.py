"""Cameras that vibrate, as on a loose mount.

A pan takes each cell of the grid one way, or there and back. Shake takes many cells back and forth
several times in half a second.
"""

import numpy as np
from numpy.typing import NDArray

from hflow.checks.cameras.exposure import is_black
from hflow.checks.cameras.grids import Grids
from hflow.checks.cameras.timeline import NO_CADENCE, NO_CAMERA, Timeline
from hflow.checks.findings import runs
from hflow.episode import Episode
from hflow.steps import Evidence, step
from hflow.units import MILLISECOND

MEASURES = ("shake", "shaky_share")
TOO_FEW_FRAMES = "shake shows only in half a second of lit frames at 10 Hz or more"
WINDOW_NS = 500 * MILLISECOND
FEWEST_STEPS = 5
CROSSINGS = 2.5
"""How often a cell may cross its own range in a window before that counts as shake."""
SHAKING_CELLS = 16
"""An arm that waves in front of a steady camera covers fewer."""
ROUNDING, LEAST_CONTRAST = 0.5, 16
"""In levels."""
WINDOWS_AT_ONCE = 256
"""Keeps memory flat on a long episode."""


@step("check", version=1, measures=MEASURES)
def camera_shake(episode: Episode, *, shaky_above: float = 0.03) -> Evidence:
    """Measure how much each camera's picture swings, and find where that passes `shaky_above`."""
    if not episode.cameras:
        return Evidence.not_measurable(NO_CAMERA)
    evidence = Evidence()
    for topic in episode.cameras:
        signals = episode.signals(topic)
        timeline = Timeline(signals.times_ns)
        if not timeline.period_ns:
            evidence.cannot_measure(*MEASURES, because=NO_CADENCE, topic=topic)
            continue
        windows = _windows(len(signals), steps=round(WINDOW_NS / timeline.period_ns))
        windows = windows[~is_black(signals)[windows].any(axis=1)]
        if not len(windows):
            evidence.cannot_measure(*MEASURES, because=TOO_FEW_FRAMES, topic=topic)
            continue
        batches = np.split(windows, range(WINDOWS_AT_ONCE, len(windows), WINDOWS_AT_ONCE))
        swings = np.concatenate([_swings(signals.grid[batch]) for batch in batches])
        shaky = np.zeros(len(signals), bool)
        shaky[windows[swings > shaky_above]] = True
        evidence.measure(topic, shake=swings.max(), shaky_share=shaky.mean())
        timeline.mark(evidence, "shaky", topic, *runs(shaky))
    return evidence


def _windows(frames: int, steps: int) -> NDArray[np.intp]:
    """The frames of each window, which overlaps half of the next."""
    if not FEWEST_STEPS <= steps < frames:
        return np.zeros((0, 0), np.intp)
    return np.arange(0, frames - steps, steps // 2)[:, None] + np.arange(steps + 1)


def _swings(windows: Grids) -> NDArray[np.float32]:
    """How far the cells of each window go back and forth, against the picture's contrast.

    Each frame is first brought to one brightness and contrast, so that flicker does not count.
    """
    cells = windows.astype(np.float32)
    cells -= cells.mean(axis=2, keepdims=True)
    contrast = cells.std(axis=2, keepdims=True).clip(min=LEAST_CONTRAST)
    cells /= contrast
    path = (np.abs(np.diff(cells, axis=1)) - ROUNDING / contrast[:, 1:]).clip(min=0).sum(axis=1)
    excess = (path - CROSSINGS * np.ptp(cells, axis=1)).clip(min=0)
    return np.asarray(np.sort(excess, axis=1)[:, -SHAKING_CELLS])
