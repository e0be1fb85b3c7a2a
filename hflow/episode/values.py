"""The small values that an episode hands out."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Topic:
    name: str
    schema: str
    """The type of its messages, as "sensor_msgs/JointState". Empty if there is no schema."""
    encoding: str
    count: int
    latched: bool
    """Published once for whoever joins later, as static transforms are."""


@dataclass(frozen=True, slots=True)
class Message:
    topic: str
    time_ns: int
    """The log time."""
    publish_time_ns: int
    value: Any
    """The fields, as a dict that also allows `value.header.frame_id`."""


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    time_ns: int
    """The log time."""
    stamp_ns: int
    """The capture time, or zero if the driver gave none."""
    array: NDArray[Any] = field(repr=False)
    """Height x width x 3 of RGB uint8, or depth in its own dtype."""
