"""A series that a transform computed, held as a small MCAP file so that it reads like any topic."""

import io
import struct
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from hflow.container import Batch, Channel, McapFile, McapWriter, Schema
from hflow.container.records import MESSAGE_HEAD
from hflow.episode.series import as_times
from hflow.episode.stream import Stream, streams_of
from hflow.errors import UsageError
from hflow.store import MemoryBlob

SCHEMA = Schema("hflow_msgs/msg/Series", "ros2msg", b"string[] name\nfloat64[] value\n")
LITTLE_ENDIAN_CDR = b"\0\1\0\0"


def derived_stream(topic: str, times_ns: ArrayLike, columns: Mapping[str, ArrayLike]) -> Stream:
    times = as_times(times_ns)
    arrays = {name: np.asarray(values, "<f8") for name, values in columns.items()}
    if not arrays or any(values.shape != times.shape for values in arrays.values()):
        raise UsageError(
            f"{topic} needs named columns of {len(times):,} numbers, one for each time"
        )
    heads = np.zeros(len(times), MESSAGE_HEAD)
    heads["log_time"] = heads["publish_time"] = times
    file = io.BytesIO()
    writer = McapWriter(file)
    heads["channel"] = writer.add_channel(Channel(topic, "cdr", SCHEMA))
    prefix = _prefix(list(arrays))
    rows = np.column_stack(list(arrays.values()))
    writer.add_messages(topic, Batch(heads, [prefix + row.tobytes() for row in rows]))
    writer.finish()
    return streams_of(McapFile(MemoryBlob(topic, file.getvalue())))[topic]


def _prefix(names: list[str]) -> bytes:
    """A message up to its values, which is the same for every sample."""
    body = count = struct.pack("<I", len(names))
    for name in names:
        text = name.encode() + b"\0"
        body += struct.pack("<I", len(text)) + text + bytes(-len(text) % 4)
    body += count
    return LITTLE_ENDIAN_CDR + body + bytes(-len(body) % 8)
