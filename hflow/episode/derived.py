"""Series that a step works out. Each is a small MCAP file, so that it reads like any topic."""

import hashlib
import io
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from hflow.container import Batch, Channel, McapFile, McapWriter
from hflow.container.records import MESSAGE_HEAD
from hflow.episode import cdr
from hflow.episode.series import Series, as_times
from hflow.episode.stream import Stream, streams_of
from hflow.errors import EpisodeError, UsageError
from hflow.store import Location, MemoryBlob

DERIVED = "/derived/"
"""The topic of a series that a step has stored is this, followed by the series' name."""


def as_series(name: str, times_ns: ArrayLike, columns: Mapping[str, ArrayLike]) -> Series:
    times = as_times(times_ns)
    arrays = [np.asarray(values, "<f8") for values in columns.values()]
    if not arrays or any(values.shape != times.shape for values in arrays):
        raise UsageError(f"{name} needs named columns of {len(times):,} numbers, one for each time")
    values = np.column_stack(arrays)
    return Series(times, tuple(columns), values, np.ones(values.shape, bool))


def to_mcap(topic: str, series: Series) -> bytes:
    heads = np.zeros(len(series), MESSAGE_HEAD)
    heads["log_time"] = heads["publish_time"] = series.times_ns
    file = io.BytesIO()
    writer = McapWriter(file)
    heads["channel"] = writer.add_channel(Channel(topic, "cdr", cdr.SERIES))
    names = cdr.name_list(series.names)
    writer.add_messages(topic, Batch(heads, [cdr.numbers(names, row) for row in series.values]))
    writer.finish()
    return file.getvalue()


def as_streams(topic: str, series: Series) -> dict[str, Stream]:
    return streams_of(McapFile(MemoryBlob(topic, to_mcap(topic, series))))


def stored_streams(files: Iterable[Location]) -> dict[str, Stream]:
    """Of series in a workspace. Each file is checked against the hash that is its name."""
    streams: dict[str, Stream] = {}
    remedy = "Restore it from a copy. `hflow doctor` says whether more is lost."
    for file in files:
        try:
            data = file.read_bytes()
        except OSError as error:
            raise EpisodeError(file.uri, "unreadable", error.strerror or "", remedy) from error
        if not file.name.startswith(hashlib.sha256(data).hexdigest()):
            raise EpisodeError(file.uri, "bad_crc", "it has changed since it was stored", remedy)
        streams |= streams_of(McapFile(MemoryBlob(file.uri, data)))
    return streams
