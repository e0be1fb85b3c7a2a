"""The plain records that reading and writing share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

MAGIC = b"\x89MCAP0\r\n"

ROW = np.dtype([("log_time", "<i8"), ("block", "<u4"), ("offset", "<u4"), ("channel", "<u2")])
MessageRows = NDArray[np.void]
"""Where messages are: one `ROW` each."""

MESSAGE_HEAD = np.dtype(
    [
        ("opcode", "u1"),
        ("length", "<u8"),
        ("channel", "<u2"),
        ("sequence", "<u4"),
        ("log_time", "<i8"),
        ("publish_time", "<i8"),
    ]
)
"""A Message record up to its payload."""

RECORD_HEAD_BYTES = 9
MESSAGE_FIELD_BYTES = MESSAGE_HEAD.itemsize - RECORD_HEAD_BYTES
MCAP_ENDINGS = (".mcap", ".mcap.zstd", ".mcap.zst")


@dataclass(frozen=True)
class Schema:
    """An MCAP schema: the `name` of a message type, and its definition as `data`.

    `encoding` is the language of that definition, such as "ros2msg".
    """

    name: str = ""
    encoding: str = ""
    data: bytes = field(default=b"", repr=False)


NO_SCHEMA = Schema()


@dataclass(frozen=True)
class Channel:
    """An MCAP channel, which says how the messages of a `topic` are encoded.

    `message_encoding` is a name such as "cdr" or "json", and `schema` describes the messages' type.
    `metadata` is stored with the channel.
    """

    topic: str
    message_encoding: str
    schema: Schema = NO_SCHEMA
    metadata: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class MetadataRecord:
    """An MCAP metadata record, which is a `name` with some text `values` by key."""

    name: str
    values: Mapping[str, str]


@dataclass(frozen=True)
class Attachment:
    """A file inside a recording, with its `name`, `media_type` and `size_bytes`.

    It was made at `create_time_ns` and recorded at `log_time_ns`. `read()` returns its bytes.
    """

    name: str
    media_type: str
    log_time_ns: int
    create_time_ns: int
    size_bytes: int
    read: Callable[[], bytes] = field(repr=False, compare=False)


@dataclass(frozen=True)
class Damage:
    """Something wrong with a recording.

    `code` is its kind, such as "truncated", and `detail` describes it. `topic`, `start_ns` and
    `end_ns` say where it is, if that is known.
    """

    code: str
    detail: str
    topic: str | None = None
    start_ns: int | None = None
    end_ns: int | None = None


def span_end(last_ns: int) -> int:
    """The end of a half-open span that holds `last_ns`, which damage can make any 64 bits."""
    return min(last_ns + 1, 2**63 - 1)


@dataclass(frozen=True)
class Batch:
    """Messages, column by column."""

    heads: NDArray[np.void]
    payloads: list[bytes]

    def __len__(self) -> int:
        return len(self.payloads)

    def take(self, positions: NDArray[np.intp]) -> "Batch":
        return Batch(self.heads[positions], [self.payloads[at] for at in positions.tolist()])

    def by_channel(self) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """Each channel's id, with the positions of its messages."""
        return groups(self.heads["channel"])


def groups(keys: NDArray[np.generic]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each distinct key, ascending, with the positions that hold it."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


DAMAGE_CODES = (
    "empty_file",
    "not_mcap",
    "unreadable",
    "truncated",
    "bad_crc",
    "over_limit",
    "no_messages",
    "corrupt_message",
    "corrupt_frame",
    "resolution_change",
    "clock_step",
    "unpaired_frames",
)
"""Each has a default gate of its name."""
