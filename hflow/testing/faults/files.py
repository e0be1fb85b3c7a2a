"""Damage to the finished file."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import zstandard
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

from hflow.errors import UsageError
from hflow.testing.faults.base import Fault
from hflow.testing.rig import Rig

_RECORD_HEADER = struct.Struct("<BQ")
_ZSTD_CHUNK_HEADER_BYTES = 44


@dataclass(frozen=True)
class Truncated(Fault):
    """Only the first `share` of the file's bytes remain, as after a broken upload."""

    share: float = 0.6

    def _fit(self, rig: Rig) -> Self:
        if not 0 <= self.share < 1:
            raise UsageError("share is the part of the file to keep. Give 0 or more, below 1.")
        return self

    def _on_file(self, path: Path) -> None:
        os.truncate(path, int(path.stat().st_size * self.share))


@dataclass(frozen=True)
class BadCrc(Fault):
    """A bit flips in the middle chunk, which still decompresses: only its CRC tells."""

    def _on_file(self, path: Path) -> None:
        with path.open("r+b") as file:
            chunks = list(_chunk_data(file))
            if not chunks:
                raise UsageError(
                    f"Cannot plant {self}: {path} has no whole chunk. "
                    "Give it a camera or joints, and truncate less of it."
                )
            start, end = chunks[len(chunks) // 2]
            file.seek(start)
            damaged = next(_silent_flips(file.read(end - start)))
            file.seek(start)
            file.write(damaged)


def _chunk_data(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """Where each whole chunk's compressed bytes lie. Needs no index, so a cut file will do."""
    end, size = len(MCAP0_MAGIC), file.seek(0, os.SEEK_END)
    while (start := end + _RECORD_HEADER.size) <= size:
        file.seek(end)
        opcode, length = _RECORD_HEADER.unpack(file.read(_RECORD_HEADER.size))
        end = start + length
        if opcode == Opcode.CHUNK and end <= size:
            yield start + _ZSTD_CHUNK_HEADER_BYTES, end


def _silent_flips(compressed: bytes) -> Iterator[bytearray]:
    """Copies with one bit flipped, which zstd decompresses to other bytes without complaint."""
    original = zstandard.decompress(compressed)
    for offset in reversed(range(len(compressed) // 2)):
        damaged = bytearray(compressed)
        damaged[offset] ^= 1
        with suppress(zstandard.ZstdError):
            if zstandard.decompress(damaged) != original:
                yield damaged
