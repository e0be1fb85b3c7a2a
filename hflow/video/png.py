"""What a PNG's chunks tell without decoding it."""

import struct
import zlib

from hflow.errors import DecodeError
from hflow.video.records import require_size

MAGIC = b"\x89PNG\r\n\x1a\n"
SIZE_AT, BIT_DEPTH_AT = 16, 24


def has_16_bits(data: bytes) -> bool:
    return data[BIT_DEPTH_AT : BIT_DEPTH_AT + 1] == b"\x10"


def verified_size(data: bytes) -> tuple[int, int]:
    """Width and height. Raises DecodeError unless every chunk is there and passes its CRC."""
    view, at = memoryview(data), len(MAGIC)
    while at + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + length
        if zlib.crc32(view[at + 4 : end]).to_bytes(4) != data[end : end + 4]:
            break
        if kind == b"IEND" and at > BIT_DEPTH_AT:
            width, height = struct.unpack_from(">II", data, SIZE_AT)
            require_size(width, height)
            return width, height
        at = end + 4
    raise DecodeError("the PNG is cut short or fails its CRC")
