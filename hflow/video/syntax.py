"""Just enough of each video format to tell where decoding can start, and to make it start there.

A syntax reads one stream's packets in decoding order. It remembers the stream's headers, which
some publishers send once, and puts them before every keyframe.
"""

from dataclasses import dataclass
from typing import Protocol

from hflow.errors import DecodeError
from hflow.video import nal


@dataclass(frozen=True, slots=True)
class Coded:
    """What a packet holds. No data means headers alone."""

    data: bytes = b""
    keyframe: bool = False
    continues: bool = False
    """More slices of the previous packet's picture."""
    follows_loss: bool = False
    leading: bool = False
    """Shown before the keyframe that it follows, and predicted from pictures before that."""
    is_open: bool = False
    """Of a keyframe: later pictures may name earlier ones, which a new decoder never saw."""


class Syntax(Protocol):
    decoder: str
    hides_frames: bool
    """Whether a sound packet may give no picture."""
    carries_depth: bool
    """Whether the format is used for grey pictures of more than 8 bits."""

    def read(self, data: bytes) -> Coded: ...


class H265:
    decoder = "hevc"
    hides_frames = False
    carries_depth = True
    SKIPPED_LEADING = (8, 9)
    KEYFRAMES = range(16, 22)
    HEADERS = range(32, 35)

    def __init__(self) -> None:
        self._headers: dict[bytes, None] = {}

    def read(self, data: bytes) -> Coded:
        found = self._configuration(data) if data[:1] == b"\1" else nal.split(data)
        units = [(unit[0] >> 1 & 63, unit) for unit in found if len(unit) > 2]
        for kind, unit in units:
            if kind in self.HEADERS:
                self._headers.pop(unit, None)  # the latest goes last, where it wins
                self._headers[unit] = None
        slices = [(kind, unit) for kind, unit in units if kind < self.HEADERS.start]
        if not slices:
            return Coded()
        kind, first = slices[0]
        body = [unit for _, unit in units]
        if not first[2] & 0x80:
            return Coded(nal.join(body), continues=True)
        if kind in self.KEYFRAMES and self._headers:
            headers = sorted(list(self._headers)[-16:], key=lambda unit: unit[0])
            return Coded(nal.join(headers + body), keyframe=True)
        return Coded(nal.join(body), leading=kind in self.SKIPPED_LEADING)

    @staticmethod
    def _configuration(record: bytes) -> list[bytes]:
        """The headers in MP4's hvcC record, which some publishers send as a message of its own."""
        units, at = [], 23
        for _ in range(int.from_bytes(record[22:23])):
            more, at = nal.listed(record, at + 3, int.from_bytes(record[at + 1 : at + 3]))
            units += more
        return units


class VP9:
    decoder = "libvpx-vp9"  # FFmpeg's own decoder does not notice a lost packet
    hides_frames = True
    carries_depth = False
    HOLE = bytes(64)

    def read(self, data: bytes) -> Coded:
        bits = nal.Bits(data[:1])
        if bits.read(2) != 2:
            raise DecodeError("the packet does not start with a VP9 frame")
        if data.endswith(self.HOLE):
            raise DecodeError("part of the packet is zeros")
        if bits.read(2) == 3:  # profile 3 has a reserved bit
            bits.read(1)
        return Coded(data, keyframe=bits.read(2) == 0)  # neither a repeat nor predicted


class AV1:
    decoder = "libdav1d"
    hides_frames = True
    carries_depth = True
    SEQUENCE_HEADER = 1
    FRAMES = (3, 6)

    def __init__(self) -> None:
        self._header = b""

    def read(self, data: bytes) -> Coded:
        if not data:
            raise DecodeError("the message has no image data")
        at, has_header = 0, False
        while at < len(data):
            kind, (start, end) = data[at] >> 3 & 15, self._payload(data, at)
            if kind == self.SEQUENCE_HEADER:
                self._header, has_header = data[at:end], True
            elif kind in self.FRAMES and start < end:
                # The top bits say neither a repeat nor predicted.
                keyframe = data[start] >> 5 == 0 and bool(self._header)
                header = self._header if keyframe and not has_header else b""
                return Coded(data[:at] + header + data[at:], keyframe)
            at = end
        return Coded()

    @staticmethod
    def _payload(data: bytes, at: int) -> tuple[int, int]:
        flags = data[at]
        at += 2 if flags & 4 else 1
        if not flags & 2:
            return at, len(data)
        size = 0
        for place, byte in enumerate(data[at : at + 8]):
            size |= (byte & 127) << 7 * place
            if byte < 128 and at + place + 1 + size <= len(data):
                return at + place + 1, at + place + 1 + size
            if byte < 128:
                break
        raise DecodeError("the AV1 packet is cut short")
