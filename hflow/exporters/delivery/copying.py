"""Write an MCAP file whose chunks are another's, byte for byte."""

import hashlib
from dataclasses import replace
from typing import IO

from mcap.summary import Summary

from hflow.container import McapWriter
from hflow.store import Blob


class ChunkCopier(McapWriter):
    """A chunk names its channels by id, so add the source's channels first and in their order."""

    def __init__(self, file: IO[bytes]) -> None:
        self.sha256 = hashlib.sha256()
        super().__init__(file)

    def copy_chunks(self, source: Blob, summary: Summary) -> None:
        """Message indexes count from their chunk's start, so they move with it unchanged."""
        assert summary.statistics and list(summary.channels) == [c.id for c in self._channels]
        for chunk in summary.chunk_indexes:
            start, shift = chunk.chunk_start_offset, self._offset - chunk.chunk_start_offset
            end = start + chunk.chunk_length + chunk.message_index_length
            for piece in source.pieces(start, end):
                self._write(piece)
            moved = {channel: at + shift for channel, at in chunk.message_index_offsets.items()}
            self._chunks.append(
                replace(chunk, chunk_start_offset=start + shift, message_index_offsets=moved)
            )
        self._counts.update(summary.statistics.channel_message_counts)

    def _write(self, data: bytes) -> None:
        super()._write(data)
        self.sha256.update(data)
