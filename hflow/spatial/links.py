"""What tf messages say of each coordinate frame: its parent, and its pose there, over time."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.messages import stamp_of
from hflow.spatial import poses
from hflow.spatial.poses import Floats, Pose

Times = NDArray[np.int64]
UNKNOWN = -1


class Sample(NamedTuple):
    parent: str
    child: str
    time_ns: int
    stamp_ns: int
    row: tuple[float, ...]
    holds_if_alone: bool = False
    """Foxglove has no static kind of message, so what is fixed is simply sent once."""


def frame_name(name: Any) -> str:
    """tf2 drops the leading slash that ROS 1's first tf library wrote."""
    if not isinstance(name, str):
        raise TypeError(f"{name!r} is not the name of a coordinate frame")
    return name.lstrip("/")


def frame_of(message: Any) -> str:
    return frame_name(message.get("header", message).get("frame_id", ""))


def _ros(message: Any, time_ns: int) -> Sample:
    row = poses.row_of(message["transform"]["translation"], message["transform"]["rotation"])
    parent, child = frame_of(message), frame_name(message["child_frame_id"])
    return Sample(parent, child, time_ns, stamp_of(message), row)


def _foxglove(message: Any, time_ns: int) -> Sample:
    parent, child = frame_name(message["parent_frame_id"]), frame_name(message["child_frame_id"])
    row = poses.row_of(message["translation"], message["rotation"])
    return Sample(parent, child, time_ns, stamp_of(message), row, holds_if_alone=True)


ONLY_IF_NAMED = "geometry_msgs/TransformStamped"
"""tf2 does not listen to such topics, which often repeat or contradict /tf."""
READERS: dict[str, Callable[[Any, int], list[Sample]]] = {
    "tf2_msgs/TFMessage": lambda message, at: [_ros(each, at) for each in message["transforms"]],
    "tf/tfMessage": lambda message, at: [_ros(each, at) for each in message["transforms"]],
    "foxglove/FrameTransforms": lambda message, at: [
        _foxglove(each, at) for each in message["transforms"]
    ],
    "foxglove/FrameTransform": lambda message, at: [_foxglove(message, at)],
    ONLY_IF_NAMED: lambda message, at: [_ros(message, at)],
}


def is_static(topic: str) -> bool:
    return "static" in topic.rpartition("/")[2].split("_")


def require_usable(sample: Sample) -> None:
    """Refuse what tf2 refuses."""
    if not (sample.parent and sample.child):
        raise DecodeError("it lacks the name of its parent or its child")
    if sample.parent == sample.child:
        raise DecodeError("it is its own parent")
    poses.require_rigid(sample.row)


@dataclass(frozen=True, eq=False)
class Link:
    """One frame's samples from one topic, in order of time. A static link has just one."""

    topic: str
    is_static: bool
    parent_names: tuple[str, ...]
    parents: NDArray[np.int64]
    """For each sample, a position in `parent_names`."""
    times_ns: Times
    rows: Floats
    is_unstamped: bool
    """It moves, but every sample has a stamp of zero."""

    def parents_at(self, times_ns: Times, max_gap_ns: float) -> NDArray[np.int64]:
        """`UNKNOWN` before the first sample, after the last, and within a longer gap."""
        if self.is_static:
            return self.parents.repeat(len(times_ns))
        if self.is_unstamped:
            return np.full(len(times_ns), UNKNOWN)
        before, after = self.around(times_ns)
        start_ns, end_ns = self.times_ns[before], self.times_ns[after]
        between = (start_ns < times_ns) & (times_ns < end_ns) & (end_ns - start_ns <= max_gap_ns)
        return np.where(between | (start_ns == times_ns), self.parents[before], UNKNOWN)

    def poses_at(self, times_ns: Times) -> Pose:
        """For times that have a parent. Up to a change of parent, the earlier sample holds."""
        if self.is_static:
            return poses.from_rows(self.rows[0])
        before, after = self.around(times_ns)
        after = np.where(self.parents[before] == self.parents[after], after, before)
        length_ns = self.times_ns[after] - self.times_ns[before]
        share = np.where(length_ns, times_ns - self.times_ns[before], 0) / np.maximum(length_ns, 1)
        start, end = poses.from_rows(self.rows[before]), poses.from_rows(self.rows[after])
        return poses.interpolate(start, end, share)

    def around(self, times_ns: Times) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        following = np.searchsorted(self.times_ns, times_ns, "right")
        return np.maximum(following - 1, 0), np.minimum(following, len(self.times_ns) - 1)


@dataclass
class LinkBuilder:
    """Gathers one frame's samples from one topic, in the order in which they were logged."""

    topic: str
    _holds_if_alone: bool = False
    _parent_names: dict[str, int] = field(default_factory=dict)
    _parents: "array[int]" = field(default_factory=lambda: array("q"))
    _times_ns: "array[int]" = field(default_factory=lambda: array("q"))
    _numbers: "array[float]" = field(default_factory=lambda: array("d"))

    def add(self, sample: Sample, time_ns: int) -> None:
        self._holds_if_alone = sample.holds_if_alone
        self._parents.append(self._parent_names.setdefault(sample.parent, len(self._parent_names)))
        self._times_ns.append(time_ns)
        self._numbers.extend(sample.row)

    def build(self) -> Link:
        """Of static samples, or those that share a time, the one that was logged last is kept."""
        times_ns, rows = np.asarray(self._times_ns), np.asarray(self._numbers).reshape(-1, 7)
        static = is_static(self.topic) or (self._holds_if_alone and len(rows) == 1)
        from_the_end = [0] if static else np.unique(times_ns[::-1], return_index=True)[1]
        kept = len(rows) - 1 - np.asarray(from_the_end)
        used, parents = np.unique(np.asarray(self._parents)[kept], return_inverse=True)
        names = tuple(name for name, number in self._parent_names.items() if number in used)
        unstamped = not (static or times_ns.any() or (rows == rows[0]).all())
        return Link(self.topic, static, names, parents, times_ns[kept], rows[kept], unstamped)


def agreed(links: Sequence[Link]) -> Link | None:
    """The link to use, if there is one topic, or if several all give the same fixed pose."""
    first = links[0]
    if len(links) == 1:
        return first
    same = all(
        link.parent_names == first.parent_names[:1]
        and (link.rows == first.rows[0]).all()
        and not link.is_unstamped
        for link in links
    )
    return max(links, key=lambda link: (link.is_static, len(link.rows))) if same else None
