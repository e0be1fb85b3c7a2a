"""Writing Foxglove's messages: that of a canonical camera, and those of imported sound.

The protobuf wire format is written directly, so that the bytes of a canonical episode do not
depend on the installed protobuf version. Field numbers in the descriptors are those of
`google/protobuf/descriptor.proto`.
"""

from hflow.units import SECOND

_VARINT, _LENGTH_DELIMITED, _FOUR_BYTES = 0, 2, 5
_INT64, _INT32, _FIXED32, _STRING, _MESSAGE, _BYTES = 3, 5, 7, 9, 11, 12
_OPTIONAL = 1


def compressed_video(stamp_ns: int, frame_id: str, data: bytes, codec: str = "h264") -> bytes:
    """The message for one access unit."""
    return b"".join(
        (
            _timestamp(stamp_ns),
            _text(2, frame_id) if frame_id else b"",
            _prefix(3, len(data)) if data else b"",
            data,
            _text(4, codec),
        )
    )


def compressed_audio(stamp_ns: int, data: bytes, codec: str) -> bytes:
    return _timestamp(stamp_ns) + _delimited(2, data) + _text(3, codec)


def raw_audio(stamp_ns: int, samples: bytes, rate: int, channels: int) -> bytes:
    """For interleaved 16-bit samples."""
    layout = _fixed32(4, rate) + _fixed32(5, channels)
    return _timestamp(stamp_ns) + _delimited(2, samples) + _text(3, "pcm-s16") + layout


def _timestamp(stamp_ns: int) -> bytes:
    seconds, nanos = divmod(int(stamp_ns), SECOND)
    parts = (_integer(1, seconds) if seconds else b"") + (_integer(2, nanos) if nanos else b"")
    return _delimited(1, parts)


def _fixed32(number: int, value: int) -> bytes:
    return _varint(number << 3 | _FOUR_BYTES) + value.to_bytes(4, "little")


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


def _schema(name: str, **fields: int) -> bytes:
    """The `FileDescriptorSet` of a message that has a timestamp and then these fields."""
    message = _message_descriptor(
        name,
        _field_descriptor("timestamp", 1, _MESSAGE, ".google.protobuf.Timestamp"),
        *(_field_descriptor(each, number, fields[each]) for number, each in enumerate(fields, 2)),
    )
    path = f"foxglove/{name}.proto"
    file = _file_descriptor(path, "foxglove", message, "google/protobuf/timestamp.proto")
    return _delimited(1, _TIMESTAMP_FILE) + _delimited(1, file)


COMPRESSED_VIDEO_SCHEMA = _schema("CompressedVideo", frame_id=_STRING, data=_BYTES, format=_STRING)
COMPRESSED_AUDIO_SCHEMA = _schema("CompressedAudio", data=_BYTES, format=_STRING)
RAW_AUDIO_SCHEMA = _schema(
    "RawAudio", data=_BYTES, format=_STRING, sample_rate=_FIXED32, number_of_channels=_FIXED32
)
