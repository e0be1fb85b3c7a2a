"""Faults of one camera. `camera=None` means the episode's first."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hflow.errors import UsageError
from hflow.testing.drawing import Picture
from hflow.testing.faults.base import Fault, Span
from hflow.testing.rig import Rig, camera_topic
from hflow.units import SECOND, nanoseconds


@dataclass(frozen=True)
class CameraSpan(Span):
    camera: str | None = None

    def _fit(self, rig: Rig) -> Self:
        camera = rig.require_camera(self.camera)
        self._require_messages(rig, camera_topic(camera))
        return replace(self, camera=camera)

    def _hits(self, camera: str, time_ns: int) -> bool:
        return camera == self.camera and self._covers(time_ns)


@dataclass(frozen=True)
class Frozen(CameraSpan):
    """The camera sends the same JPEG again and again, under fresh stamps."""

    def _on_shutter(self, camera: str, time_ns: int, shown_ns: int) -> int:
        return self._start_ns if self._hits(camera, time_ns) else shown_ns


@dataclass(frozen=True)
class Black(CameraSpan):
    """The lens is covered, and only sensor noise remains."""

    def _on_picture(self, camera: str, time_ns: int, picture: Picture) -> None:
        if self._hits(camera, time_ns):
            picture[0], picture[1:] = 2, 128


@dataclass(frozen=True)
class OverExposed(CameraSpan):
    """Most of the picture burns out to white."""

    def _on_picture(self, camera: str, time_ns: int, picture: Picture) -> None:
        if self._hits(camera, time_ns):
            picture[0] = np.minimum(picture[0], 63) * 4 + 3
            picture[1:, picture[0] == 255] = 128


@dataclass(frozen=True)
class Blurred(CameraSpan):
    """The lens is out of focus, smearing each point over a thirtieth of the picture's width."""

    def _on_picture(self, camera: str, time_ns: int, picture: Picture) -> None:
        if self._hits(camera, time_ns):
            radius = max(picture.shape[2] // 60, 1)
            for plane in picture:
                _blur_columns(plane, radius)
                _blur_columns(plane.T, radius)


@dataclass(frozen=True)
class CorruptFrame(Fault):
    """The first JPEG at or after `at_s` is cut to half its length."""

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
    """Every picture is `lag_s` older than its stamp says."""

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
