"""rosbag2's own zstd, which it lays over a whole file or over each message."""

import os
import tempfile
from contextlib import suppress
from typing import IO

import zstandard

from hflow import limits
from hflow.container.blocks import decompress, inflate
from hflow.container.records import Damage
from hflow.errors import DecodeError, LimitError

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def inflate_file(compressed: IO[bytes]) -> tuple[IO[bytes], Damage | None]:
    """A temporary file with as much as decompresses."""
    plain = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
    return plain, inflate_into(compressed, plain)


def inflate_into(compressed: IO[bytes], plain: IO[bytes]) -> Damage | None:
    damage = None
    try:
        for piece in inflate(compressed, "zstd"):
            plain.write(piece)
            limits.require("the file's decompressed size in bytes", plain.tell(), limits.FILE_BYTES)
    except LimitError as error:
        damage = Damage("over_limit", str(error))
    except DecodeError as error:
        compressed.seek(-1, os.SEEK_END)
        code = "truncated" if compressed.read() == b"\0" else "bad_crc"  # a tail of zeros
        damage = Damage(code, f"the file is zstd, but {error}")
    if not damage and not plain.tell():
        damage = Damage("truncated", "the file is zstd, and ends inside its first block")
    plain.flush()
    return damage


def inflate_message(payload: bytes) -> bytes:
    what, stated = "a message's decompressed size in bytes", -1
    with suppress(zstandard.ZstdError):  # decompression says what is wrong
        stated = zstandard.frame_content_size(payload)
    limits.require(what, stated, limits.CHUNK_BYTES)
    plain = decompress(payload, "zstd", limits.CHUNK_BYTES)
    limits.require(what, len(plain), limits.CHUNK_BYTES)
    if len(plain) < max(stated, 1):
        raise DecodeError("it is cut short")
    return plain
