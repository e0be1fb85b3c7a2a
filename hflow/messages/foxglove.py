"""Writing `foxglove.CompressedVideo`, the message of a canonical camera.

The protobuf wire format is written directly, so that the bytes of a canonical episode do not
depend on the installed protobuf version. Field numbers in the descriptors are those of
`google/protobuf/descriptor.proto`.
"""

from hflow.units import SECOND

_VARINT, _LENGTH_DELIMITED = 0, 2
_INT64, _INT32, _STRING, _MESSAGE, _BYTES = 3, 5, 9, 11, 12
_OPTIONAL = 1


def compressed_video(stamp_ns: int, frame_id: str, data: bytes, codec: str = "h264") -> bytes:
    """The message for one access unit."""
    seconds, nanos = divmod(int(stamp_ns), SECOND)
    timestamp = (_integer(1, seconds) if seconds else b"") + (_integer(2, nanos) if nanos else b"")
    return b"".join(
        (
            _delimited(1, timestamp),
            _text(2, frame_id) if frame_id else b"",
            _prefix(3, len(data)) if data else b"",
            data,
            _text(4, codec),
        )
    )


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1  # a negative number is written as its two's complement
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _integer(number: int, value: int) -> bytes:
    return _varint(number << 3 | _VARINT) + _varint(value)


def _prefix(number: int, length: int) -> bytes:
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(length)


def _delimited(number: int, content: bytes) -> bytes:
    return _prefix(number, len(content)) + content


def _text(number: int, text: str) -> bytes:
    return _delimited(number, text.encode())


def _field_descriptor(name: str, number: int, kind: int, type_name: str = "") -> bytes:
    field = _text(1, name) + _integer(3, number) + _integer(4, _OPTIONAL) + _integer(5, kind)
    return field + _text(6, type_name) if type_name else field


def _message_descriptor(name: str, *fields: bytes) -> bytes:
    return _text(1, name) + b"".join(_delimited(2, field) for field in fields)


def _file_descriptor(name: str, package: str, message: bytes, *imports: str) -> bytes:
    dependencies = b"".join(_text(3, path) for path in imports)
    heading = _text(1, name) + _text(2, package) + dependencies
    return heading + _delimited(4, message) + _text(12, "proto3")


_TIMESTAMP_FILE = _file_descriptor(
    "google/protobuf/timestamp.proto",
    "google.protobuf",
    _message_descriptor(
        "Timestamp",
        _field_descriptor("seconds", 1, _INT64),
        _field_descriptor("nanos", 2, _INT32),
    ),
)
_VIDEO_FILE = _file_descriptor(
    "foxglove/CompressedVideo.proto",
    "foxglove",
    _message_descriptor(
        "CompressedVideo",
        _field_descriptor("timestamp", 1, _MESSAGE, ".google.protobuf.Timestamp"),
        _field_descriptor("frame_id", 2, _STRING),
        _field_descriptor("data", 3, _BYTES),
        _field_descriptor("format", 4, _STRING),
    ),
    "google/protobuf/timestamp.proto",
)

COMPRESSED_VIDEO_SCHEMA = _delimited(1, _TIMESTAMP_FILE) + _delimited(1, _VIDEO_FILE)
"""The `FileDescriptorSet` for `foxglove.CompressedVideo`."""
