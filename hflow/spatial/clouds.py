"""Point clouds as arrays. A message's sizes and offsets must agree before any point is read."""

import base64
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hflow.errors import DecodeError, NotFoundError
from hflow.messages import stamp_of
from hflow.spatial.links import frame_of
from hflow.spatial.poses import Floats, Pose, origin_of

Arrays = dict[str, NDArray[Any]]

ROS_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "?"), 1))
FOXGLOVE_TYPES = dict(enumerate(("u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"), 1))
PACKED_COLOURS = ("rgb", "rgba")
PADDING = ("", "_")
"""Names of fields that only fill space. PCL writes the second, often several times."""


@dataclass(frozen=True, eq=False)
class PointCloud:
    """One cloud. Every array has a row for each point, in the order of the message."""

    time_ns: int
    """The log time."""
    stamp_ns: int
    """The capture time, or zero if the driver gave none."""
    frame_id: str
    """The coordinate frame of the points."""
    shape: tuple[int, int]
    """Height and width. The height is one unless the cloud is organised like a picture."""
    fields: Mapping[str, NDArray[Any]] = field(repr=False)
    """Each field as recorded, in its own dtype."""
    colours: NDArray[np.uint8] | None = field(repr=False)
    """Red, green and blue, if the cloud has them packed or as three bytes."""
    _origin: Pose | None = field(default=None, repr=False)

    @cached_property
    def points(self) -> Floats:
        """x, y and z in the frame `frame_id`. A point with no return is NaN, as recorded."""
        axes = [axis for axis in "xyz" if axis in self.fields and self.fields[axis].ndim == 1]
        if len(axes) < 2 or len(axes) < len(self.fields.keys() & set("xyz")):
            if not len(self):
                return np.zeros((0, 3))
            raise NotFoundError(f"the cloud has no x, y and z; it has {', '.join(self.fields)}")
        points = np.zeros((len(self), 3))
        with np.errstate(invalid="ignore"):  # widening a signalling NaN
            for axis in axes:
                points[:, "xyz".index(axis)] = self.fields[axis]
        return self._origin.apply(points) if self._origin else points

    def __len__(self) -> int:
        """The number of points."""
        return self.shape[0] * self.shape[1]


class _Field(NamedTuple):
    name: str
    offset: int
    dtype: np.dtype[Any]
    length: int

    @property
    def end(self) -> int:
        return self.offset + self.length * self.dtype.itemsize


def _ros(message: Any, time_ns: int) -> PointCloud:
    height, width, point_step, row_step = (
        _size(message, name) for name in ("height", "width", "point_step", "row_step")
    )
    data, order = _bytes(message["data"]), ">" if message["is_bigendian"] else "<"
    if len(data) == height * width * point_step:  # writers often leave row_step unset or stale
        row_step = width * point_step
    elif row_step < width * point_step or len(data) != height * row_step:
        raise DecodeError(
            f"its {len(data):,} bytes of data do not fit {height:,} rows of {width:,} points, "
            f"with a point_step of {point_step:,} and a row_step of {row_step:,}"
        )
    layout = [
        _field(each, ROS_TYPES, each["datatype"], order, _size(each, "count") or 1)  # as PCL does
        for each in message["fields"]
    ]
    fields = _unpack(data, layout, (height, width), (row_step, point_step))
    return _ros_cloud(message, time_ns, (height, width), fields)


def _first_ros(message: Any, time_ns: int) -> PointCloud:
    """sensor_msgs/PointCloud, which came before PointCloud2."""
    points = message["points"]
    fields = {axis: np.array([point[axis] for point in points], np.float32) for axis in "xyz"}
    for channel in message["channels"]:
        name, values = channel["name"], np.array(channel["values"], np.float32)
        if name in fields:
            raise DecodeError(f"it has two fields called {name!r}")
        if values.shape != (len(points),):
            raise DecodeError(f"it has {len(points):,} points but {values.size:,} of {name!r}")
        fields[name] = values
    return _ros_cloud(message, time_ns, (1, len(points)), fields)


def _ros_cloud(message: Any, time_ns: int, shape: tuple[int, int], fields: Arrays) -> PointCloud:
    colours = _separate_colours(fields)
    for name in PACKED_COLOURS:
        if name in fields and fields[name].ndim == 1 and fields[name].itemsize == 4:
            bits = fields[name].view(np.uint32)  # 0xAARRGGBB, even where it is called a float
            colours = np.stack([bits >> 16, bits >> 8, bits], 1).astype(np.uint8)
    return PointCloud(time_ns, stamp_of(message), frame_of(message), shape, fields, colours)


def _foxglove(message: Any, time_ns: int) -> PointCloud:
    data, stride = _bytes(message["data"]), _size(message, "point_stride")
    count = len(data) // max(stride, 1)
    if count * stride != len(data):
        raise DecodeError(f"its {len(data):,} bytes of data are not whole points of {stride:,}")
    layout = [_field(each, FOXGLOVE_TYPES, each["type"], "<", 1) for each in message["fields"]]
    fields = _unpack(data, layout, (1, count), (len(data), stride))
    stated = time_ns, stamp_of(message), frame_of(message), (1, count)
    return PointCloud(*stated, fields, _separate_colours(fields), origin_of(message))


READERS: dict[str, Callable[[Any, int], PointCloud]] = {
    "sensor_msgs/PointCloud2": _ros,
    "sensor_msgs/PointCloud": _first_ros,
    "foxglove/PointCloud": _foxglove,
}


def _size(message: Any, name: str) -> int:
    if (size := operator.index(message[name])) < 0:
        raise DecodeError(f"its {name} is {size}")
    return size


def _bytes(data: Any) -> bytes:
    """JSON with no schema leaves them as base64 text or as a list."""
    if isinstance(data, str):
        return base64.b64decode(data, validate=True)
    return data if isinstance(data, bytes) else bytes(list(data))


def _field(stated: Any, types: Mapping[int, str], code: int, order: str, length: int) -> _Field:
    if code not in types:
        raise DecodeError(f"its field {stated['name']!r} has the unknown type {code!r}")
    return _Field(stated["name"], _size(stated, "offset"), np.dtype(order + types[code]), length)


def _unpack(
    data: bytes, layout: Sequence[_Field], shape: tuple[int, int], steps: tuple[int, int]
) -> Arrays:
    named, count = [each for each in layout if each.name not in PADDING], shape[0] * shape[1]
    if count:
        _require_sound(named, steps[1])
    fields = {}
    for name, offset, dtype, length in named:
        values = np.zeros((0, length), dtype)
        if count:
            values = np.ndarray((*shape, length), dtype, data, offset, (*steps, dtype.itemsize))
        own = values.astype(dtype.newbyteorder("="), order="C")
        fields[name] = own.reshape((count, length) if length > 1 else count)
    return fields


def _require_sound(layout: Sequence[_Field], point_step: int) -> None:
    if not layout:
        raise DecodeError("it has points but no fields")
    names = set()
    for each in layout:
        if each.name in names:
            raise DecodeError(f"it has two fields called {each.name!r}")
        if each.end > point_step:
            raise DecodeError(
                f"its field {each.name!r} ends at byte {each.end:,} of a point of {point_step:,}"
            )
        names.add(each.name)
    unshared = [each for each in layout if each.name not in PACKED_COLOURS]  # which may alias
    for first, second in itertools.pairwise(sorted(unshared, key=lambda each: each.offset)):
        if first.end > second.offset:
            raise DecodeError(f"its fields {first.name!r} and {second.name!r} overlap")


def _separate_colours(fields: Arrays) -> NDArray[np.uint8] | None:
    for names in ("red", "green", "blue"), ("r", "g", "b"):
        if all(n in fields and fields[n].dtype == np.uint8 and fields[n].ndim == 1 for n in names):
            return np.stack([fields[name] for name in names], 1)
    return None
