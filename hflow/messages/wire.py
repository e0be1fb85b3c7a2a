"""Fields in protobuf's wire format, each given by its number.

For bytes that must not depend on the installed protobuf, and for messages too large to be held.
"""

_VARINT, _LENGTH_DELIMITED, _FOUR_BYTES = 0, 2, 5


def integer(number: int, value: int) -> bytes:
    return _varint(number << 3 | _VARINT) + _varint(value)


def fixed32(number: int, value: int) -> bytes:
    return _varint(number << 3 | _FOUR_BYTES) + value.to_bytes(4, "little")


def prefix(number: int, length: int) -> bytes:
    """What comes before the content of a field of bytes, text or a message."""
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(length)


def delimited(number: int, content: bytes) -> bytes:
    return prefix(number, len(content)) + content


def text(number: int, value: str) -> bytes:
    return delimited(number, value.encode())


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1  # a negative number is written as its two's complement
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
