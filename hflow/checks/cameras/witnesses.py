"""When the joints and the other cameras say that something moved.

They cannot say that it moved in one camera's view: the wrist camera of an idle arm sees nothing of
the other arm's work. So they only ever add to what that camera's own pictures show.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hflow.checks.cadence import Times
from hflow.checks.cameras.grids import Mask, alike
from hflow.checks.joints.motion import Motion
from hflow.checks.joints.reading import robot_joints
from hflow.episode import Episode, NamedRoles, Roles
from hflow.errors import NotFoundError
from hflow.units import MILLISECOND

LOOK_BACK_NS = 200 * MILLISECOND
"""A camera sees motion if its picture differs from the one this long before."""


@dataclass(frozen=True, eq=False)
class Witness:
    times_ns: Times
    is_moving: Mask

    def moving_at(self, times_ns: Times) -> Mask:
        """False wherever the witness has no recent sample."""
        latest = np.searchsorted(self.times_ns, times_ns, "right") - 1
        recent = (latest >= 0) & (times_ns - self.times_ns[latest] <= LOOK_BACK_NS)
        return np.asarray(recent & self.is_moving[latest])


class Witnesses:
    """Nothing is read until a witness is asked for, which is seldom in a sound episode."""

    def __init__(self, episode: Episode, roles: NamedRoles | None) -> None:
        self._episode, self._roles = episode, roles

    def of(self, camera: str) -> list[Witness]:
        others = [witness for topic, witness in self._cameras.items() if topic != camera]
        return others + self._joints

    @cached_property
    def _cameras(self) -> dict[str, Witness]:
        witnesses = {}
        for topic in self._episode.cameras:
            if len(signals := self._episode.signals(topic)):
                earlier = np.searchsorted(signals.times_ns, signals.times_ns - LOOK_BACK_NS)
                is_moving = ~alike(signals.grid, signals.grid[earlier])
                witnesses[topic] = Witness(signals.times_ns, is_moving)
        return witnesses

    @cached_property
    def _joints(self) -> list[Witness]:
        """Commands are no witness, since the robot may not have followed them."""
        try:
            topics = robot_joints(self._episode, Roles(self._episode, self._roles), None)
        except NotFoundError:  # a mistyped role, which the checks of joints report
            return []
        if not (states := [topic for topic in topics if not topic.is_command]):
            return []
        motion = Motion.of(states)
        return [Witness(motion.times_ns, motion.is_moving)]
