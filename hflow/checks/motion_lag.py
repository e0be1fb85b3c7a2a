"""Whether pictures and joints tell of the same moment, judged by what they show and not by stamps.

When the robot moves, the picture changes. The lag is the shift in log time at which the rises and
falls of the two agree best.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hflow.checks.joints.motion import Motion
from hflow.checks.joints.reading import NO_JOINTS, robot_joints
from hflow.checks.topics import Times
from hflow.episode import Episode
from hflow.episode.clock import typical_period_ns
from hflow.steps import Evidence, step
from hflow.units import MILLISECOND, SECOND, nanoseconds

Floats = NDArray[np.float64]

BY_CAMERA = ("motion_lag_ms", "motion_lag_confidence")
FEWEST_FRAMES = 30
MOST_FRAMES = 4000
LEAST_MOTION_S = 2.0
TREND_NS = SECOND
LAG_STEP_NS = 20 * MILLISECOND


@step(
    "check",
    version=1,
    measures=[*BY_CAMERA, "largest_motion_lag_ms"],
    lower_is_worse=["motion_lag_confidence"],
)
def motion_lag(
    episode: Episode,
    *,
    topics: Mapping[str, str] | None = None,
    longest_lag_s: float = 1.0,
    least_confidence: float = 0.3,
) -> Evidence:
    """Measure how long each camera's pictures trail the joints. A lead is negative."""
    if not episode.cameras:
        return Evidence.not_measurable("there is no camera")
    joints = robot_joints(episode, topics)
    if not joints:
        return Evidence.not_measurable(NO_JOINTS)
    motion = Motion.of(joints)
    if motion.moving_s < LEAST_MOTION_S:
        return Evidence.not_measurable("the joints move too little")
    reach = max(nanoseconds(longest_lag_s) // LAG_STEP_NS, 1) + 1
    lags_ns = np.arange(-reach, reach + 1) * LAG_STEP_NS
    evidence, sizes_ms = Evidence(), []
    for camera in episode.cameras:
        signals = episode.signals(camera)
        agreement = _agreement(signals.times_ns, signals.change, motion, lags_ns)
        if agreement is None:
            because = "too few frames were taken while the joints were recorded"
            evidence.cannot_measure(*BY_CAMERA, because=because, topic=camera)
            continue
        lag_ns, confidence = _peak(lags_ns, agreement)
        evidence.measure(camera, motion_lag_confidence=confidence)
        if confidence > 0 and confidence >= least_confidence:
            evidence.measure(camera, motion_lag_ms=lag_ns / MILLISECOND)
            sizes_ms.append(abs(lag_ns) / MILLISECOND)
        else:
            because = "the picture does not clearly follow the joints"
            evidence.cannot_measure("motion_lag_ms", because=because, topic=camera)
    if not sizes_ms:
        return evidence.cannot_measure("largest_motion_lag_ms", because="no camera's lag is clear")
    return evidence.measure(largest_motion_lag_ms=max(sizes_ms))


def _agreement(
    times_ns: Times, change: NDArray[np.float32], motion: Motion, lags_ns: Times
) -> Floats | None:
    """For each lag, the correlation between the picture's change and the joints' speed."""
    middles_ns = times_ns[:-1] + np.diff(times_ns) // 2
    usable = np.isfinite(change[1:]) & (middles_ns >= motion.times_ns[0])
    usable &= middles_ns <= motion.times_ns[-1]
    middles_ns, seen = middles_ns[usable], change[1:][usable].astype(float)
    if len(seen) < FEWEST_FRAMES:
        return None
    # A keyframe of the source, or a repeated frame, is a spike of one frame.
    seen[1:-1] = np.median([seen[:-2], seen[1:-1], seen[2:]], axis=0)
    seen = _detail(middles_ns, np.sqrt(seen))
    moved = _detail(motion.times_ns, np.sqrt(motion.speed))
    stride = -(-len(seen) // MOST_FRAMES)
    seen, elapsed = seen[::stride], middles_ns[::stride] - motion.times_ns[0]
    probes = (motion.times_ns - motion.times_ns[0]).astype(float)
    agreement = np.zeros(len(lags_ns))
    for at, lag_ns in enumerate(lags_ns):
        shifted = np.interp(elapsed - lag_ns, probes, moved, left=0, right=0)
        agreement[at] = seen @ shifted / (np.sqrt((seen @ seen) * (shifted @ shifted)) or np.inf)
    return agreement


def _detail(times_ns: Times, values: Floats) -> Floats:
    """Less the slow trend, which says more of the scene than of the timing."""
    reach = max(round(TREND_NS / 2 / max(typical_period_ns(times_ns), 1)), 2)
    index = np.arange(len(values))
    starts, ends = np.maximum(index - reach, 0), np.minimum(index + reach + 1, len(values))
    sums = np.append(0, np.cumsum(values - values[0]))
    detail: Floats = values - values[0] - (sums[ends] - sums[starts]) / (ends - starts)
    return detail


def _peak(lags_ns: Times, agreement: Floats) -> tuple[float, float]:
    """The best lag, between the steps, and by how much it beats any other peak."""
    best = int(agreement.argmax())
    if best in (0, len(agreement) - 1):
        return 0.0, 0.0
    before, top, after = agreement[best - 1 : best + 2]
    padded = np.pad(agreement, 1, constant_values=-1)
    is_rival = (agreement > padded[:-2]) & (agreement >= padded[2:])
    is_rival[best] = False
    shift = (after - before) / (2 * (2 * top - before - after))
    return lags_ns[best] + shift * LAG_STEP_NS, max(top - agreement[is_rival].max(initial=0), 0)
