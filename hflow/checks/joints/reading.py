"""An episode's joints, each read as a series of its own.

A joint's readings are in memory only while its `Joint` is, so a long episode is read a joint at a
time.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hflow.checks.cadence import Times
from hflow.episode import ACTION, ColumnStore, Episode, Roles, RoleSource, columns_of
from hflow.errors import DecodeError, NotFoundError, UsageError
from hflow.units import SECOND, typical_period_ns

Floats = NDArray[np.float64]
Rows = slice | NDArray[np.bool_]

NO_JOINTS = "there are no joint positions"
GRIPPER = re.compile("grip|finger|jaw|claw|suction", re.IGNORECASE)
SWITCH_LEVELS = frozenset({-1, 0, 1, 100, 255})
DEGREES, TICKS = 360, 4096
WRAP_TOLERANCE_RAD = 1.0
MOST_READINGS_AT_ONCE = 1 << 18
FEWEST_REFRESHES = 10
SLOWEST_REFRESH_NS = SECOND // 4


@dataclass(frozen=True, eq=False)
class JointTopic:
    """The positions in one topic. Iterating gives the joints that have any finite reading."""

    name: str
    """The topic's, with the field after it where several fields of the topic are read."""
    source: RoleSource
    columns: ColumnStore
    times_ns: Times
    given_full_turn: float | None

    def __iter__(self) -> Iterator["Joint"]:
        return (Joint(self, name) for name in self.joint_names)

    def joint(self, name: str) -> "Joint | None":
        return None if self._sizes.get(name) is None else Joint(self, name)

    @property
    def is_command(self) -> bool:
        return self.source.role == ACTION

    @cached_property
    def joint_names(self) -> list[str]:
        return [name for name, size in self._sizes.items() if size is not None]

    @cached_property
    def period_ns(self) -> float:
        return typical_period_ns(self.times_ns)

    @cached_property
    def telling_sizes(self) -> list[float]:
        """How large each joint reads, smallest first. Wheels and grippers tell nothing of units."""
        return sorted(
            size
            for name, size in self._sizes.items()
            if size and "wheel" not in name.lower() and not GRIPPER.search(name)
        )

    @cached_property
    def full_turn(self) -> float:
        """Radians, degrees or ticks, by how large most joints read."""
        telling = self.telling_sizes
        size = telling[(len(telling) - 1) // 2] if telling else 0
        return self.given_full_turn or (
            math.tau if size <= 7 else DEGREES if size <= 400 else TICKS
        )

    @cached_property
    def _sizes(self) -> dict[str, float | None]:
        """The largest of some of each joint's readings. None if it has none that is usable."""

        def size_of(position: Floats) -> float | None:
            sample = np.abs(position[:: len(position) // 200 * 2 + 1])
            return sample[np.isfinite(sample)].max(initial=0) if _usable(position).any() else None

        return {name: size_of(self.columns[name].values) for name in self.columns.names}


@dataclass(frozen=True, eq=False)
class Joint:
    """One joint's finite readings, as recorded."""

    topic: JointTopic
    name: str

    @property
    def rows(self) -> Rows:
        """Which of the topic's messages they are in."""
        return self._readings[0]

    @property
    def position(self) -> Floats:
        return self._readings[1]

    @cached_property
    def times_ns(self) -> Times:
        return self.topic.times_ns[self.rows]

    @property
    def is_command(self) -> bool:
        return self.topic.is_command

    @property
    def rad_per_unit(self) -> float:
        return math.tau / self.topic.full_turn

    @property
    def is_gripper(self) -> bool:
        return bool(GRIPPER.search(self.name))

    @cached_property
    def is_switch(self) -> bool:
        """Whether it is only ever open or shut, with nothing between."""
        first = self.position[0]
        other = self.position[(self.position != first).argmax()]
        by_design = self.is_command or self.is_gripper or {first, other} <= SWITCH_LEVELS
        return bool(by_design and ((self.position == first) | (self.position == other)).all())

    @cached_property
    def angle_rad(self) -> Floats:
        """The position in radians, running on where the reading wraps around."""
        angle: Floats = (
            self.position if self.rad_per_unit == 1 else self.position * self.rad_per_unit
        )
        if np.ptp(angle) <= math.tau - WRAP_TOLERANCE_RAD or self.is_switch:
            return angle
        steps = np.diff(angle)
        large = np.flatnonzero((steps > math.pi) | (steps < -math.pi))
        wraps = large[np.abs(np.abs(steps[large]) - math.tau) < WRAP_TOLERANCE_RAD]
        turns = np.append(0, np.cumsum(np.sign(steps[wraps])))
        del steps
        unwrapped = np.repeat(-math.tau * turns, np.diff([0, *(wraps + 1), len(angle)]))
        unwrapped += angle
        return unwrapped

    @cached_property
    def period_ns(self) -> float:
        is_in_all = isinstance(self.rows, slice)
        return self.topic.period_ns if is_in_all else typical_period_ns(self.times_ns)

    @cached_property
    def refresh_periods(self) -> float | None:
        """How many messages carry each reading, where the sensor is slower than its topic.

        A rest repeats readings too, so the briefest holds decide. None if it hardly changes.
        """
        position = self.position[:MOST_READINGS_AT_ONCE]
        changes = (position[1:] != position[:-1]).nonzero()[0]
        if len(changes) <= FEWEST_REFRESHES:
            return None
        holds = changes[1:] - changes[:-1]
        if np.count_nonzero(holds == 1) > len(holds) // 10:
            return 1.0
        brief = np.sort(holds)[len(holds) // 10]
        periods = float(holds[holds <= 1.5 * brief].mean())
        return periods if periods * self.period_ns <= SLOWEST_REFRESH_NS else None

    def angle_at(self, times_ns: Times) -> Floats:
        known_ns, known_rad = self._fresh
        near: slice | NDArray[np.intp] = slice(None)
        if len(known_ns) > MOST_READINGS_AT_ONCE > times_ns.size:  # spares a copy of them all
            following = known_ns.searchsorted(times_ns)
            near = np.union1d(following - 1, following).clip(0, len(known_ns) - 1)
        start_ns = self.times_ns[0]
        angle: Floats = np.interp(times_ns - start_ns, known_ns[near] - start_ns, known_rad[near])
        return angle

    @cached_property
    def _readings(self) -> tuple[Rows, Floats]:
        position = self.topic.columns[self.name].values
        usable = _usable(position)
        rows = slice(None) if usable.all() else usable
        return rows, position[rows]

    @cached_property
    def _fresh(self) -> tuple[Times, Floats]:
        """Of readings that were logged in one burst, only the last was taken at that time."""
        period_ns, waits_ns = self.period_ns, np.diff(self.times_ns)
        if not len(waits_ns) or waits_ns.min() > min(waits_ns.max(), period_ns) / 4:
            return self.times_ns, self.angle_rad
        is_fresh = np.append(waits_ns > period_ns / 4, True)
        del waits_ns
        return self.times_ns[is_fresh], self.angle_rad[is_fresh]


def sources_in(episode: Episode, roles: Roles, given: Mapping[str, str] | None) -> list[RoleSource]:
    """`given` has the field of each topic to read, in place of those that `roles` finds."""
    if given and not isinstance(given, Mapping):
        raise UsageError('topics takes a field for each topic, as in {"/arm": "position"}')
    if not given:
        return roles.to_check()
    return [
        RoleSource(name, field, roles.role_of(name), is_named=field != roles.source(name).field)
        for name, field in given.items()
        if field is not None and name in episode.topics and episode.topics[name].count
    ]


def read_topics(
    episode: Episode, sources: list[RoleSource], full_turn: float | None = None
) -> list[JointTopic]:
    """Without those that do not decode or hold no numbers. A mistyped field raises."""
    if full_turn is not None and full_turn <= 0:
        raise UsageError(f"full_turn is {full_turn}. Give what one turn reads: 360 for degrees.")
    topics, fields_read = [], Counter(source.topic for source in sources)
    for source in sources:
        try:
            columns = columns_of(episode, source.topic, source.field)
        except DecodeError:
            continue
        except NotFoundError:
            if source.is_named:
                raise
            continue
        if columns.has_numbers:
            name = str(source) if fields_read[source.topic] > 1 else source.topic
            topics.append(
                JointTopic(name, source, columns, episode.log_times(source.topic), full_turn)
            )
    return topics


def joint_sources(
    episode: Episode, roles: Roles, given: Mapping[str, str] | None
) -> list[RoleSource]:
    return [source for source in sources_in(episode, roles, given) if source.kind == "joints"]


def robot_joints(
    episode: Episode, roles: Roles, given: Mapping[str, str] | None, full_turn: float | None = None
) -> list[JointTopic]:
    """The topics of the joints' states, or of their commands where there is nothing else."""
    sources = joint_sources(episode, roles, given)
    states = [source for source in sources if source.role != ACTION]
    return [each for each in read_topics(episode, states or sources, full_turn) if each.joint_names]


def joints_in(topics: Iterable[JointTopic]) -> Iterator[Joint]:
    return (joint for topic in topics for joint in topic)


def _usable(position: Floats) -> NDArray[np.bool_]:
    """Not NaN or infinity, and safe to square."""
    return (position < 1e30) & (position > -1e30)
