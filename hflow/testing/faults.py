"""Faults that can be planted in cameras, joints, clocks and the finished file.

Each steps in at some of a recording's stages. `camera=None` means the episode's first camera. A
fault of a joint's encoder leaves commands and pictures sound.
"""

import math
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
import zstandard
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

from hflow.errors import UsageError
from hflow.testing.drawing import Picture
from hflow.testing.rig import JOINTS, STATES, Rig, camera_topic
from hflow.testing.ros import RosMessage
from hflow.testing.sensors import Reading
from hflow.units import MILLISECOND, SECOND, nanoseconds

BRAKING_NS = 200 * MILLISECOND
_RECORD_HEADER = struct.Struct("<BQ")
_ZSTD_CHUNK_HEADER_BYTES = 44


@dataclass(frozen=True)
class Fault:
    """The base class of the faults that `make_episode` plants in a recording.

    Its private methods are the stages from the arm to the file, and a fault overrides the one that
    it spoils. Their times are nanoseconds from the episode's start.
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

    def _on_messages(self, messages: Iterable[RosMessage]) -> Iterable[RosMessage]:
        """What the recorder writes, in order of arrival."""
        return messages

    def _on_file(self, path: Path) -> None:
        """Damage the finished file."""


@dataclass(frozen=True)
class TimedFault(Fault):
    """A fault that lasts for a while, and ends no later than the episode."""

    start_s: float = 0.5
    """When the fault begins, from the start of the episode."""
    duration_s: float = 2.0
    """How long the fault lasts."""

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


@dataclass(frozen=True)
class CameraFault(TimedFault):
    camera: str | None = None
    """The name of the camera, such as "front". None means the first."""

    def _fit(self, rig: Rig) -> Self:
        camera = rig.require_camera(self.camera)
        self._require_messages(rig, camera_topic(camera))
        return replace(self, camera=camera)

    def _hits(self, camera: str, time_ns: int) -> bool:
        return camera == self.camera and self._covers(time_ns)


@dataclass(frozen=True)
class Frozen(CameraFault):
    """The camera sends the same JPEG again and again, under fresh stamps."""

    def _on_shutter(self, camera: str, time_ns: int, shown_ns: int) -> int:
        return self._start_ns if self._hits(camera, time_ns) else shown_ns


@dataclass(frozen=True)
class Black(CameraFault):
    """The lens is covered, and only sensor noise remains."""

    def _on_picture(self, camera: str, time_ns: int, picture: Picture) -> None:
        if self._hits(camera, time_ns):
            picture[0], picture[1:] = 2, 128


@dataclass(frozen=True)
class OverExposed(CameraFault):
    """Most of the picture burns out to white."""

    def _on_picture(self, camera: str, time_ns: int, picture: Picture) -> None:
        if self._hits(camera, time_ns):
            picture[0] = np.minimum(picture[0], 63) * 4 + 3
            picture[1:, picture[0] == 255] = 128


@dataclass(frozen=True)
class Blurred(CameraFault):
    """The lens is out of focus, smearing each point over a thirtieth of the picture's width."""

    def _on_picture(self, camera: str, time_ns: int, picture: Picture) -> None:
        if self._hits(camera, time_ns):
            radius = max(picture.shape[2] // 60, 1)
            for plane in picture:
                _blur_columns(plane, radius)
                _blur_columns(plane.T, radius)


@dataclass(frozen=True)
class Shaken(CameraFault):
    """The camera rattles on its mount, four times a second, by a thirtieth of its view."""

    def _on_picture(self, camera: str, time_ns: int, picture: Picture) -> None:
        if self._hits(camera, time_ns):
            shift = round(picture.shape[2] / 30 * math.sin(math.tau * 4 * time_ns / SECOND))
            rows, columns = ((np.arange(n) + shift).clip(0, n - 1) for n in picture.shape[1:])
            picture[:] = picture[:, rows][:, :, columns]


@dataclass(frozen=True)
class Blocked(CameraFault):
    """Something is right in front of the lens, and shows only as a shading from left to right."""

    def _on_picture(self, camera: str, time_ns: int, picture: Picture) -> None:
        if self._hits(camera, time_ns):
            picture[0], picture[1], picture[2] = np.linspace(70, 130, picture.shape[2]), 115, 150


@dataclass(frozen=True)
class CorruptFrame(Fault):
    """The first JPEG at or after `at_s` is cut to half its length.

    `camera` is a camera's name, by default the first.
    """

    at_s: float = 1.0
    camera: str | None = None

    def _fit(self, rig: Rig) -> Self:
        camera = rig.require_camera(self.camera)
        frame_ns = rig.require_capture(camera_topic(camera), nanoseconds(self.at_s))
        return replace(self, at_s=frame_ns / SECOND, camera=camera)

    def _on_jpeg(self, camera: str, time_ns: int, jpeg: bytes) -> bytes:
        hit = camera == self.camera and time_ns == nanoseconds(self.at_s)
        return jpeg[: len(jpeg) // 2] if hit else jpeg


@dataclass(frozen=True)
class CameraLag(Fault):
    """Every picture of `camera`, by default the first, is `lag_s` older than its stamp says."""

    lag_s: float = 0.2
    camera: str | None = None

    def _fit(self, rig: Rig) -> Self:
        if not abs(self.lag_s) < rig.duration_s:
            raise UsageError(f"the episode lasts {rig.duration_s:g} s. Give a shorter lag.")
        return replace(self, camera=rig.require_camera(self.camera))

    def _on_shutter(self, camera: str, time_ns: int, shown_ns: int) -> int:
        return shown_ns - nanoseconds(self.lag_s) if camera == self.camera else shown_ns


def _blur_columns(plane: Picture, radius: int) -> None:
    window = 2 * radius + 1
    sums = np.pad(plane, ((radius + 1, radius), (0, 0)), "edge").cumsum(0, np.int32)
    plane[:] = (sums[window:] - sums[:-window]) // window


@dataclass(frozen=True)
class Idle(TimedFault):
    """The arm rests, in pictures and joints alike. It slows before the span and resumes after."""

    def _fit(self, rig: Rig) -> Self:
        rig.require_span(self._start_ns, self._end_ns)
        return self

    def _rested_ns(self, time_ns: int) -> int:
        return _eased(time_ns - self._start_ns + BRAKING_NS) - _eased(time_ns - self._end_ns)


@dataclass(frozen=True)
class JointFault(TimedFault):
    joint: str = "elbow"
    """The name of the joint."""

    def _fit(self, rig: Rig) -> Self:
        rig.require_joint(self.joint)
        self._require_messages(rig, STATES)
        return self


@dataclass(frozen=True)
class NonFinite(JointFault):
    """The joint's position reads NaN."""

    def _on_readings(self, readings: Iterable[Reading]) -> Iterable[Reading]:
        for reading in readings:
            if self._covers(reading.time_ns):
                reading.position[JOINTS.index(self.joint)] = math.nan
            yield reading


@dataclass(frozen=True)
class StuckJoint(JointFault):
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
    """The encoder of `joint` slips at `at_s`, and reads `size_rad` too high from then on."""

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


@dataclass(frozen=True)
class Gap(TimedFault):
    """The messages of `topic` are lost. At either end, the topic starts late or ends early."""

    topic: str = STATES

    def _fit(self, rig: Rig) -> Self:
        self._require_messages(rig, self.topic)
        return self

    def _on_messages(self, messages: Iterable[RosMessage]) -> Iterable[RosMessage]:
        for message in messages:
            if message.topic != self.topic or not self._covers(message.capture_ns):
                yield message


@dataclass(frozen=True)
class ClockStep(Fault):
    """The clock is set by `step_s` at the time `at_s`.

    Log times and header stamps shift, and the file keeps the order of arrival.
    """

    at_s: float = 1.5
    step_s: float = -1.0

    def _fit(self, rig: Rig) -> Self:
        rig.require_moment(self.at_s)
        return self

    def _on_messages(self, messages: Iterable[RosMessage]) -> Iterable[RosMessage]:
        for message in messages:
            if message.arrival_ns >= nanoseconds(self.at_s):
                message.stamp_error_ns += nanoseconds(self.step_s)
                message.log_error_ns += nanoseconds(self.step_s)
            yield message


@dataclass(frozen=True)
class ClockDrift(Fault):
    """The header stamps of `topic` gain `ppm` microseconds a second on its log times."""

    ppm: float = 1000.0
    topic: str = STATES

    def _fit(self, rig: Rig) -> Self:
        rig.require_topic(self.topic)
        return self

    def _on_messages(self, messages: Iterable[RosMessage]) -> Iterable[RosMessage]:
        for message in messages:
            if message.topic == self.topic:
                message.stamp_error_ns += round(message.capture_ns * self.ppm / 1e6)
            yield message


@dataclass(frozen=True)
class Truncated(Fault):
    """Only the first `share` of the file's bytes remain, as after a broken upload."""

    share: float = 0.6

    def _fit(self, rig: Rig) -> Self:
        if not 0 <= self.share < 1:
            raise UsageError("share is the part of the file to keep. Give 0 or more, below 1.")
        return self

    def _on_file(self, path: Path) -> None:
        os.truncate(path, int(path.stat().st_size * self.share))


@dataclass(frozen=True)
class BadCrc(Fault):
    """A bit flips in the middle chunk, which still decompresses: only its CRC tells."""

    def _on_file(self, path: Path) -> None:
        with path.open("r+b") as file:
            chunks = list(_chunk_data(file))
            if not chunks:
                raise UsageError(
                    f"Cannot plant {self}: {path} has no whole chunk. "
                    "Give it a camera or joints, and truncate less of it."
                )
            start, end = chunks[len(chunks) // 2]
            file.seek(start)
            damaged = next(_silent_flips(file.read(end - start)))
            file.seek(start)
            file.write(damaged)


def _chunk_data(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """Where each whole chunk's compressed bytes lie. Needs no index, so a cut file will do."""
    end, size = len(MCAP0_MAGIC), file.seek(0, os.SEEK_END)
    while (start := end + _RECORD_HEADER.size) <= size:
        file.seek(end)
        opcode, length = _RECORD_HEADER.unpack(file.read(_RECORD_HEADER.size))
        end = start + length
        if opcode == Opcode.CHUNK and end <= size:
            yield start + _ZSTD_CHUNK_HEADER_BYTES, end


def _silent_flips(compressed: bytes) -> Iterator[bytearray]:
    """Copies with one bit flipped, which zstd decompresses to other bytes without complaint."""
    original = zstandard.decompress(compressed)
    for offset in reversed(range(len(compressed) // 2)):
        damaged = bytearray(compressed)
        damaged[offset] ^= 1
        with suppress(zstandard.ZstdError):
            if zstandard.decompress(damaged) != original:
                yield damaged
