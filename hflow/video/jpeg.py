"""Checks on a JPEG that its decoder does not make."""

from hflow.errors import DecodeError
from hflow.video.records import require_size

MAGIC = b"\xff\xd8\xff"
END_OF_IMAGE = b"\xff\xd9"
HUFFMAN_TABLES, QUANTISATION_TABLES, START_OF_SCAN, FILL = 0xC4, 0xDB, 0xDA, 0xFF
START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {HUFFMAN_TABLES, 0xC8, 0xCC}
PROGRESSIVE = 0xC2
HOLE = bytes(128)


def checked(data: bytes) -> tuple[bytes, bool]:
    """The JPEG without any padding after it, and whether it has Huffman tables of its own.

    Raises DecodeError if it is not all there. Zeros are valid Huffman codes, so a decoder would
    paint a picture from a half-filled buffer without complaint.
    """
    segments, scan = _segments(data)
    frame = next((marker for marker in segments if marker in START_OF_FRAME), None)
    if frame is None or QUANTISATION_TABLES not in segments:
        raise DecodeError("the JPEG's header is incomplete")
    size = segments[frame]
    require_size(int.from_bytes(size[3:5]), int.from_bytes(size[1:3]))
    if not data.endswith(END_OF_IMAGE):
        end = data.find(END_OF_IMAGE, scan)
        data = data[: end + 2] if end >= 0 else data.rstrip(b"\0")
    if frame == PROGRESSIVE:
        _require_last_scan(data, scan)
    elif data.find(HOLE, scan) >= 0 and not _zeros_mean_flat(segments.get(HUFFMAN_TABLES, b"")):
        raise DecodeError("part of the JPEG's data is zeros")
    return data, HUFFMAN_TABLES in segments


def _segments(data: bytes) -> tuple[dict[int, bytes], int]:
    """The header's segments by marker, and where the first scan starts."""
    segments: dict[int, bytes] = {}
    at = 2
    while 0 <= (at := data.find(b"\xff", at)) < len(data) - 4:
        marker = data[at + 1]
        if marker == START_OF_SCAN:
            return segments, at
        if marker in (FILL, 0):
            at += 1
            continue
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if marker in START_OF_FRAME or marker in (HUFFMAN_TABLES, QUANTISATION_TABLES):
            segments[marker] = segments.get(marker, b"") + data[at + 4 : end]
        at = end
    raise DecodeError("the JPEG ends inside its header")


def _zeros_mean_flat(tables: bytes) -> bool:
    """Whether the all-zero AC code ends a block, as in tables optimised for a flat picture."""
    at = 0
    while at + 17 < len(tables):
        if tables[at] >> 4 and tables[at + 17] == 0:
            return True
        at += 17 + sum(tables[at + 1 : at + 17])
    return False


def _require_last_scan(data: bytes, first_scan: int) -> None:
    """Cut between scans, a progressive JPEG decodes cleanly to a coarser picture."""
    coarse: dict[tuple[int, int], int] = {}
    for scan in data[first_scan:].split(bytes([FILL, START_OF_SCAN]))[1:]:
        count = scan[2] if len(scan) > 2 else 0
        if len(scan) >= 6 + 2 * count:
            first, last, bits = scan[3 + 2 * count : 6 + 2 * count]
            for component in scan[3 : 3 + 2 * count : 2]:
                coarse |= {(component, place): bits & 15 for place in range(first, last + 1)}
    components = {component for component, _ in coarse}
    if len(coarse) < 64 * len(components) or any(coarse.values()):
        raise DecodeError("the progressive JPEG lacks its last scans")
