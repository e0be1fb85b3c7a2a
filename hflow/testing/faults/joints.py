"""Faults of the arm and its encoders. Those of an encoder leave commands and pictures sound."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from hflow.testing.faults.base import Fault, Span
from hflow.testing.rig import JOINTS, STATES, Rig
from hflow.testing.sensors import Reading
from hflow.units import MILLISECOND, nanoseconds

BRAKING_NS = 200 * MILLISECOND


@dataclass(frozen=True)
class Idle(Span):
    """The arm rests, in pictures and joints alike. It slows before the span and resumes after."""

    def _fit(self, rig: Rig) -> Self:
        rig.require_span(self._start_ns, self._end_ns)
        return self

    def _rested_ns(self, time_ns: int) -> int:
        return _eased(time_ns - self._start_ns + BRAKING_NS) - _eased(time_ns - self._end_ns)


@dataclass(frozen=True)
class JointSpan(Span):
    joint: str = "elbow"

    def _fit(self, rig: Rig) -> Self:
        rig.require_joint(self.joint)
        self._require_messages(rig, STATES)
        return self


@dataclass(frozen=True)
class NonFinite(JointSpan):
    """The joint's position reads NaN."""

    def _on_readings(self, readings: Iterable[Reading]) -> Iterable[Reading]:
        for reading in readings:
            if self._covers(reading.time_ns):
                reading.position[JOINTS.index(self.joint)] = math.nan
            yield reading


@dataclass(frozen=True)
class StuckJoint(JointSpan):
    """The joint reports one position and no velocity, while the arm moves on."""

    def _on_readings(self, readings: Iterable[Reading]) -> Iterable[Reading]:
        joint, first = JOINTS.index(self.joint), None
        for reading in readings:
            if self._covers(reading.time_ns):
                first = first or reading
                reading.position[joint], reading.velocity[joint] = first.position[joint], 0
            yield reading


@dataclass(frozen=True)
class JointJump(Fault):
    """The joint's encoder slips, and reads `size_rad` too high from then on."""

    at_s: float = 1.0
    size_rad: float = 1.0
    joint: str = "elbow"

    def _fit(self, rig: Rig) -> Self:
        rig.require_joint(self.joint)
        rig.require_moment(self.at_s)
        rig.require_capture(STATES, nanoseconds(self.at_s))
        return self

    def _on_readings(self, readings: Iterable[Reading]) -> Iterable[Reading]:
        for reading in readings:
            if reading.time_ns >= nanoseconds(self.at_s):
                reading.position[JOINTS.index(self.joint)] += self.size_rad
            yield reading


def _eased(elapsed_ns: int) -> int:
    """The time on a clock that starts from rest at 0 and is at full speed after `BRAKING_NS`."""
    ramp_ns = min(max(elapsed_ns, 0), BRAKING_NS)
    return ramp_ns**2 // (2 * BRAKING_NS) + max(elapsed_ns - BRAKING_NS, 0)
