"""The small values that an episode hands out."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Topic:
    """A description of one topic: its `name`, its message `encoding` and its message `count`."""

    name: str
    schema: str
    """The type of its messages, as "sensor_msgs/JointState". Empty if there is no schema."""
    encoding: str
    count: int
    latched: bool
    """Whether it is published once for whoever joins later, as static transforms are."""


@dataclass(frozen=True, slots=True)
class Message:
    """One decoded message of a `topic`."""

    topic: str
    time_ns: int
    """The log time."""
    publish_time_ns: int
    """The publish time that the MCAP file gives it."""
    value: Any
    """The fields, as a dict that also allows `value.header.frame_id`."""


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One decoded picture of a camera or depth topic."""

    time_ns: int
    """The log time."""
    stamp_ns: int
    """The capture time, or zero if the driver gave none."""
    array: NDArray[Any] = field(repr=False)
    """Height x width x 3 of RGB uint8, or depth in its own dtype."""
