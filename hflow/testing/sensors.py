"""What stands between the world and a message: image sensors, JPEG and joint encoders."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np

from hflow.testing.arm import Vector
from hflow.testing.drawing import Picture
from hflow.units import MILLISECOND, SECOND

Motion = Callable[[int], Vector]

SERVO_DELAY_NS = 40 * MILLISECOND

_NOISE_PATTERNS = 100_003  # a prime, so that no frame rate keeps landing on one pattern
_JOINT_NOISE = np.array([[2e-4], [4e-3], [1e-2]])  # rad, rad/s, N·m
_GRAVITY_NM = np.array([0, 1.8, 0.7, 0.1, 0, 0])
_FRICTION_NM_S = 0.2


class ImageSensor:
    """Adds noise and compresses. The same picture at the same time gives the same JPEG."""

    def __init__(self, size: tuple[int, int], rng: np.random.Generator) -> None:
        width, height = size
        self._noise = rng.integers(-3, 4, width * height + _NOISE_PATTERNS, dtype=np.int16)
        self._encoder = av.CodecContext.create("mjpeg", "w")
        self._encoder.width, self._encoder.height = size
        self._encoder.pix_fmt = "yuvj420p"
        self._encoder.time_base = Fraction(1, 30)
        self._encoder.qmin = self._encoder.qmax = 4
        self._encoder.thread_count = 1
        self._encoder.options = {"huffman": "default", "flags": "+bitexact"}

    def expose(self, picture: Picture, time_ns: int) -> bytes:
        luma = picture[0]
        noise = self._noise[time_ns % _NOISE_PATTERNS :][: luma.size].reshape(luma.shape)
        noisy = (luma + noise).clip(np.int16(0), np.int16(255))
        frame = av.VideoFrame(self._encoder.width, self._encoder.height, "yuvj420p")
        for plane, pixels in zip(frame.planes, (noisy, *picture[1:, ::2, ::2]), strict=True):
            rows = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)
            rows[:, : plane.width] = pixels
        (packet,) = self._encoder.encode(frame)
        return bytes(packet)


class Reading(NamedTuple):
    """Every joint at one moment."""

    time_ns: int
    position: Vector
    velocity: Vector
    effort: Vector


def command(motion: Motion, time_ns: int) -> Reading:
    """What the controller asks for: the state that the arm reaches a servo delay later."""
    return Reading(time_ns, *_state(motion, time_ns + SERVO_DELAY_NS))


def measure(motion: Motion, time_ns: int, rng: np.random.Generator) -> Reading:
    noise = _JOINT_NOISE * rng.standard_normal((3, 6))
    return Reading(time_ns, *(noise + _state(motion, time_ns)))


def _state(motion: Motion, time_ns: int) -> tuple[Vector, Vector, Vector]:
    position = motion(time_ns)
    velocity = (motion(time_ns + MILLISECOND) - position) * (SECOND / MILLISECOND)
    pitch = position.cumsum() - position[0]
    return position, velocity, _GRAVITY_NM * np.cos(pitch) + _FRICTION_NM_S * velocity
