"""Faults of delivery and of clocks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from hflow.testing.faults.base import Fault, Span
from hflow.testing.rig import STATES, Rig
from hflow.testing.ros import Message
from hflow.units import nanoseconds


@dataclass(frozen=True)
class Gap(Span):
    """A topic's messages are lost. At either end, the topic starts late or ends early."""

    topic: str = STATES

    def _fit(self, rig: Rig) -> Self:
        self._require_messages(rig, self.topic)
        return self

    def _on_messages(self, messages: Iterable[Message]) -> Iterable[Message]:
        for message in messages:
            if message.topic != self.topic or not self._covers(message.capture_ns):
                yield message


@dataclass(frozen=True)
class ClockStep(Fault):
    """The clock is set: log times and header stamps shift, and the file keeps arrival order."""

    at_s: float = 1.5
    step_s: float = -1.0

    def _fit(self, rig: Rig) -> Self:
        rig.require_moment(self.at_s)
        return self

    def _on_messages(self, messages: Iterable[Message]) -> Iterable[Message]:
        for message in messages:
            if message.arrival_ns >= nanoseconds(self.at_s):
                message.stamp_error_ns += nanoseconds(self.step_s)
                message.log_error_ns += nanoseconds(self.step_s)
            yield message


@dataclass(frozen=True)
class ClockDrift(Fault):
    """A topic's header stamps gain `ppm` microseconds a second on its log times."""

    ppm: float = 1000.0
    topic: str = STATES

    def _fit(self, rig: Rig) -> Self:
        rig.require_topic(self.topic)
        return self

    def _on_messages(self, messages: Iterable[Message]) -> Iterable[Message]:
        for message in messages:
            if message.topic == self.topic:
                message.stamp_error_ns += round(message.capture_ns * self.ppm / 1e6)
            yield message
