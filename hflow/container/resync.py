"""Find where sound records begin again after a break."""

import re
import struct
from collections.abc import Collection, Iterator

from mcap.opcode import Opcode

from hflow import limits
from hflow.container.blocks import ChunkHead, walk
from hflow.container.parse import RECORD_HEAD
from hflow.container.records import RECORD_HEAD_BYTES
from hflow.errors import DecodeError
from hflow.store import Blob

WINDOW_BYTES = 1 << 18
OVERLAP_BYTES = 64
CHAIN = 3
"""Records that must follow one another before a match outside a chunk is believed."""

_SMALL = rb".{4}\0{4}"  # a 64-bit length under 4 GiB
_CHUNK_BODY = rb".{16}(" + _SMALL + rb").{4}(?:\x04\0\0\0zstd|\x03\0\0\0lz4|\0{4}\1)"
_CHUNK_OF_ANY_HEAD = re.compile(rb".{9}" + _CHUNK_BODY, re.DOTALL)
_RECORD = re.compile(
    rb"\x06(?=" + _SMALL + _CHUNK_BODY + rb")|[\x03-\x05\x09\x0c](?=" + _SMALL + rb")", re.DOTALL
)


def is_sound_chunk(blob: Blob, offset: int) -> bool:
    """Whether a whole chunk stands at `offset`, whatever its opcode and length say."""
    if not _CHUNK_OF_ANY_HEAD.match(blob.read(offset, OVERLAP_BYTES)):
        return False
    try:
        inside = ChunkHead.read(blob, offset).block.load(blob)
    except DecodeError:
        return False
    return len(inside) > 0 and walk(inside, in_chunk=True).end == len(inside)


def records(
    blob: Blob, start: int, end: int, channels: Collection[int], loose_from: int
) -> Iterator[int]:
    """Where chunks start that are sound or cut off, and believable records outside a chunk."""
    for offset, opcode in _matches(blob, start, end):
        if opcode == Opcode.CHUNK:
            if is_sound_chunk(blob, offset) or _is_cut_off(blob, offset, end):
                yield offset
        elif offset >= loose_from and starts_chain(blob, offset, end, channels):
            yield offset


def next_chunk(blob: Blob, start: int, end: int) -> int | None:
    return next(records(blob, start, end, (), loose_from=end), None)


def end_of_data(blob: Blob) -> int:
    """Where the file ends, not counting a tail of zeros."""
    for end in range(blob.size, 0, -WINDOW_BYTES):
        start = max(end - WINDOW_BYTES, 0)
        if kept := blob.read(start, end - start).rstrip(b"\0"):
            return start + len(kept)
    return 0


def _matches(blob: Blob, start: int, end: int) -> Iterator[tuple[int, int]]:
    for offset in range(start, end, WINDOW_BYTES):
        for match in _RECORD.finditer(blob.read(offset, WINDOW_BYTES + OVERLAP_BYTES)):
            if match.start() < min(WINDOW_BYTES, end - offset):
                yield offset + match.start(), match[0][0]


def _is_cut_off(blob: Blob, offset: int, end: int) -> bool:
    try:
        block = ChunkHead.read(blob, offset).block
    except DecodeError:
        return False
    _, length = RECORD_HEAD.unpack(blob.read(offset, RECORD_HEAD_BYTES))
    return end < block.offset + block.length == offset + RECORD_HEAD_BYTES + length


def starts_chain(blob: Blob, offset: int, end: int, channels: Collection[int] = ()) -> bool:
    """Whether a few known records follow one another from `offset`."""
    for link in range(CHAIN):
        head = blob.read(offset, RECORD_HEAD_BYTES + 2)
        if offset >= end or len(head) < RECORD_HEAD_BYTES + 2:
            return link > 1
        opcode, length, channel = struct.unpack("<BQH", head)
        if not Opcode.FOOTER <= opcode <= Opcode.DATA_END or not 4 <= length <= limits.RECORD_BYTES:
            return False
        if opcode == Opcode.MESSAGE and channels and channel not in channels:
            return False
        if opcode == Opcode.FOOTER:
            break
        offset += RECORD_HEAD_BYTES + length
    return True
