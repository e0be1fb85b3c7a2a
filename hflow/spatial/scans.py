"""Planar laser scans as arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.messages import stamp_of
from hflow.spatial.links import frame_of
from hflow.spatial.poses import Floats, Pose, origin_of
from hflow.units import SECOND

SPARE_BEAMS, SPARE_SHARE = 2, 0.01
"""Drivers round, and differ on whether angle_max has a beam, so the count may be off by so much."""
LONGEST_SWEEP_S = 3600


@dataclass(frozen=True, eq=False)
class LaserScan:
    """One sweep of a laser scanner. Every array has a row for each beam."""

    time_ns: int
    """The log time."""
    stamp_ns: int
    """The capture time of the first beam, or zero if the driver gave none."""
    frame_id: str
    """The coordinate frame of the scan."""
    angles: Floats = field(repr=False)
    """Radians, anticlockwise from the scanner's x axis."""
    ranges: Floats = field(repr=False)
    """Metres. NaN where there was no return, or the reading is outside the scanner's limits."""
    intensities: Floats | None = field(repr=False)
    """The strength of each return, or None if the message has none."""
    beam_stamps_ns: NDArray[np.int64] = field(repr=False)
    """When each beam was measured. All are `stamp_ns` if the message does not say."""
    _origin: Pose | None = field(default=None, repr=False)

    @cached_property
    def points(self) -> Floats:
        """x, y and z in the frame `frame_id`. NaN where the range is."""
        directions = np.cos(self.angles), np.sin(self.angles), np.zeros(len(self))
        points = np.stack(directions, 1) * self.ranges[:, None]
        return self._origin.apply(points) if self._origin else points

    def __len__(self) -> int:
        """The number of beams."""
        return len(self.ranges)


def _ros(message: Any, time_ns: int) -> LaserScan:
    count = len(message["ranges"])
    first, last, step, beam_s = (
        _finite(message, name)
        for name in ("angle_min", "angle_max", "angle_increment", "time_increment")
    )
    limits = float(message["range_min"]), float(message["range_max"])
    spare = max(SPARE_BEAMS, SPARE_SHARE * count) * abs(step)
    if count > 1 and not (step and abs(first + (count - 1) * step - last) <= spare):
        raise DecodeError(
            f"its {count:,} ranges do not fit angles from {first:.6g} to {last:.6g} "
            f"in steps of {step:.6g}"
        )
    if count and not limits[0] < limits[1]:
        raise DecodeError(f"its range_min is {limits[0]:g} and its range_max {limits[1]:g}")
    if abs(beam_s) * count > LONGEST_SWEEP_S:
        raise DecodeError(f"its time_increment is {beam_s:g} s for each of {count:,} beams")
    return _scan(message, time_ns, first + np.arange(count) * step, limits, beam_s)


def _foxglove(message: Any, time_ns: int) -> LaserScan:
    first, last = _finite(message, "start_angle"), _finite(message, "end_angle")
    if (count := len(message["ranges"])) > 1 and first == last:
        raise DecodeError(f"it has {count:,} ranges, but starts and ends at the angle {first:g}")
    return _scan(message, time_ns, np.linspace(first, last, count), (0, math.inf), 0)


READERS: dict[str, Callable[[Any, int], LaserScan]] = {
    "sensor_msgs/LaserScan": _ros,
    "foxglove/LaserScan": _foxglove,
}


def _scan(
    message: Any, time_ns: int, angles: Floats, limits: tuple[float, float], beam_s: float
) -> LaserScan:
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        ranges = np.array(message["ranges"], np.float64).reshape(len(angles))
        intensities = np.array(message.get("intensities", ()), np.float64)
    if intensities.size and intensities.shape != ranges.shape:
        raise DecodeError(f"it has {len(ranges):,} ranges but {intensities.size:,} intensities")
    ranges[~(np.isfinite(ranges) & (limits[0] <= ranges) & (ranges <= limits[1]))] = np.nan
    stamp_ns = stamp_of(message)
    delays_ns = np.rint(np.arange(len(ranges)) * (beam_s if stamp_ns else 0) * SECOND)
    return LaserScan(
        time_ns,
        stamp_ns,
        frame_of(message),
        angles,
        ranges,
        intensities if intensities.size else None,
        stamp_ns + delays_ns.astype(np.int64),
        origin_of(message),
    )


def _finite(message: Any, name: str) -> float:
    if not math.isfinite(value := float(message[name])):
        raise DecodeError(f"its {name} is {value}")
    return value
