"""An arm and cameras that run in real time, for trying the recorder with no robot.

Like a driver's, each `read()` waits for the device's next tick.
"""

import math
import time
import zlib
from typing import Literal, NamedTuple, get_args

import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray

from hflow.errors import UsageError, choices
from hflow.testing import sensors
from hflow.testing.arm import ArmMotion, Vector
from hflow.testing.rig import JOINTS
from hflow.testing.scene import FixedView, WristView
from hflow.units import SECOND, nanoseconds
from hflow.video.pixels import frame_from_planes
from hflow.video.pyav import scaling

Failure = Literal["frozen", "black", "stalled"]
Rgb = NDArray[np.uint8]

ROUTINE_S = 600
"""The arm then retraces its moves."""
DRAWN_SIDE = 320
"""Larger pictures are drawn at this size and enlarged."""
NOISE_PATTERNS = 10_007


class ArmReading(NamedTuple):
    """The `position`, `velocity` and `effort` of each joint of a `SimulatedArm`."""

    position: Vector
    velocity: Vector
    effort: Vector
    command: Vector
    """The position that the arm is told to take."""


class SimulatedArm:
    """Six simulated joints that reach for one object after another, for ever.

    They are read at `rate_hz`, and another `seed` gives other movements.
    """

    names = JOINTS

    def __init__(self, *, rate_hz: float = 100, seed: int = 0) -> None:
        self.rate_hz = rate_hz
        self._ticker, self._rng = _Ticker(rate_hz), np.random.default_rng(seed)
        self._routine = ArmMotion(self._rng, ROUTINE_S)
        self._started_ns = time.monotonic_ns()

    def read(self) -> ArmReading:
        """Wait until the next reading is due, and return it."""
        self._ticker.wait()
        now_ns = time.monotonic_ns()
        _, *state = sensors.measure(self._pose, now_ns, self._rng)
        return ArmReading._make((*state, self._pose(now_ns + sensors.SERVO_DELAY_NS)))

    def _pose(self, monotonic_ns: int) -> Vector:
        length_ns = ROUTINE_S * SECOND
        elapsed_ns = (monotonic_ns - self._started_ns) % (2 * length_ns)
        return self._routine.pose(min(elapsed_ns, 2 * length_ns - elapsed_ns))


class SimulatedCamera:
    """A simulated camera that films an `arm`, at `size` (width, height) and `rate_hz`.

    It rides on the arm's hand if `name` has "wrist" in it, and otherwise stands on a tripod.
    """

    def __init__(
        self,
        arm: SimulatedArm,
        name: str = "front",
        *,
        size: tuple[int, int] = (320, 240),
        rate_hz: float = 30,
    ) -> None:
        if min(size) < 16:
            raise UsageError(f"size is {size}. Give a width and a height of 16 or more.")
        self.name, self.size, self.rate_hz = name, size, rate_hz
        self._arm, self._ticker, self._scaler = arm, _Ticker(rate_hz), VideoReformatter()
        shrink = math.ceil(max(size) / DRAWN_SIDE)
        drawn, spots = (size[0] // shrink, size[1] // shrink), arm._routine.spots
        place = 0 if name == "front" else 1 + zlib.crc32(name.encode()) % 3
        self._view = WristView(drawn, spots) if "wrist" in name else FixedView(place, drawn, spots)
        rng, self._count = np.random.default_rng(zlib.crc32(name.encode())), 0
        self._noise = rng.integers(0, 5, math.prod(drawn) + NOISE_PATTERNS, dtype=np.uint8)
        self._failure: tuple[Failure | None, float] = None, 0
        self._last = self._capture()

    def read(self) -> Rgb | None:
        """The next frame as RGB, or None while the camera is stalled."""
        self._ticker.wait()
        failure, until_s = self._failure
        match failure if time.monotonic() < until_s else None:
            case "stalled":
                return None
            case "black":
                return np.zeros_like(self._last)
            case None:
                self._last = self._capture()
        return self._last.copy()

    def fail(self, how: Failure, *, for_s: float = math.inf) -> None:
        """Make the camera fail from now on, `for_s` seconds or until `recover`.

        `how` is "frozen", "black" or "stalled".
        """
        if how not in get_args(Failure):
            raise UsageError(f"a camera cannot be {how!r}. {choices(how, get_args(Failure))}")
        self._failure = how, time.monotonic() + for_s

    def recover(self) -> None:
        """End a failure that `fail` began."""
        self._failure = None, 0

    def _capture(self) -> Rgb:
        luma, *chroma = self._view.render(self._arm._pose(time.monotonic_ns()))
        self._count += 1
        noise = self._noise[self._count * 4999 % NOISE_PATTERNS :][: luma.size].reshape(luma.shape)
        planes = [np.minimum(luma, 251) + noise, *chroma]
        frame = frame_from_planes(planes, luma.shape[1], luma.shape[0], "yuvj444p")
        method = scaling(Interpolation.BILINEAR, exactly=False)
        rgb = self._scaler.reformat(frame, *self.size, "rgb24", **method)
        return rgb.to_ndarray().astype(np.uint8, copy=False)


class _Ticker:
    """Keeps a rate. Ticks that a late reader missed are lost, as a device's would be."""

    def __init__(self, rate_hz: float) -> None:
        if not 0 < rate_hz < math.inf:
            raise UsageError(f"rate_hz is {rate_hz}. Give a number above 0.")
        self._period_ns, self._due_ns = nanoseconds(1 / rate_hz), 0

    def wait(self) -> None:
        now_ns = time.monotonic_ns()
        self._due_ns += self._period_ns
        if now_ns - self._due_ns > self._period_ns:
            self._due_ns = now_ns
        time.sleep(max(self._due_ns - now_ns, 0) / SECOND)
