"""Write one imported episode as an MCAP file.

Nothing here loses anything: numbers are widened, and pictures are copied as they were coded.

The file ends in the record `import/v1`, by which it keeps its original's id and damage. That is
sealed with a hash of all that comes before it. A file that has been changed or cut short is
therefore another recording, and cannot take the place of the sound one.
"""

import hashlib
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from mcap.opcode import Opcode
from numpy.typing import ArrayLike, NDArray

from hflow import limits
from hflow.container import Batch, Channel, Damage, McapFile, McapWriter, MetadataRecord, Schema
from hflow.container.parse import metadata_record
from hflow.container.records import DAMAGE_CODES, MESSAGE_HEAD
from hflow.container.summary import body_at, places, summary_records
from hflow.container.writer import CHUNK_BYTES
from hflow.episode import cdr
from hflow.episode.metadata import EPISODE_RECORD, IMPORT_RECORD, as_fields, fields_of_records
from hflow.episode.series import Times
from hflow.errors import DecodeError, LimitError, choices
from hflow.store import Blob, FileBlob, Location
from hflow.units import SECOND, some
from hflow.video import stills
from hflow.video.records import OVER_LIMIT

STATE, ACTION, CAMERAS, TASK = "/observation/state", "/action", "/observation/images", "/task"
DTYPE, SHAPE = "hflow.dtype", "hflow.shape"
"""Keys of a channel's metadata: what one row of its numbers was in the source."""
ROWS_AT_ONCE, NUMBERS_AT_ONCE = 1024, 1 << 22
ALL_CHANNELS = -1
"""The group of chunks for interleaved messages. Any other group is one channel's id."""

TimedPayload = tuple[int, bytes]
RowArray = Any
"""An array with a row for each time, or whatever slices like one, such as an HDF5 dataset."""

LIBRARY = "hflow import"
HEADER_BYTES = 64
WARNINGS = "import_warnings"
LATEST_S = 2**63 // SECOND - 1


def topic_of(key: str) -> str:
    """ "observation.state" and "observation/state" are both /observation/state."""
    return "/" + "/".join(filter(None, re.split(r"[./]", key)))


def times_of(seconds: ArrayLike) -> Times:
    """Recorded times, in nanoseconds."""
    values = np.asarray(seconds, np.float64).ravel()
    if not ((values >= 0) & (values < LATEST_S)).all():
        raise DecodeError("a timestamp is negative, too large or not a number")
    whole = np.floor(values)
    times: Times = whole.astype(np.int64) * SECOND + np.rint((values - whole) * SECOND).astype(int)
    return times


@dataclass
class EpisodeWriter:
    """What an importer writes an episode with. Each topic takes one call, in any order.

    `times_ns` are int64 nanoseconds, one for each row. Exports look for the topics
    /observation/state, /action and /observation/images/NAME.
    """

    _mcap: McapWriter
    _is_scratch: bool = False
    """Scratch is read once and removed, so its raw pictures are not worth compressing."""
    _channels: dict[object, int] = field(default_factory=dict, init=False)
    metadata: dict[str, str] = field(default_factory=dict, init=False)
    """The episode's metadata so far, as `describe` has set it."""
    _warnings: list[str] = field(default_factory=list, init=False)
    _damage: list[Damage] = field(default_factory=list, init=False)

    def describe(self, metadata: Mapping[Any, Any]) -> None:
        """Add the fields in `metadata` to the episode, as a sidecar would."""
        self.metadata |= as_fields(metadata)

    def warn(self, message: str) -> None:
        """Report a `message` on what was left out or assumed. The episode is still fit to use."""
        self._warnings.append(message)

    def quarantine(self, code: str, detail: str, topic: str | None = None) -> None:
        """Quarantine the episode because data is lost. What was written is kept.

        `code` is a kind of damage such as "truncated", `detail` describes it, and `topic` says
        where it is.
        """
        if code not in DAMAGE_CODES:  # no gate would hold the episode back
            raise ValueError(f"{code!r} is no code of damage. {choices(code, DAMAGE_CODES)}")
        self._damage.append(Damage(code, detail, topic))

    def lose_camera(self, topic: str, why: object) -> None:
        """Go on without the camera `topic`, and warn of `why`.

        The metadata field `missing_cameras` then names it.
        """
        self.warn(f"the camera {topic} is left out: {why}")
        if isinstance(why, LimitError):
            self.quarantine(OVER_LIMIT, str(why), topic)
        lost = self.metadata.get("missing_cameras")
        self.metadata["missing_cameras"] = f"{lost}, {topic}" if lost else topic

    def ticks(self, count: int, fps: float) -> Times:
        """Make up `count` times from zero at the rate `fps`, for rows that have none.

        The episode's metadata then says that its timestamps are synthetic.
        """
        if not 0 < fps < math.inf:
            raise DecodeError(f"the rate is {fps}; it must be more than zero")
        limits.require_rate(fps)
        limits.require("the count of rows", count, limits.EPISODE_ROWS)
        limits.require("the episode's length in seconds", count / fps, LATEST_S)
        self.describe({"synthetic_timestamps": True, "fps": f"{fps:.10g}"})
        times_ns: Times = np.rint(np.arange(count) * (SECOND / fps)).astype(np.int64)
        return times_ns

    def joints(
        self,
        topic: str,
        times_ns: Times,
        position: RowArray,
        names: Sequence[str] | None = None,
        velocity: RowArray = None,
        effort: RowArray = None,
    ) -> None:
        """Write a `topic` of `sensor_msgs/JointState` messages.

        `position`, `velocity` and `effort` have a row for each of `times_ns`. Unless `names` has
        one name for each column, the joints are called "0", "1" and so on.
        """
        listed = cdr.name_list(self._column_names(topic, names, position))
        nothing = np.empty((len(times_ns), 0))
        columns = [nothing if rows is None else rows for rows in (position, velocity, effort)]
        payloads = (
            cdr.joint_state(time, listed, row)
            for time, *row in zip(
                map(int, times_ns),
                *(_rows(topic, times_ns, c, "<f8") for c in columns),
                strict=True,
            )
        )
        self._topic(topic, cdr.JOINT_STATE, times_ns, payloads, _layout(position))

    def numbers(
        self, topic: str, times_ns: Times, values: RowArray, names: Sequence[str] | None = None
    ) -> None:
        """Write a `topic` of numbers, with a row of `values` for each of the `times_ns`.

        Rows of any shape are flattened into the field `value`, and the columns' `names` go in the
        field `name`. Integers stay integers.
        """
        kind = values.dtype.kind
        wide = "<f8" if kind == "f" else "<u8" if values.dtype == np.uint64 else "<i8"
        listed = cdr.name_list(self._column_names(topic, names, values))
        payloads = (cdr.numbers(listed, row) for row in _rows(topic, times_ns, values, wide))
        self._topic(topic, cdr.NUMBERS[wide], times_ns, payloads, _layout(values))

    def texts(self, topic: str, times_ns: Times, texts: Iterable[str]) -> None:
        """Write a `topic` of `std_msgs/String`, with one of `texts` for each of `times_ns`."""
        self._topic(topic, cdr.STRING, times_ns, map(cdr.string, texts))

    def images(self, topic: str, times_ns: Times, files: Iterable[bytes]) -> None:
        """Write a camera `topic` from image `files`, such as JPEGs, one for each of `times_ns`."""
        payloads = (
            cdr.compressed_image(time, (stills.codec_of(data) or "jpeg").removeprefix("m"), data)
            for time, data in zip(map(int, times_ns), files, strict=False)
        )
        self._topic(topic, cdr.COMPRESSED_IMAGE, times_ns, payloads, compressed=False)

    def frames(
        self, topic: str, times_ns: Times, arrays: Iterable[NDArray[Any]], *, inflated: bool = False
    ) -> None:
        """Write a camera `topic` from `arrays` of pixels, one for each of the `times_ns`.

        Each is height x width, with or without channels. uint8 is grey or RGB, and any other type
        is depth. Set `inflated` if they take far more room than in the source, to have them
        compressed.
        """
        payloads = map(cdr.image, map(int, times_ns), arrays)
        self._topic(
            topic, cdr.IMAGE, times_ns, payloads, compressed=inflated or not self._is_scratch
        )

    def messages(
        self, channel: Channel, messages: Iterable[TimedPayload], *, compressed: bool = True
    ) -> None:
        """Write `messages` of any kind on one `channel`, each as a log time and a payload.

        Turn `compressed` off for payloads that are compressed already.
        """
        number = self.channel(channel)
        self._in_chunks(((number, *each) for each in messages), number, compressed=compressed)

    def channel(self, channel: Channel) -> int:
        """Declare a `channel` and return its id. A channel that is declared again keeps its id."""
        key = channel.topic, channel.message_encoding, channel.schema, *channel.metadata.items()
        if key not in self._channels:
            self._channels[key] = self._mcap.add_channel(channel)
        return self._channels[key]

    def interleaved(
        self, messages: Iterable[tuple[int, int, bytes]], *, compressed: bool = True
    ) -> None:
        """Write `messages` of several channels, each as a channel id, a log time and a payload.

        They share MCAP chunks, which are `compressed` unless that is turned off. If the iterable
        raises, the messages before the error are kept.
        """
        self._in_chunks(messages, ALL_CHANNELS, compressed=compressed)

    def _in_chunks(
        self, messages: Iterable[tuple[int, int, bytes]], group: int, *, compressed: bool
    ) -> None:
        """Messages of one `group` share chunks."""
        heads: list[tuple[int, ...]] = []
        payloads: list[bytes] = []

        def flush() -> None:
            batch = Batch(np.array(heads, MESSAGE_HEAD), payloads)
            self._mcap.add_messages(group, batch, compressed=compressed)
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

    def _column_names(self, topic: str, names: Sequence[str] | None, values: RowArray) -> list[str]:
        """A list of another length does not say which columns it names, so none of it is used."""
        width = math.prod(values.shape[1:])
        limits.require(f"the count of numbers in a row of {topic}", width, limits.ROW_NUMBERS)
        names = names or []
        if len(names) == width:
            return _distinct(names)
        if names and len(names) != len(values.shape[1:]):  # else they name its axes
            self.warn(
                f"the {width:,} columns of {topic} go by number, as they have {len(names):,} "
                f"names: {some(names, 40)}"
            )
        return [str(column) for column in range(width)]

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


def _rows(topic: str, times: Times, values: RowArray, dtype: str) -> Iterable[NDArray[Any]]:
    if values.shape[:1] != times.shape or values.dtype.kind not in "fiub":
        found = f"{values.dtype}{list(values.shape)}"
        raise DecodeError(f"{topic} is {found}, not {len(times):,} rows of numbers")
    width = math.prod(values.shape[1:])
    step = min(max(NUMBERS_AT_ONCE // max(width, 1), 1), ROWS_AT_ONCE)
    slices = (values[start : start + step] for start in range(0, len(times), step))
    return itertools.chain.from_iterable(
        np.asarray(rows, dtype).reshape(len(rows), width) for rows in slices
    )


def _distinct(names: Sequence[str]) -> list[str]:
    """A name that is empty or comes twice gets its column's number."""
    counts = Counter(names)
    told_apart = [
        name if name and counts[name] == 1 else f"{name}_{column}".lstrip("_")
        for column, name in enumerate(names)
    ]
    return told_apart if len(set(told_apart)) == len(names) else _distinct(told_apart)


def _layout(values: RowArray) -> dict[str, str]:
    return {DTYPE: values.dtype.name, SHAPE: json.dumps(values.shape[1:])}


@dataclass(frozen=True)
class Stamp:
    sha256: str
    """Of the original."""
    described: Mapping[str, str] = field(default_factory=dict)
    """Metadata from outside the original. The catalog follows edits to it, as to a sidecar."""


@contextmanager
def writing_episode(
    path: Path, stamp: Stamp, profile: str = "", *, is_scratch: bool = False
) -> Iterator[EpisodeWriter]:
    with path.open("w+b") as file:
        out = EpisodeWriter(McapWriter(file, profile, LIBRARY), is_scratch)
        yield out
        out.describe({WARNINGS: "; ".join(out._warnings), **stamp.described})
        out._mcap.flush()
        out._mcap.add_metadata(MetadataRecord(EPISODE_RECORD, dict(sorted(out.metadata.items()))))
        file.flush()
        values = {
            "source_sha256": stamp.sha256,
            "described": json.dumps(dict(stamp.described), sort_keys=True),
            "damage": json.dumps([vars(each) for each in out._damage]),
        }
        values["seal"] = _seal(FileBlob(str(path), file), file.tell(), values)
        out._mcap.add_metadata(MetadataRecord(IMPORT_RECORD, values))
        out._mcap.finish()


def copy_file(file: McapFile, out: EpisodeWriter) -> None:
    """All that it holds, and its damage."""
    copy_records(file, out)
    ids = {number: out.channel(channel) for number, channel in file.channels.items()}
    copy_messages(file.read(file.rows), ids, out)
    out._damage += file.damage


def copy_records(file: McapFile, out: EpisodeWriter) -> None:
    """The file's metadata and attachments."""
    records = [record for record in file.metadata if record.name != IMPORT_RECORD]
    out.metadata |= fields_of_records(records)
    for record in records:
        if record.name != EPISODE_RECORD:
            out._mcap.add_metadata(record)
    for attachment in file.attachments:
        out._mcap.add_attachment(attachment)


def copy_messages(batches: Iterable[Batch], new_ids: Mapping[int, int], out: EpisodeWriter) -> None:
    table = np.zeros(1 << 16, np.uint16)
    table[list(new_ids)] = list(new_ids.values())
    for batch in batches:
        batch.heads["channel"] = table[batch.heads["channel"]]
        out._mcap.add_messages("copied", batch)


def stamp_of(location: Location) -> Stamp | None:
    """None unless `hflow import` wrote this file, and it is just as it was written."""
    with closing(location.open()) as blob, suppress(DecodeError, KeyError):
        if LIBRARY.encode() in blob.read(0, HEADER_BYTES):
            for offset, length in list(places(summary_records(blob)[Opcode.METADATA_INDEX]))[-1:]:
                values = dict(metadata_record(body_at(blob, offset, length)).values)
                if values.pop("seal") == _seal(blob, offset, values):
                    return Stamp(values["source_sha256"], json.loads(values["described"]))
    return None


def open_mcap(path: Path) -> McapFile:
    """Any MCAP file, checked whole. The damage of an imported one's original counts as its own."""
    file = McapFile.open(path, check_all=True)
    for record in file.metadata:
        if record.name == IMPORT_RECORD:
            with suppress(KeyError, TypeError, ValueError):  # then the file's CRC has failed too
                file.damage += [Damage(**each) for each in json.loads(record.values["damage"])]
    return file


def _seal(blob: Blob, end: int, values: Mapping[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode())
    for piece in blob.pieces(0, end):
        digest.update(piece)
    return digest.hexdigest()
