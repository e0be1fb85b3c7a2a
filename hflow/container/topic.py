"""One topic of a canonical file, read without a byte of the chunks that do not hold it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from mcap.opcode import Opcode
from numpy.typing import NDArray

from hflow.container import parse
from hflow.container.blocks import Contents
from hflow.container.file import McapFile
from hflow.container.parse import RecordCursor, Statistics
from hflow.container.records import Batch
from hflow.container.summary import definitions_in, index_chunk, summary_records
from hflow.errors import DecodeError
from hflow.store import Blob

RUN_BYTES = 4 << 20
"""Neighbouring chunks are fetched in one request, up to this size."""


class _Chunk(NamedTuple):
    start: int
    indexes_start: int
    end: int
    index_record: bytes


class _Stretch(Blob):
    """A part of a blob that is held in memory, at the offsets that it has in the whole."""

    def __init__(self, blob: Blob, start: int, end: int) -> None:
        self.uri, self.size = blob.uri, end
        self._start, self._data = start, blob.read(start, end - start)

    def read(self, offset: int, length: int) -> bytes:
        return self._data[offset - self._start : offset - self._start + length]


class TopicReader:
    """Raises DecodeError where the file's summary or indexes are unsound. Nothing is salvaged."""

    def __init__(self, blob: Blob, topic: str) -> None:
        records = summary_records(blob)
        self._blob, self._all_channels = blob, definitions_in(records).channels()
        self.channels = {n: each for n, each in self._all_channels.items() if each.topic == topic}
        counts = [Statistics.parse(body).by_channel for body in records[Opcode.STATISTICS]]
        self._count = sum(each.get(number, 0) for each in counts for number in self.channels)
        self._chunks: list[_Chunk] = []
        for body in records[Opcode.CHUNK_INDEX]:
            cursor = RecordCursor(body, 16)
            start, length, indexed = cursor.uint(8), cursor.uint(8), cursor.per_channel()
            if indexed.keys() & self.channels.keys():
                self._chunks.append(
                    _Chunk(start, start + length, start + length + cursor.uint(8), body)
                )
        self._chunks.sort()

    def log_times(self) -> NDArray[np.int64]:
        """From the indexes alone."""
        parts = [np.empty(0, np.int64)]
        for chunk in self._chunks:
            indexes = self._blob.read(chunk.indexes_start, chunk.end - chunk.indexes_start)
            channels, entries = parse.message_indexes(indexes)
            parts.append(entries["log_time"][np.isin(channels, list(self.channels))])
        times = np.sort(np.concatenate(parts))
        self._require_all(len(times))
        return times

    def batches(self) -> Iterator[Batch]:
        """In the order of the file, which is that of log time."""
        count = 0
        for run in self._runs():
            stretch, contents = (
                _Stretch(self._blob, run[0].start, run[-1].end),
                Contents(self._all_channels),
            )
            contents.rows = np.concatenate(
                [index_chunk(stretch, RecordCursor(c.index_record, 16), contents) for c in run]
            )
            file = McapFile(stretch, contents)
            for batch in file.read(file.rows_of(self.channels)):
                count += len(batch)
                yield batch
        self._require_all(count)

    def _runs(self) -> list[list[_Chunk]]:
        runs: list[list[_Chunk]] = []
        for chunk in self._chunks:
            if runs and runs[-1][-1].end == chunk.start < runs[-1][0].start + RUN_BYTES:
                runs[-1].append(chunk)
            else:
                runs.append([chunk])
        return runs

    def _require_all(self, found: int) -> None:
        if found != self._count:
            raise DecodeError(f"its indexes list {found:,} of {self._count:,} messages")
