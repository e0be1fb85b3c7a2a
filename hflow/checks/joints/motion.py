"""How the robot moves as a whole: when it rests, and how smoothly it goes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hflow.checks.cadence import Times
from hflow.checks.joints.reading import Floats, JointTopic, joints_in, robot_joints
from hflow.episode import Episode, NamedRoles, Roles
from hflow.errors import UsageError
from hflow.steps import step
from hflow.units import MILLISECOND, SECOND

TICK_NS = 50 * MILLISECOND
STEADY_TICKS = 5
IDLE_RAD_S = 0.03
LONGEST_HOLE_TICKS = 20


@dataclass(frozen=True, eq=False)
class Motion:
    """On ticks of its own, so that robots of any rate compare."""

    times_ns: Times
    is_moving: NDArray[np.bool_]
    activity: Floats
    """The sum of the joints' speeds, each against its usual one, so that no joint dominates."""
    smoothness: float | None
    """The share of the motion's energy that is left after averaging over a few ticks."""

    @classmethod
    def of(cls, topics: Sequence[JointTopic], idle_rad_s: float = IDLE_RAD_S) -> Self:
        times_ns = ticks_of(topics)
        edges_ns = np.append(times_ns - TICK_NS // 2, times_ns[-1] + TICK_NS // 2)
        is_moving, activity = np.zeros(len(times_ns), bool), np.zeros(len(times_ns))
        energy = steady_energy = 0.0
        for joint in joints_in(topics):
            velocity = np.diff(joint.angle_at(edges_ns)) * SECOND / np.diff(edges_ns)
            sums = np.convolve(velocity, np.ones(STEADY_TICKS))
            steady = sums[STEADY_TICKS // 2 :][: len(velocity)] / STEADY_TICKS
            moves = np.abs(steady) > idle_rad_s
            is_moving |= moves
            if moves.any() and not joint.is_switch:
                activity += np.abs(velocity) / np.sqrt(np.mean(velocity**2))
                energy += float(velocity @ velocity)
                steady_energy += float(steady @ steady)
        return cls(times_ns, is_moving, activity, steady_energy / energy if energy else None)

    def moving_s(self, start_ns: int, end_ns: int) -> float:
        start, end = np.searchsorted(self.times_ns, [start_ns, end_ns])
        return int(self.is_moving[start:end].sum()) * TICK_NS / SECOND


@step("transform", version=1)
def trim_idle(
    episode: Episode,
    *,
    margin_s: float = 0.5,
    idle_rad_s: float = IDLE_RAD_S,
    topics: Mapping[str, str] | None = None,
    full_turn: float | None = None,
    roles: NamedRoles | None = None,
) -> Episode:
    """Cut the rest before the first movement and after the last, keeping `margin_s` of each.

    An end at which the joints were already moving is kept, as nothing says that it was idle. A
    final done flag or reward moves to the new end. `idle_rad_s`, `topics`, `full_turn` and `roles`
    are as for `joint_health`.
    """
    if margin_s < 0:
        raise UsageError(f"margin_s is {margin_s}. Give the seconds of rest to keep, or 0.")
    joints = robot_joints(episode, Roles(episode, roles), topics, full_turn)
    if not joints:
        return episode
    motion = Motion.of(joints, idle_rad_s)
    if not motion.is_moving.any():
        return episode
    first_s, last_s = (motion.times_ns[motion.is_moving][[0, -1]] - episode.start_ns) / SECOND
    start_s, end_s = first_s - margin_s, last_s + TICK_NS / SECOND + margin_s
    return episode.trim(
        start_s if start_s > 0 and not motion.is_moving[0] else None,
        end_s if end_s > 0 and not motion.is_moving[-1] else None,
        keep_ending=True,
    )


def ticks_of(topics: Sequence[JointTopic]) -> Times:
    """Even ticks wherever some joint is recorded. They skip long holes, such as a clock's step."""
    start_ns = min(int(joint.times_ns[0]) for joint in joints_in(topics))
    seen = []
    for joint in joints_in(topics):
        ticks = joint.times_ns - start_ns
        ticks //= TICK_NS
        seen.append(ticks[np.append(True, ticks[1:] > ticks[:-1])])
    ticks = np.unique(np.concatenate(seen))
    lengths = np.diff(ticks, append=ticks[-1] + 1)
    lengths[lengths > LONGEST_HOLE_TICKS] = 1
    filled = np.repeat(ticks - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    times_ns: Times = start_ns + filled * TICK_NS
    return times_ns
