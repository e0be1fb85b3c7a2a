"""Decode a camera's JPEGs, and refuse those that are half-written.

JPEG has no checksum, and almost any bytes are valid Huffman codes. The decoder notices data that
runs out, but paints a picture from a buffer that ends in zeros or in what an earlier frame left.
"""

import re
from collections import deque
from dataclasses import dataclass, replace

import av
import numpy as np

from hflow.errors import DecodeError
from hflow.video.image_codec import ImageCodec
from hflow.video.pixels import planes_of
from hflow.video.records import require_size

MAGIC = b"\xff\xd8\xff"
END_OF_IMAGE = b"\xff\xd9"
HUFFMAN_TABLES, QUANTISATION_TABLES, START_OF_SCAN, FILL = 0xC4, 0xDB, 0xDA, 0xFF
START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {HUFFMAN_TABLES, 0xC8, 0xCC}
PROGRESSIVE = 0xC2
MARKER = re.compile(rb"\xff+[^\0\xff]")
HOLE = bytes(128)
TAIL_BYTES, PROBE = 64, b"\xaa" * 16
LEAST_VARIETY = 128
"""Distinct bytes. The codes of flat stretches have fewer, and are alike at any level."""
RECENT_FRAMES = 8
"""As many as a driver has buffers."""
MOST_FALSE_ALARMS = 16
"""Frames of a drawn or masked scene often end alike, and each suspicion costs decodes."""


@dataclass(frozen=True, slots=True)
class _Jpeg:
    data: bytes
    """Without any padding."""
    scan: int
    has_tables: bool
    hole: int | None
    """Where a run of zeros starts that its tables allow to be a flat stretch of the picture."""


class JpegDecoder:
    def __init__(self) -> None:
        # A decoder keeps the last tables it saw, and a frame with none needs the standard ones.
        self._codecs = {has_tables: ImageCodec("mjpeg") for has_tables in (False, True)}
        self._recent: deque[_Jpeg] = deque(maxlen=RECENT_FRAMES)
        self._false_alarms = 0

    def decode(self, data: bytes) -> av.VideoFrame:
        jpeg = _parse(data)
        frame = self._picture(jpeg)
        if jpeg.hole and self._has_data_to_spare(jpeg, jpeg.hole):
            raise DecodeError("part of the JPEG's data is zeros")
        if self._false_alarms < MOST_FALSE_ALARMS:
            self._refuse_stale_tail(jpeg)
            self._recent.appendleft(jpeg)
        return frame

    def _picture(self, jpeg: _Jpeg) -> av.VideoFrame:
        return self._codecs[jpeg.has_tables].decode(jpeg.data)

    def _refuse_stale_tail(self, jpeg: _Jpeg) -> None:
        """Look for a recent frame with this one's last bytes, at its end or in the same place."""
        tail = jpeg.data[-TAIL_BYTES:]
        for earlier in self._recent:
            end = len(earlier.data) if earlier.data.endswith(tail) else len(jpeg.data)
            if earlier.data.endswith(tail, 0, end) and earlier.data != jpeg.data:
                if self._is_patched(jpeg, earlier, end):
                    raise DecodeError("the JPEG ends with the data of an earlier frame")
                self._false_alarms += 1
                return

    def _is_patched(self, jpeg: _Jpeg, earlier: _Jpeg, end: int) -> bool:
        """Where a scene stands still, shared codes fit their blocks and give the same colours."""
        shared = _shared_tail_length(jpeg.data, earlier.data[:end])
        if self._has_data_to_spare(earlier, end - shared):
            return False  # this encoder pads its scans
        # Colours are coded as differences, so a splice shifts all that follow it.
        has_detail = len(set(jpeg.data[-shared:])) >= LEAST_VARIETY
        shifted = _last_colour(self._picture(jpeg)) != _last_colour(self._picture(earlier))
        return (has_detail and shifted) or self._has_data_to_spare(jpeg, len(jpeg.data) - shared)

    def _has_data_to_spare(self, jpeg: _Jpeg, place: int) -> bool:
        """Whether the codes at `place` go on for longer than the blocks that they are for.

        If so, the last bytes before the next marker can be changed without changing a pixel.
        """
        data, frame = jpeg.data, self._picture(jpeg)
        marker = MARKER.search(data, max(place, jpeg.scan + 2))
        end = marker.start() if marker else len(data)
        try:
            probed = self._picture(
                replace(jpeg, data=data[: end - len(PROBE)] + PROBE + data[end:])
            )
        except DecodeError:
            return False
        return frame.format.components[0].bits == 8 and all(
            map(np.array_equal, planes_of(frame), planes_of(probed))
        )


def _last_colour(frame: av.VideoFrame) -> list[int]:
    return [int(plane[-1, -1]) for plane in planes_of(frame)[1:]]


def _shared_tail_length(one: bytes, other: bytes) -> int:
    length = min(len(one), len(other))
    differs = np.not_equal(*(np.frombuffer(data[-length:], np.uint8) for data in (one, other)))
    return int(differs[::-1].argmax()) or length


def _parse(data: bytes) -> _Jpeg:
    segments, scan = _segments(data)
    frame = next((marker for marker in segments if marker in START_OF_FRAME), None)
    if frame is None or QUANTISATION_TABLES not in segments:
        raise DecodeError("the JPEG's header is incomplete")
    size = segments[frame]
    require_size(int.from_bytes(size[3:5]), int.from_bytes(size[1:3]))
    if not data.endswith(END_OF_IMAGE):
        end = data.find(END_OF_IMAGE, scan)
        data = data[: end + 2] if end >= 0 else data.rstrip(b"\0")
    hole = max(data.find(HOLE, scan), 0) or None
    if frame == PROGRESSIVE:
        _require_last_scan(data, scan)
    elif hole and not _zeros_mean_flat(segments.get(HUFFMAN_TABLES, b"")):
        if data[hole:].lstrip(b"\0") != END_OF_IMAGE:
            raise DecodeError("part of the JPEG's data is zeros")
        data, hole = data[:hole], None  # padding, if the picture is complete without it
    return _Jpeg(data, scan, HUFFMAN_TABLES in segments, hole)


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
    """Whether the all-zero code ends a block in every AC table, as optimised tables may have it."""
    first_symbols, at = set(), 0
    while at + 17 < len(tables):
        if tables[at] >> 4:
            first_symbols.add(tables[at + 17])
        at += 17 + sum(tables[at + 1 : at + 17])
    return first_symbols == {0}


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
