"""When a camera's frames were on show, from log times that may jitter, repeat, gape or leap."""

import numpy as np
from numpy.typing import NDArray

from hflow.checks.findings import Finding, mark
from hflow.steps import Evidence
from hflow.units import DAY, MILLISECOND, SECOND

NO_CAMERA = "the episode has no camera"
NO_FRAMES = "no frame could be decoded"
NO_CADENCE = "the camera has no two frames with different log times"

LONGEST_SHOWING_NS = 250 * MILLISECOND
"""Or two periods, if that is more. Beyond it there is a gap, in which nothing was seen."""

Positions = NDArray[np.intp]


class Timeline:
    """The times of one or more frames. Stretches of frames are half-open, as `runs` gives them."""

    def __init__(self, times_ns: NDArray[np.int64]) -> None:
        steps_ns = np.diff(times_ns.astype(np.uint64)).astype(np.float64)
        clock_was_set = steps_ns >= DAY
        self.times_ns = times_ns
        self.period_ns = _period_ns(steps_ns[~clock_was_set])
        """The usual time between frames, or zero if no time passes."""
        self.steps_ns = np.where(clock_was_set, self.period_ns, steps_ns)
        """From each frame to the next."""
        longest_ns = max(LONGEST_SHOWING_NS, 2 * self.period_ns)
        self._shown_ns = np.append(self.steps_ns.clip(max=longest_ns), self.period_ns)

    @property
    def length_s(self) -> float:
        return float(self.steps_ns.sum() + self.period_ns) / SECOND

    def durations_s(self, starts: Positions, ends: Positions) -> NDArray[np.float64]:
        elapsed_ns: NDArray[np.float64] = np.append(0, self._shown_ns.cumsum())
        return (elapsed_ns[ends] - elapsed_ns[starts]) / SECOND

    def longest_s(self, starts: Positions, ends: Positions) -> float:
        return float(self.durations_s(starts, ends).max(initial=0))

    def mark(
        self, evidence: Evidence, name: str, topic: str, starts: Positions, ends: Positions
    ) -> None:
        """Record stretches of frames as intervals."""
        findings = []
        for first, last in zip(starts, ends - 1, strict=True):
            end_ns = int(self.times_ns[last]) + max(round(self._shown_ns[last]), 1)
            findings.append(Finding(self.times_ns[first], end_ns))
        mark(evidence, name, topic, findings)


def _period_ns(steps_ns: NDArray[np.float64]) -> float:
    """The mean of the ordinary steps. Where frames come in bursts, no step is ordinary."""
    if not steps_ns.any():
        return 0.0
    stride = min(max(len(steps_ns) // 8, 1), 30)
    elapsed_ns = np.append(0, steps_ns.cumsum())
    sustained_ns = _middle(elapsed_ns[stride:] - elapsed_ns[:-stride]) / stride or steps_ns.mean()
    usual_ns = _middle(steps_ns)
    ordinary = np.abs(steps_ns - usual_ns) < usual_ns / 2
    if ordinary.any() and (steps_ns <= usual_ns / 2).mean() < 0.05 and usual_ns > sustained_ns / 2:
        return float(steps_ns[ordinary].mean())
    return float(sustained_ns)


def _middle(values: NDArray[np.float64]) -> float:
    """The lower median, which is always one of the values."""
    return float(np.sort(values)[(len(values) - 1) // 2])
