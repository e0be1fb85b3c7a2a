"""The stages of a recording at which a fault can step in."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hflow.testing.drawing import Picture
from hflow.testing.rig import Rig
from hflow.testing.ros import Message
from hflow.testing.sensors import Reading
from hflow.units import nanoseconds


@dataclass(frozen=True)
class Fault:
    """Something wrong with a recording.

    The methods are the stages from the arm to the file, and a fault overrides the one that it
    spoils. Their times are nanoseconds from the episode's start.
    """

    def _fit(self, rig: Rig) -> Self:
        """Settle what depends on the rig, or raise `UsageError` if the fault cannot apply."""
        return self

    def _rested_ns(self, time_ns: int) -> int:
        """How long the arm has been kept from its task so far."""
        return 0

    def _on_shutter(self, camera: str, time_ns: int, shown_ns: int) -> int:
        """The moment that the frame captured at `time_ns` shows."""
        return shown_ns

    def _on_picture(self, camera: str, time_ns: int, picture: Picture) -> None:
        """Change, in place, the light that reaches the sensor."""

    def _on_jpeg(self, camera: str, time_ns: int, jpeg: bytes) -> bytes:
        """The bytes that the camera sends."""
        return jpeg

    def _on_readings(self, readings: Iterable[Reading]) -> Iterable[Reading]:
        """What the joint encoders report."""
        return readings

    def _on_messages(self, messages: Iterable[Message]) -> Iterable[Message]:
        """What the recorder writes, in order of arrival."""
        return messages

    def _on_file(self, path: Path) -> None:
        """Damage the finished file."""


@dataclass(frozen=True)
class Span(Fault):
    """A fault that lasts for a while, and ends no later than the episode."""

    start_s: float = 0.5
    duration_s: float = 2.0

    @property
    def _start_ns(self) -> int:
        return nanoseconds(self.start_s)

    @property
    def _end_ns(self) -> int:
        return nanoseconds(self.start_s + self.duration_s)

    def _covers(self, time_ns: int) -> bool:
        return self._start_ns <= time_ns < self._end_ns

    def _require_messages(self, rig: Rig, topic: str) -> None:
        rig.require_span(self._start_ns, self._end_ns)
        rig.require_capture(topic, self._start_ns, self._end_ns)
