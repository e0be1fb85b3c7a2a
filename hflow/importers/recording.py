"""The MCAP file of one imported episode, and the topics that a table's columns become.

Nothing here loses anything: numbers are widened, and pictures are copied as they were coded.
"""

import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hflow.container import Batch, Channel, Damage, McapWriter, Schema
from hflow.container.records import MESSAGE_HEAD
from hflow.container.writer import CHUNK_BYTES
from hflow.episode import cdr
from hflow.episode.metadata import as_fields
from hflow.errors import DecodeError
from hflow.units import SECOND
from hflow.video import stills

STATE, ACTION, CAMERAS, TASK = "/observation/state", "/action", "/observation/images", "/task"
DTYPE, SHAPE = "hflow.dtype", "hflow.shape"
"""Keys of a channel's metadata: what one row of its numbers was in the source."""
ROWS_AT_ONCE = 1024

Times = NDArray[np.int64]
Message = tuple[int, bytes]
Rows = Any
"""An array with a row for each time, or whatever slices like one, such as an HDF5 dataset."""


def topic_of(key: str) -> str:
    """ "observation.state" and "observation/state" are both /observation/state."""
    return "/" + "/".join(filter(None, re.split(r"[./]", key)))


def times_of(seconds: ArrayLike) -> Times:
    """Recorded times, in nanoseconds."""
    values = np.asarray(seconds, np.float64).ravel()
    if not ((values >= 0) & (values < 2**63 / SECOND - 1)).all():
        raise DecodeError("a timestamp is negative, too large or not a number")
    whole = np.floor(values)
    times: Times = whole.astype(np.int64) * SECOND + np.rint((values - whole) * SECOND).astype(int)
    return times


class Recording:
    """Topics may be written in any order, each by one call."""

    def __init__(self, writer: McapWriter, *, is_scratch: bool = False) -> None:
        """Scratch is read once and removed, so its raw pictures are not worth compressing."""
        self.writer, self._is_scratch = writer, is_scratch
        self._channels: dict[object, int] = {}
        self.metadata: dict[str, str] = {}
        self.warnings: list[str] = []
        self.damage: list[Damage] = []
        """What quarantines the episode, by the codes that MCAP's damage has."""

    def describe(self, values: Mapping[Any, Any]) -> None:
        """Add to the episode's metadata, as a sidecar with these values would."""
        self.metadata |= as_fields(values)

    def warn(self, message: str) -> None:
        """Say what was left out or assumed. The episode is still fit to use."""
        self.warnings.append(message)

    def lose_camera(self, topic: str, why: object) -> None:
        self.warn(f"the camera {topic} is left out: {why}")
        lost = self.metadata.get("missing_cameras")
        self.metadata["missing_cameras"] = f"{lost}, {topic}" if lost else topic

    def ticks(self, count: int, fps: float) -> Times:
        """Times from zero for rows that have none. The episode is marked as having them."""
        if not 0 < fps < math.inf:
            raise DecodeError(f"the rate is {fps}; it must be more than zero")
        self.describe({"synthetic_timestamps": True, "fps": f"{fps:.10g}"})
        times: Times = np.rint(np.arange(count) * (SECOND / fps)).astype(np.int64)
        return times

    def joints(
        self,
        topic: str,
        times: Times,
        position: Rows,
        names: Sequence[str] | None = None,
        velocity: Rows = None,
        effort: Rows = None,
    ) -> None:
        """As `sensor_msgs/JointState`. Unless `names` fit, the joints are "0", "1" and so on."""
        listed = cdr.name_list(_fitting(names, position))
        nothing = np.empty((len(times), 0))
        columns = [nothing if rows is None else rows for rows in (position, velocity, effort)]
        payloads = (
            cdr.joint_state(time, listed, row)
            for time, *row in zip(
                map(int, times), *(_rows(topic, times, c, "<f8") for c in columns), strict=True
            )
        )
        self._topic(topic, cdr.JOINT_STATE, times, payloads, _layout(position))

    def numbers(
        self, topic: str, times: Times, values: Rows, names: Sequence[str] | None = None
    ) -> None:
        """Rows of any shape, flattened, as `name` and `value`. Integers stay integers."""
        kind = values.dtype.kind
        wide = "<f8" if kind == "f" else "<u8" if values.dtype == np.uint64 else "<i8"
        listed = cdr.name_list(_fitting(names, values))
        payloads = (cdr.numbers(listed, row) for row in _rows(topic, times, values, wide))
        self._topic(topic, cdr.NUMBERS[wide], times, payloads, _layout(values))

    def texts(self, topic: str, times: Times, texts: Iterable[str]) -> None:
        self._topic(topic, cdr.STRING, times, map(cdr.string, texts))

    def images(self, topic: str, times: Times, files: Iterable[bytes]) -> None:
        """JPEG, PNG and their kin, as they are."""
        payloads = (
            cdr.compressed_image(time, (stills.codec_of(data) or "jpeg").removeprefix("m"), data)
            for time, data in zip(map(int, times), files, strict=False)
        )
        self._topic(topic, cdr.COMPRESSED_IMAGE, times, payloads, compressed=False)

    def frames(
        self, topic: str, times: Times, arrays: Iterable[NDArray[Any]], *, inflated: bool = False
    ) -> None:
        """Height x width (x channels): uint8 as grey or RGB, and any other type as depth.

        `inflated` says that they take far more room than in the source.
        """
        payloads = map(cdr.image, map(int, times), arrays)
        self._topic(topic, cdr.IMAGE, times, payloads, compressed=inflated or not self._is_scratch)

    def messages(
        self, channel: Channel, messages: Iterable[Message], *, compressed: bool = True
    ) -> None:
        """A topic of any kind, as log times and payloads."""
        number = self.channel(channel)
        self.interleaved(((number, *each) for each in messages), number, compressed=compressed)

    def channel(self, channel: Channel) -> int:
        """Its id. A channel that comes again, as in each file of a split bag, keeps the same."""
        key = channel.topic, channel.message_encoding, channel.schema, *channel.metadata.items()
        if key not in self._channels:
            self._channels[key] = self.writer.add_channel(channel)
        return self._channels[key]

    def interleaved(
        self,
        messages: Iterable[tuple[int, int, bytes]],
        group: int = -1,
        *,
        compressed: bool = True,
    ) -> None:
        """Channel ids, log times and payloads. If they raise, those before are kept."""
        heads: list[tuple[int, ...]] = []
        payloads: list[bytes] = []

        def flush() -> None:
            batch = Batch(np.array(heads, MESSAGE_HEAD), payloads)
            self.writer.add_messages(group, batch, compressed=compressed)
            del heads[:], payloads[:]

        size = 0
        try:
            for channel, time, payload in messages:
                heads.append((0, 0, channel, 0, time, time))
                payloads.append(payload)
                if (size := size + len(payload) + MESSAGE_HEAD.itemsize) >= CHUNK_BYTES:
                    flush()
                    size = 0
        finally:
            flush()

    def _topic(
        self,
        topic: str,
        schema: Schema,
        times: Times,
        payloads: Iterable[bytes],
        metadata: Mapping[str, str] | None = None,
        *,
        compressed: bool = True,
    ) -> None:
        channel = Channel(topic, "cdr", schema, metadata or {})
        self.messages(channel, zip(map(int, times), payloads, strict=False), compressed=compressed)


def _rows(topic: str, times: Times, values: Rows, dtype: str) -> Iterable[NDArray[Any]]:
    if values.shape[:1] != times.shape or values.dtype.kind not in "fiub":
        found = f"{values.dtype}{list(values.shape)}"
        raise DecodeError(f"{topic} is {found}, not {len(times):,} rows of numbers")
    slices = (values[start : start + ROWS_AT_ONCE] for start in range(0, len(times), ROWS_AT_ONCE))
    width = math.prod(values.shape[1:])
    return itertools.chain.from_iterable(
        np.asarray(rows, dtype).reshape(len(rows), width) for rows in slices
    )


def _fitting(names: Sequence[str] | None, values: Rows) -> Sequence[str]:
    width = math.prod(values.shape[1:])
    fit = names and len(names) == len(set(names)) == width and all(names)
    return names if names and fit else [str(column) for column in range(width)]


def _layout(values: Rows) -> dict[str, str]:
    return {DTYPE: values.dtype.name, SHAPE: json.dumps(values.shape[1:])}
