"""Freezes that leave no identical frames: those ahead of a video encoder, or under a clock.

Such a picture is *static*: not one level of its grid changes, outside the few cells of a clock. A
live picture can be static too after strong compression, so the stretch must also begin or end as
no real motion does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hflow.checks.cameras.exposure import OVERLAY_CELLS
from hflow.checks.cameras.grids import Mask, beyond_lighting, mean_changes
from hflow.checks.cameras.timeline import Timeline
from hflow.checks.cameras.witnesses import Witness
from hflow.episode import Signals
from hflow.units import MILLISECOND, SECOND

LONGEST_PERIOD_NS = 110 * MILLISECOND
"""With frames further apart, an ordinary movement can look like a jump."""
BRISK_PERIOD_NS = 50 * MILLISECOND
"""With frames further apart, a joint that breaks free can make most of its move in the first."""
SETTLING_NS = 350 * MILLISECOND
"""For so long an encoder may go on refining a frozen picture."""
NEARBY_FRAMES = 3

SMALLEST_JUMP = 0.5
"""The mean change of the grid's cells, in levels."""
SMALLEST_KEYFRAME_JUMP = 2.5
"""A keyframe makes up at once for all the creep that the encoder had skipped."""
BRISK_CHANGE = 1.0
"""From one frame to the next, this much is plainly motion."""
ABRUPT_RATIO = 0.7
"""The part of the usual ratio that a jump needs if the picture also stopped abruptly."""
MOVING_SHARE, SWEEPING_SHARE = 0.02, 0.1
"""Of a frame's pixels."""


@dataclass(frozen=True, eq=False)
class Jumps:
    """Judges one camera's motionless stretches, which are half-open ranges of frames."""

    signals: Signals
    timeline: Timeline
    motionless: Mask
    ratio: float
    witnesses: Callable[[], list[Witness]]

    def frozen_from(self, start: int, end: int) -> int | None:
        """The frame at which the picture froze, or None if nothing proves that it did."""
        if self.timeline.period_ns > LONGEST_PERIOD_NS:
            return None
        lasts = end == len(self.signals)
        if not (lasts or self._is_jump(end)):
            return None
        static = self._static_from(start, end)
        start = max(start, static - round(SETTLING_NS / self.timeline.period_ns))
        if end - static < (end - start) / 2:
            return None
        proven = self._misses_motion(start) if lasts else self._catches_up(start, end)
        return start if proven else None

    @cached_property
    def _changes(self) -> NDArray[np.float64]:
        return mean_changes(self.signals.grid)

    @cached_property
    def _is_keyframe(self) -> Mask:
        return ~self.signals.predicted & self.signals.predicted.any()

    def _static_from(self, start: int, end: int) -> int:
        """A keyframe codes the picture afresh, so what it changes does not count."""
        grids = self.signals.grid[start:end]
        changed = (grids[1:] != grids[:-1]) & ~self._is_keyframe[start + 1 : end, None]
        cells_to_the_end = np.logical_or.accumulate(changed[::-1]).sum(axis=1)
        return start + int(np.count_nonzero(cells_to_the_end > OVERLAY_CELLS))

    def _is_jump(self, frame: int) -> bool:
        """A change of light or exposure is no jump, nor is what happened during dropped frames."""
        jump = self._changes[frame]
        return bool(
            jump >= (SMALLEST_KEYFRAME_JUMP if self._is_keyframe[frame] else SMALLEST_JUMP)
            and self.timeline.steps_ns[frame - 1] < 2.5 * self.timeline.period_ns
            and np.abs(self._moved(frame)).mean() >= min(jump / 4, BRISK_CHANGE)
        )

    def _moved(self, frame: int) -> NDArray[np.float64]:
        return beyond_lighting(self.signals.grid[frame - 1], self.signals.grid[frame])

    def _catches_up(self, start: int, end: int) -> bool:
        """Whether the jump at `end` is to where a moving scene has got to."""
        before = np.arange(max(start + 1 - NEARBY_FRAMES, 1), start + 1)
        after = np.arange(end + 1, min(end + 1 + NEARBY_FRAMES, len(self.signals)))
        if not len(after):
            return False
        pace = self._changes[after].max()
        if self._stops_abruptly(start, np.clip(pace / 4, BRISK_CHANGE / 4, BRISK_CHANGE)):
            ratio = self.ratio * ABRUPT_RATIO
        else:
            ratio = self.ratio * max(self.timeline.period_ns / BRISK_PERIOD_NS, 1)
        if self._changes[end] < ratio * pace:
            return False
        nearby = np.append(before, after)
        if (self.signals.changed_share[nearby] >= MOVING_SHARE).any():
            return True
        # A sudden change amid stillness may be a lamp or a screen. Those seldom make one part of
        # the picture brighter and another darker, as a movement does.
        change = self.signals.grid[end].astype(int) - self.signals.grid[end - 1]
        if min(np.count_nonzero(change > 1), np.count_nonzero(change < -1)) < 2:
            return False
        times_ns = self.signals.times_ns[start:end]
        return any(witness.moving_at(times_ns).any() for witness in self.witnesses())

    def _stops_abruptly(
        self, start: int, least_change: float, least_share: float = MOVING_SHARE
    ) -> bool:
        """Whether the picture was still moving in the frame that began the stretch."""
        return bool(
            start > 0
            and self._changes[start] >= least_change
            and self.signals.changed_share[start] >= least_share
        )

    def _misses_motion(self, start: int) -> bool:
        """Whether the picture stopped for good in full motion, while a witness went on.

        The witness must never have moved for long without this camera's seeing it.
        """
        last_two = start - 1, start
        if not all(self._stops_abruptly(n, BRISK_CHANGE, SWEEPING_SHARE) for n in last_two):
            return False
        for witness in self.witnesses():
            moving = witness.moving_at(self.signals.times_ns)
            seen = ~self.motionless[:start][moving[:start]]
            long_enough = len(seen) * self.timeline.period_ns >= SECOND
            if long_enough and seen.mean() >= 0.8 and moving[start:].mean() >= 0.5:
                return True
        return False
