"""NAL units, the packaging that H.264 and H.265 share."""

from hflow.errors import DecodeError

START_CODE = b"\0\0\0\1"
HOLE = bytes(16)
"""Escaping keeps even three zeros in a row out of a unit."""


def split(data: bytes) -> list[bytes]:
    """The units of a packet, whether start codes or 4-byte lengths (as in MP4) part them."""
    if not data.startswith(START_CODE) and (units := _length_prefixed(data)):
        return units
    before, *pieces = data.split(START_CODE[1:])
    if before.strip(b"\0") or not pieces:
        raise DecodeError("the packet does not start with a NAL unit")
    units = [unit for piece in pieces if (unit := piece.rstrip(b"\0"))]
    if any(HOLE in unit for unit in units):
        raise DecodeError("part of the packet is zeros")
    return units


def listed(record: bytes, at: int, count: int) -> tuple[list[bytes], int]:
    """Some units with 2-byte lengths, as MP4's configuration records list them, and their end."""
    units = []
    for _ in range(count):
        start, at = at + 2, at + 2 + int.from_bytes(record[at : at + 2])
        if not start < at <= len(record):
            raise DecodeError("the packet does not start with a NAL unit")
        units.append(record[start:at])
    return units, at


def join(units: list[bytes]) -> bytes:
    return START_CODE.join([b"", *units])


def _length_prefixed(data: bytes) -> list[bytes] | None:
    units, at = [], 0
    while at + 4 < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        units.append(data[at + 4 : end])
        at = end
    return units if at == len(data) and all(units) else None


class Bits:
    """Reads the start of a unit's payload, most significant bit first."""

    def __init__(self, payload: bytes) -> None:
        plain = payload.replace(b"\0\0\3", b"\0\0")
        self._value = int.from_bytes(plain)
        self._left = 8 * len(plain)

    def read(self, count: int) -> int:
        self._left -= count
        if self._left < 0:
            raise DecodeError("a video header is cut short")
        return self._value >> self._left & (1 << count) - 1

    def golomb(self) -> int:
        zeros = self._left - (self._value & (1 << self._left) - 1).bit_length()
        return self.read(2 * zeros + 1) - 1

    def signed_golomb(self) -> int:
        code = self.golomb()
        return (code + 1) // 2 if code % 2 else -(code // 2)
