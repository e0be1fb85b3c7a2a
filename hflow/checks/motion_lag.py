"""Whether pictures and joints tell of the same moment, judged by what they show and not by stamps.

When the robot moves, the picture changes. The lag is the shift in log time at which the rises and
falls of the two agree best.
"""

from collections.abc import Mapping

import numpy as np

from hflow.checks.cadence import Times
from hflow.checks.cameras.timeline import NO_CAMERA
from hflow.checks.joints.motion import Motion
from hflow.checks.joints.reading import NO_JOINTS, Floats, robot_joints
from hflow.episode import Episode, NamedRoles, Roles
from hflow.steps import Evidence, step
from hflow.units import MILLISECOND, SECOND, nanoseconds, typical_period_ns

BY_CAMERA = ("motion_lag_ms", "motion_lag_confidence")
FEWEST_FRAMES = 30
MOST_FRAMES = 3000
LEAST_MOTION_S = 2.0
TREND_NS = SECOND
LAG_STEP_NS = 20 * MILLISECOND


@step(
    "check",
    version=2,
    measures=[*BY_CAMERA, "largest_motion_lag_ms"],
    lower_is_worse=["motion_lag_confidence"],
)
def motion_lag(
    episode: Episode,
    *,
    topics: Mapping[str, str] | None = None,
    longest_lag_s: float = 1.0,
    least_confidence: float = 0.2,
    roles: NamedRoles | None = None,
) -> Evidence:
    """Measure how long each camera's pictures trail the joints. A lead is negative.

    It searches up to `longest_lag_s` each way. A lag whose confidence is below `least_confidence`
    is not measurable. `topics` and `roles` are as for `joint_health`.
    """
    if not episode.cameras:
        return Evidence.not_measurable(NO_CAMERA)
    joints = robot_joints(episode, Roles(episode, roles), topics)
    if not joints:
        return Evidence.not_measurable(NO_JOINTS)
    motion = Motion.of(joints)
    reach = max(nanoseconds(longest_lag_s) // LAG_STEP_NS, 1) + 1
    lags_ns = np.arange(-reach, reach + 1) * LAG_STEP_NS
    evidence, sizes_ms = Evidence(), []
    for camera in episode.cameras:
        times_ns, change = _picture_change(episode, camera, motion)
        moving_s = motion.moving_s(*times_ns[[0, -1]]) if len(change) >= FEWEST_FRAMES else 0
        if moving_s < LEAST_MOTION_S:
            because = "the camera sees too little of the joints' motion"
            evidence.cannot_measure(*BY_CAMERA, because=because, topic=camera)
            continue
        lag_ns, confidence = _peak(lags_ns, _agreement(times_ns, change, motion, lags_ns), moving_s)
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


def _picture_change(episode: Episode, camera: str, motion: Motion) -> tuple[Times, Floats]:
    """Half-way between each frame and the next, for as long as the joints are recorded."""
    signals = episode.signals(camera)
    times_ns, change = signals.times_ns[:-1] + np.diff(signals.times_ns) // 2, signals.change[1:]
    usable = np.isfinite(change) & (times_ns >= motion.times_ns[0])
    usable &= times_ns <= motion.times_ns[-1]
    change = change[usable]
    # A keyframe of the source, or a repeated frame, is a spike of one frame.
    change[1:-1] = np.median([change[:-2], change[1:-1], change[2:]], axis=0)
    return times_ns[usable], change.astype(float)


def _agreement(times_ns: Times, change: Floats, motion: Motion, lags_ns: Times) -> Floats:
    """For each lag, the correlation between the picture's change and the joints' activity."""
    stride = len(change) // MOST_FRAMES + 1
    seen = _detail(times_ns, np.sqrt(change))[::stride]
    moved = _detail(motion.times_ns, np.sqrt(motion.activity))
    elapsed = times_ns[::stride] - motion.times_ns[0]
    probes = (motion.times_ns - motion.times_ns[0]).astype(float)
    shifted = np.interp(elapsed - lags_ns[:, None], probes, moved, left=0, right=0)
    scale = np.linalg.norm(shifted, axis=1) * np.linalg.norm(seen)
    agreement: Floats = shifted @ seen / np.where(scale > 0, scale, np.inf)
    return agreement


def _detail(times_ns: Times, values: Floats) -> Floats:
    """Less the slow trend, which says more of the scene than of the timing."""
    reach = max(round(TREND_NS / 2 / max(typical_period_ns(times_ns), 1)), 2)
    index = np.arange(len(values))
    starts, ends = np.maximum(index - reach, 0), np.minimum(index + reach + 1, len(values))
    sums = np.append(0, np.cumsum(values - values[0]))
    detail: Floats = values - values[0] - (sums[ends] - sums[starts]) / (ends - starts)
    return detail


def _peak(lags_ns: Times, agreement: Floats, moving_s: float) -> tuple[float, float]:
    """The best lag, between the steps, and the confidence in it.

    That is its lead over what chance gives in so long a motion, or twice its lead over the next
    peak if that is less: a motion that repeats fits at several lags.
    """
    best = int(agreement.argmax())
    if best in (0, len(agreement) - 1):
        return 0.0, 0.0
    before, top, after = agreement[best - 1 : best + 2]
    padded = np.pad(agreement, 1, constant_values=-1)
    is_rival = (agreement > padded[:-2]) & (agreement >= padded[2:])
    is_rival[best] = False
    shift = (after - before) / (2 * (2 * top - before - after))
    lead = min(top - moving_s**-0.5, 2 * (top - agreement[is_rival].max(initial=0)))
    return lags_ns[best] + shift * LAG_STEP_NS, max(lead, 0.0)
