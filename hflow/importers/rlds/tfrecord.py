"""TFRecord files: payloads one after another, each with its length and two checksums."""

import struct
from collections.abc import Iterable, Iterator
from typing import IO

from hflow.errors import DecodeError
from hflow.extras import needing

with needing("formats", "RLDS"):
    import google_crc32c

HEAD_BYTES, FRAMING_BYTES = 12, 16
MASK_OFFSET = 0xA282EAD8


def write(file: IO[bytes], length: int, pieces: Iterable[bytes]) -> None:
    """One record, whose payload is the pieces joined."""
    head, crc = struct.pack("<Q", length), 0
    file.write(head + _checksum(head))
    for piece in pieces:
        file.write(piece)
        crc = google_crc32c.extend(crc, piece)
    file.write(_masked(crc))


def places(file: IO[bytes], size: int) -> Iterator[tuple[int, int]]:
    """The offset and length of each record. The last may reach past the end of a cut file."""
    offset = 0
    while offset < size:
        file.seek(offset)
        head = file.read(HEAD_BYTES)
        if _checksum(head[:8]) != head[8:]:
            raise DecodeError(f"there is no record at byte {offset:,}")
        length = int.from_bytes(head[:8], "little")
        yield offset, length
        offset += FRAMING_BYTES + length


def read(file: IO[bytes], offset: int, length: int) -> bytes:
    if offset + FRAMING_BYTES + length > file.seek(0, 2):
        raise DecodeError(f"the record at byte {offset:,} is cut short")
    file.seek(offset + HEAD_BYTES)
    payload = file.read(length)
    if _checksum(payload) != file.read(4):
        raise DecodeError(f"the record at byte {offset:,} fails its CRC")
    return payload


def _checksum(data: bytes) -> bytes:
    return _masked(google_crc32c.value(data))


def _masked(crc: int) -> bytes:
    return struct.pack("<I", ((crc >> 15 | crc << 17) + MASK_OFFSET) & 0xFFFFFFFF)
