"""Bytes that are read by range, so that no reader needs a whole file in memory."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

PIECE_BYTES = 1 << 20


class Blob:
    uri: str
    size: int

    def read(self, offset: int, length: int) -> bytes:
        """Up to `length` bytes; fewer only where the blob ends."""
        raise NotImplementedError

    def close(self) -> None:
        """Release whatever the blob holds open."""

    def pieces(self, start: int, end: int) -> Iterator[bytes]:
        for offset in range(start, end, PIECE_BYTES):
            yield self.read(offset, min(PIECE_BYTES, end - offset))


class FileBlob(Blob):
    def __init__(self, uri: str, file: IO[bytes]) -> None:
        self.uri = uri
        self.size = os.fstat(file.fileno()).st_size
        self._file = file

    def read(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        return os.pread(self._file.fileno(), length, offset) if length > 0 else b""

    def close(self) -> None:
        self._file.close()


class MemoryBlob(Blob):
    def __init__(self, uri: str, data: bytes) -> None:
        self.uri = uri
        self.size = len(data)
        self._data = data

    def read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
