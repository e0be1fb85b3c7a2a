"""What a simulated rig records, and when. Times are nanoseconds from the episode's start."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import count, takewhile

from hflow.errors import UsageError
from hflow.units import SECOND, nanoseconds

STATES = "/joint_states"
COMMANDS = "/joint_commands"
JOINTS = ("shoulder_pan", "shoulder_lift", "elbow", "wrist_flex", "wrist_roll", "gripper")


def camera_topic(camera: str) -> str:
    return f"/camera/{camera}/compressed"


@dataclass(frozen=True)
class Rig:
    """The streams of one episode. Its `require_…` methods refuse what it does not record."""

    duration_s: float
    cameras: tuple[str, ...]
    size: tuple[int, int]
    fps: float
    joint_hz: float

    def __post_init__(self) -> None:
        for name, value in (("duration_s", self.duration_s), ("fps", self.fps)):
            if not 0 < value < math.inf:
                raise UsageError(f"{name} is {value}. Give a number above 0.")
        if not 0 <= self.joint_hz < math.inf:
            raise UsageError(f"joint_hz is {self.joint_hz}. Give a rate, or 0 for no joints.")
        if min(self.size) < 16:
            raise UsageError(f"size is {self.size}. Give a width and a height of 16 or more.")
        if isinstance(self.cameras, str) or len(set(self.cameras)) < len(self.cameras):
            raise UsageError(
                f"cameras is {self.cameras!r}. Give distinct names, such as ('front', 'wrist')."
            )

    @property
    def rates_hz(self) -> dict[str, float]:
        """Every topic, with its rate."""
        cameras = {camera_topic(camera): self.fps for camera in self.cameras}
        return cameras | dict.fromkeys((STATES, COMMANDS) if self.joint_hz else (), self.joint_hz)

    def capture_times(self, topic: str) -> Iterator[int]:
        rate_hz, end_ns = self.rates_hz[topic], nanoseconds(self.duration_s)
        ticks = (round(tick * SECOND / rate_hz) for tick in count())
        return takewhile(lambda time_ns: time_ns < end_ns, ticks)

    def require_camera(self, camera: str | None) -> str:
        """Return the camera's name, or the first camera's for None."""
        if not self.cameras:
            raise UsageError("the episode has no camera. Add one with cameras=('front',).")
        return self.cameras[0] if camera is None else _require("camera", camera, self.cameras)

    def require_joint(self, joint: str) -> None:
        if not self.joint_hz:
            raise UsageError("the episode has no joints. Give joint_hz a rate above 0.")
        _require("joint", joint, JOINTS)

    def require_topic(self, topic: str) -> None:
        _require("topic", topic, self.rates_hz)

    def require_moment(self, at_s: float) -> None:
        if not 0 < at_s < self.duration_s:
            raise UsageError(
                f"{at_s:g} s is not inside the episode. "
                f"Keep it above 0 and below {self.duration_s:g} s, or make the episode longer."
            )

    def require_span(self, start_ns: int, end_ns: int) -> None:
        if not 0 <= start_ns < end_ns <= nanoseconds(self.duration_s):
            raise UsageError(
                f"{start_ns / SECOND:g} s to {end_ns / SECOND:g} s is not a span of the episode. "
                f"Keep it between 0 and {self.duration_s:g} s, or make the episode longer."
            )

    def require_capture(self, topic: str, start_ns: int, end_ns: float = math.inf) -> int:
        """Return the time of the topic's first capture in a span."""
        self.require_topic(topic)
        for time_ns in self.capture_times(topic):
            if 0 <= start_ns <= time_ns < end_ns:
                return time_ns
        raise UsageError(
            f"it meets no message on {topic}, which has one every "
            f"{1 / self.rates_hz[topic]:.3g} s from 0 to {self.duration_s:g} s. "
            "Move it or make it longer."
        )


def _require(noun: str, name: str, known: Collection[str]) -> str:
    if name not in known:
        remedy = f"Use one of: {', '.join(known)}." if known else "Add a camera or joints."
        raise UsageError(f"the episode has no {noun} {name!r}. {remedy}")
    return name
