"""How the robot moves as a whole: when it rests, and how smoothly it goes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hflow.checks.joints.reading import Floats, Joint, robot_joints
from hflow.checks.topics import Times
from hflow.episode import Episode
from hflow.errors import UsageError
from hflow.steps import step
from hflow.units import MILLISECOND, SECOND

TICK_NS = 50 * MILLISECOND
STEADY_TICKS = 5
IDLE_RAD_S = 0.03
LONGEST_HOLE_TICKS = 20


@dataclass(frozen=True, eq=False)
class Motion:
    """Speeds in rad/s on a clock of its own, so that robots of any rate compare."""

    times_ns: Times
    speed: Floats
    """Of all joints together, over one tick."""
    steady_speed: Floats
    """The same over several ticks, in which noise and shaking cancel out."""
    is_moving: NDArray[np.bool_]

    @classmethod
    def of(cls, joints: Sequence[Joint], idle_rad_s: float = IDLE_RAD_S) -> Self:
        times_ns = _ticks(joints)
        squares, steady_squares = np.zeros((2, len(times_ns)))
        is_moving = np.zeros(len(times_ns), bool)
        edges_ns = np.append(times_ns - TICK_NS // 2, times_ns[-1] + TICK_NS // 2)
        for joint in joints:
            velocity = np.diff(joint.angle_at(edges_ns)) * SECOND / np.diff(edges_ns)
            sums = np.convolve(velocity, np.ones(STEADY_TICKS))
            steady = sums[STEADY_TICKS // 2 :][: len(velocity)] / STEADY_TICKS
            is_moving |= np.abs(steady) > idle_rad_s
            if not joint.is_switch:
                squares += velocity**2
                steady_squares += steady**2
        return cls(times_ns, np.sqrt(squares), np.sqrt(steady_squares), is_moving)

    @property
    def moving_s(self) -> float:
        return int(self.is_moving.sum()) * TICK_NS / SECOND

    @property
    def smoothness(self) -> float | None:
        """The share of the motion's energy that is steady: near 1 if fluent, near 0 if shaking."""
        energy = np.sum(self.speed[self.is_moving] ** 2)
        return min(np.sum(self.steady_speed[self.is_moving] ** 2) / energy, 1) if energy else None


@step("transform", version=1)
def trim_idle(
    episode: Episode,
    *,
    margin_s: float = 0.5,
    idle_rad_s: float = IDLE_RAD_S,
    topics: Mapping[str, str] | None = None,
    full_turn: float | None = None,
) -> Episode:
    """Cut the rest before the first movement and after the last, leaving a margin of each.

    An end at which the joints were already moving is kept, as nothing says that it was idle.
    """
    if margin_s < 0:
        raise UsageError(f"margin_s is {margin_s}. Give the seconds of rest to keep, or 0.")
    joints = robot_joints(episode, topics, full_turn)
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
    )


def _ticks(joints: Sequence[Joint]) -> Times:
    """Even ticks wherever some joint is recorded. They skip long holes, such as a clock's step."""
    start_ns = min(int(joint.times_ns[0]) for joint in joints)
    seen = []
    for joint in joints:
        ticks = (joint.times_ns - start_ns) // TICK_NS
        seen.append(ticks[np.diff(ticks, prepend=-1) > 0])
    ticks = np.unique(np.concatenate(seen))
    lengths = np.diff(ticks, append=ticks[-1] + 1)
    lengths[lengths > LONGEST_HOLE_TICKS] = 1
    filled = np.repeat(ticks - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    times_ns: Times = start_ns + filled * TICK_NS
    return times_ns
