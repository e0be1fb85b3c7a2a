"""Write indexed MCAP with CRCs, keeping each group of channels in chunks of its own."""

import zlib
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import zstandard
from mcap import records as mcap
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode
from numpy.typing import NDArray

from hflow.container.parse import INDEX_ENTRY, INDEX_HEAD
from hflow.container.records import (
    MAGIC,
    MESSAGE_FIELD_BYTES,
    MESSAGE_HEAD,
    NO_SCHEMA,
    RECORD_HEAD_BYTES,
    Attachment,
    Batch,
    Channel,
    MetadataRecord,
    Schema,
)

CHUNK_BYTES = 256 << 10
"""About a second of three cameras, or two of joint states: little to fetch beyond a window."""
FIRST_GROWING_BYTES, MOST_GROWN_BYTES = 1 << 20, 4 << 20
ZSTD_LEVEL = 3
UNSIGNED = (1 << 64) - 1


@dataclass
class _OpenChunk:
    compressed: bool
    heads: list[NDArray[np.void]] = field(default_factory=list)
    payloads: list[bytes] = field(default_factory=list)
    size: int = 0


class McapWriter:
    def __init__(
        self,
        file: IO[bytes],
        profile: str = "",
        library: str = "hflow",
        *,
        first_channel: int = 0,
        growing: Collection[Hashable] = (),
    ) -> None:
        """The chunks of the `growing` groups are of about `CHUNK_BYTES` once compressed.

        What repeats itself then gets the long chunks that it needs to compress well.
        """
        self._limits = dict.fromkeys(growing, FIRST_GROWING_BYTES)
        self._first_channel = first_channel
        self._file = file
        self._offset = 0
        self._crc = 0
        self._compressor = zstandard.ZstdCompressor(ZSTD_LEVEL)
        self._schema_ids: dict[Schema, int] = {NO_SCHEMA: 0}
        self._open: dict[Hashable, _OpenChunk] = {}
        self._counts: Counter[int] = Counter()
        self._schemas: list[mcap.Schema] = []
        self._channels: list[mcap.Channel] = []
        self._chunks: list[mcap.ChunkIndex] = []
        self._attachments: list[mcap.AttachmentIndex] = []
        self._metadata: list[mcap.MetadataIndex] = []
        self._write(MAGIC)
        self._record(mcap.Header(profile, library))

    def add_channel(self, channel: Channel) -> int:
        schema = channel.schema
        if schema not in self._schema_ids:
            number = self._schema_ids[schema] = len(self._schema_ids)
            self._schemas.append(mcap.Schema(number, schema.data, schema.encoding, schema.name))
            self._record(self._schemas[-1])
        record = mcap.Channel(
            id=self._first_channel + len(self._channels),
            topic=channel.topic,
            message_encoding=channel.message_encoding,
            metadata=dict(channel.metadata),
            schema_id=self._schema_ids[schema],
        )
        self._channels.append(record)
        self._record(record)
        return record.id

    def add_metadata(self, record: MetadataRecord) -> None:
        offset, length = self._record(mcap.Metadata(record.name, dict(record.values)))
        self._metadata.append(mcap.MetadataIndex(offset, length, record.name))

    def add_attachment(self, attachment: Attachment) -> None:
        name, media_type, size = attachment.name, attachment.media_type, attachment.size_bytes
        logged, created = attachment.log_time_ns & UNSIGNED, attachment.create_time_ns & UNSIGNED
        place = self._record(mcap.Attachment(created, logged, name, media_type, attachment.read()))
        self._attachments.append(
            mcap.AttachmentIndex(*place, logged, created, size, name, media_type)
        )

    def add_messages(self, group: Hashable, batch: Batch, *, compressed: bool = True) -> None:
        """Append messages whose heads name this writer's channel ids."""
        heads = batch.heads.copy()
        lengths = np.fromiter(map(len, batch.payloads), np.int64, len(batch))
        heads["opcode"], heads["length"] = Opcode.MESSAGE, lengths + MESSAGE_FIELD_BYTES
        ends = np.cumsum(lengths + MESSAGE_HEAD.itemsize)
        start = taken = 0
        while start < len(batch):
            limit = self._limits.get(group, CHUNK_BYTES)
            chunk = self._open.setdefault(group, _OpenChunk(compressed))
            last = min(int(np.searchsorted(ends, taken + limit - chunk.size)), len(batch) - 1)
            chunk.heads.append(heads[start : last + 1])
            chunk.payloads += batch.payloads[start : last + 1]
            chunk.size += int(ends[last]) - taken
            start, taken = last + 1, int(ends[last])
            if chunk.size >= limit:
                self._write_chunk(self._open.pop(group))
                if group in self._limits:
                    self._limits[group] = _grown(chunk.size, self._chunks[-1].compressed_size)

    def flush(self) -> None:
        """Close every open chunk."""
        for group in list(self._open):
            self._write_chunk(self._open.pop(group))

    def finish(self) -> None:
        self.flush()
        self._record(mcap.DataEnd(self._crc))
        summary_start, self._crc = self._offset, 0
        sections: dict[Opcode, Iterable[mcap.McapRecord]] = {
            Opcode.SCHEMA: self._schemas,
            Opcode.CHANNEL: self._channels,
            Opcode.STATISTICS: [self._statistics()],
            Opcode.CHUNK_INDEX: self._chunks,
            Opcode.ATTACHMENT_INDEX: self._attachments,
            Opcode.METADATA_INDEX: self._metadata,
        }
        offsets = [
            mcap.SummaryOffset(opcode, *self._record(*section))
            for opcode, section in sections.items()
            if section
        ]
        offsets_start, _ = self._record(*offsets)
        self._write(_serialize([mcap.Footer(summary_start, offsets_start, 0)])[:-4])
        self._write(self._crc.to_bytes(4, "little") + MAGIC)

    def _write_chunk(self, chunk: _OpenChunk) -> None:
        heads = np.concatenate(chunk.heads)
        pieces = [b""] * (2 * len(heads))
        pieces[::2], pieces[1::2] = heads.view(f"V{heads.itemsize}").tolist(), chunk.payloads
        records = b"".join(pieces)
        compression = "zstd" if chunk.compressed else ""
        data = self._compressor.compress(records) if chunk.compressed else records
        times = heads["log_time"].astype(np.uint64)
        start, end = int(times.min()), int(times.max())
        offset, length = self._record(
            mcap.Chunk(compression, data, end, start, zlib.crc32(records), len(records))
        )
        index_offsets = self._write_indexes(heads)
        self._chunks.append(
            mcap.ChunkIndex(
                chunk_start_offset=offset,
                chunk_length=length,
                compression=compression,
                compressed_size=len(data),
                uncompressed_size=len(records),
                message_start_time=start,
                message_end_time=end,
                message_index_offsets=index_offsets,
                message_index_length=self._offset - offset - length,
            )
        )

    def _write_indexes(self, heads: NDArray[np.void]) -> dict[int, int]:
        sizes = heads["length"] + RECORD_HEAD_BYTES
        entries = np.empty(len(heads), INDEX_ENTRY)
        entries["log_time"], entries["offset"] = heads["log_time"], np.cumsum(sizes) - sizes
        table = entries[np.argsort(heads["channel"], kind="stable")].tobytes()
        channels, counts = (
            each.tolist() for each in np.unique(heads["channel"], return_counts=True)
        )
        offsets, records, at = {}, bytearray(), 0
        for channel, count in zip(channels, counts, strict=True):
            offsets[channel], size = self._offset + len(records), count * INDEX_ENTRY.itemsize
            length = INDEX_HEAD.size - RECORD_HEAD_BYTES + size
            records += INDEX_HEAD.pack(Opcode.MESSAGE_INDEX, length, channel, size)
            records += table[at : (at := at + size)]
            self._counts[channel] += count
        self._write(bytes(records))
        return offsets

    def _statistics(self) -> mcap.Statistics:
        return mcap.Statistics(
            message_count=self._counts.total(),
            channel_message_counts=dict(sorted(self._counts.items())),
            message_start_time=min((chunk.message_start_time for chunk in self._chunks), default=0),
            message_end_time=max((chunk.message_end_time for chunk in self._chunks), default=0),
            schema_count=len(self._schemas),
            channel_count=len(self._channels),
            chunk_count=len(self._chunks),
            attachment_count=len(self._attachments),
            metadata_count=len(self._metadata),
        )

    def _record(self, *records: mcap.McapRecord) -> tuple[int, int]:
        """Write records. Returns their offset and length."""
        offset = self._offset
        self._write(_serialize(records))
        return offset, self._offset - offset

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._offset += len(data)
        self._crc = zlib.crc32(data, self._crc)


def _grown(size: int, compressed_size: int) -> int:
    """How large a chunk may be that compresses as this one did."""
    return min(max(CHUNK_BYTES * size // compressed_size, CHUNK_BYTES), MOST_GROWN_BYTES)


def _serialize(records: Iterable[mcap.McapRecord]) -> bytes:
    builder = RecordBuilder()
    for record in records:
        record.write(builder)
    return bytes(builder.end())  # type: ignore[no-untyped-call]
