"""A satellite fix as a row of numbers, with NaN for what the receiver did not know."""

import math
from collections.abc import Callable
from typing import Any

from hflow.errors import DecodeError

NAMES = (
    *("latitude_deg", "longitude_deg", "altitude_m"),
    *("east_variance_m2", "north_variance_m2", "up_variance_m2"),
    "status",
)


def _ros(message: Any, time_ns: int) -> list[float]:
    status = float(message["status"]["status"])
    return [*(_fix(message) if status >= 0 else [math.nan] * 6), status]


def _foxglove(message: Any, time_ns: int) -> list[float]:
    return [*_fix(message), math.nan]


READERS: dict[str, Callable[[Any, int], list[float]]] = {
    "sensor_msgs/NavSatFix": _ros,
    "foxglove/LocationFix": _foxglove,
}


def _fix(message: Any) -> list[float]:
    stated = message["latitude"], message["longitude"], message.get("altitude")
    latitude, longitude, altitude = (math.nan if each is None else float(each) for each in stated)
    if abs(latitude) > 90 or longitude < -180 or longitude > 360:
        raise DecodeError(f"latitude {latitude:g} and longitude {longitude:g} are not degrees")
    if not message.get("position_covariance_type"):
        return [latitude, longitude, altitude, math.nan, math.nan, math.nan]
    if len(covariance := message["position_covariance"]) != 9:
        raise DecodeError(f"its position_covariance has {len(covariance)} numbers, not 9")
    return [latitude, longitude, altitude, *map(float, covariance[::4])]
