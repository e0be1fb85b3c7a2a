"""Reading one CDR or ROS 1 payload.

Every length is checked against the bytes that remain before anything is allocated for it. Whether
a payload is sound depends only on the bytes that pass through `_structure`, never on its values.
"""

import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hflow.errors import DecodeError
from hflow.messages.fields import Fields
from hflow.messages.shapes import Array, Number, Shape, Struct, Text

_FREE_EMPTY_MESSAGES = 1024
"""An empty ROS 1 message takes no bytes, so a payload's size alone does not bound their number."""


@dataclass(frozen=True)
class Wire:
    """One way of laying values out in bytes."""

    order: str
    max_alignment: int
    cdr: bool = True
    delimited: bool = False
    """Whether an array of anything but numbers starts with its size in bytes, as in XCDR2."""

    @cached_property
    def formats(self) -> dict[str, struct.Struct]:
        return {code: struct.Struct(self.order + code) for code in "?bBhHiIqQfd"}


_ROS1 = Wire("<", 1, cdr=False)
_ENCAPSULATIONS = {
    b"\0\0": Wire(">", 8),
    b"\0\1": Wire("<", 8),
    b"\0\6": Wire(">", 4, delimited=True),
    b"\0\7": Wire("<", 4, delimited=True),
}
_HEADER_BYTES = 4


class Cursor:
    """A position in a payload. Byte arrays are slices of it, so a memoryview copies none."""

    def __init__(self, payload: bytes | memoryview, cdr: bool) -> None:
        self._payload = payload
        self._size = len(payload)
        self._empties_left = self._size + _FREE_EMPTY_MESSAGES
        self._origin = self._position = _HEADER_BYTES if cdr else 0
        self.wire = self._encapsulation() if cdr else _ROS1

    def message(self, shape: Struct) -> Fields:
        """Read the payload as one message.

        Bytes after a CDR message are ignored: ROS 2 serialises into a buffer of estimated size,
        and recordings hold whatever was left in the rest of it.
        """
        message = self._struct(shape)
        if not self.wire.cdr and self._position < self._size:
            raise DecodeError(
                f"the message has {self._size:,} bytes, but its schema describes {self._position:,}"
            )
        return message

    def _structure(self, start: int, size: int) -> None:
        """Told of the bytes that decide where values lie and whether the payload is sound."""

    def _encapsulation(self) -> Wire:
        if self._size < _HEADER_BYTES:
            raise DecodeError("the message is too short to have a CDR header")
        self._structure(0, 2)
        kind = bytes(self._payload[:2])
        if kind not in _ENCAPSULATIONS:
            raise DecodeError(f"the message starts with 0x{kind.hex()}, which is not plain CDR")
        return _ENCAPSULATIONS[kind]

    def _advance(self, size: int, alignment: int = 1) -> int:
        """Claim the next `size` bytes, and return where they start."""
        if alignment > self.wire.max_alignment:
            alignment = self.wire.max_alignment
        start = self._position + (self._origin - self._position) % alignment
        self._position = start + size
        if self._position > self._size:
            raise DecodeError(
                f"the message ends at byte {self._size:,}, "
                f"but its schema needs at least {self._position:,}"
            )
        return start

    def _value(self, shape: Shape) -> Any:
        if type(shape) is Number:
            return self._number(shape.code)
        if type(shape) is Text:
            return self._wide_text() if shape.wide else self._text()
        if type(shape) is Array:
            return self._array(shape)
        assert type(shape) is Struct
        return self._struct(shape)

    def _struct(self, shape: Struct) -> Fields:
        if not shape.fields:
            self._empty()
        fields = Fields()
        for name, inner in shape.fields.items():
            fields[name] = self._value(inner)
        return fields

    def _empty(self) -> None:
        self._advance(1 if self.wire.cdr else 0)
        self._empties_left -= 1
        if self._empties_left < 0:
            raise DecodeError("the message claims far more empty messages than it has bytes")

    def _number(self, code: str) -> Any:
        layout = self.wire.formats[code]
        return layout.unpack_from(self._payload, self._advance(layout.size, layout.size))[0]

    def _length(self) -> int:
        start = self._advance(4, 4)
        self._structure(start, 4)
        length: int = self.wire.formats["I"].unpack_from(self._payload, start)[0]
        return length

    def _text(self) -> str:
        start = self._advance(self._length())
        end = self._position
        if self.wire.cdr and end > start:
            end -= 1
            self._structure(end, 1)
            if self._payload[end]:
                raise DecodeError(f"the string at byte {start:,} does not end with a zero")
        return str(self._characters(start, end), "utf-8", "replace")

    def _wide_text(self) -> str:
        """ROS 2 writes each UTF-16 unit in four bytes, with no terminator."""
        start = self._advance(4 * self._length())
        units = np.frombuffer(self._characters(start, self._position), self.wire.order + "I")
        return units.astype("<u2").tobytes().decode("utf-16-le", "replace")

    def _characters(self, start: int, end: int) -> bytes | memoryview:
        return self._payload[start:end]

    def _array(self, shape: Array) -> Any:
        element = shape.element
        if self.wire.delimited and type(element) is not Number:
            self._length()
        count = shape.length or self._length()
        if type(element) is not Number:
            return [self._value(element) for _ in range(count)]
        size = self.wire.formats[element.code].size
        return self._numbers(element.code, self._advance(size * count, size if count else 1), count)

    def _numbers(self, code: str, start: int, count: int) -> Any:
        if code == "B":
            return self._payload[start : start + count]
        stored = "B" if code == "?" else self.wire.order + code
        return np.frombuffer(self._payload, stored, count, start).astype(code)
