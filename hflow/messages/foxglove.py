"""Writing Foxglove's messages: that of a canonical camera, and those of imported sound.

The protobuf wire format is written directly, so that the bytes of a canonical episode do not
depend on the installed protobuf version. Field numbers in the descriptors are those of
`google/protobuf/descriptor.proto`.
"""

from hflow.messages import wire
from hflow.units import SECOND

_INT64, _INT32, _FIXED32, _STRING, _MESSAGE, _BYTES = 3, 5, 7, 9, 11, 12
_OPTIONAL = 1


def compressed_video(stamp_ns: int, frame_id: str, data: bytes, codec: str = "h264") -> bytes:
    """The message for one access unit."""
    return b"".join(
        (
            _timestamp(stamp_ns),
            wire.text(2, frame_id) if frame_id else b"",
            wire.prefix(3, len(data)) if data else b"",
            data,
            wire.text(4, codec),
        )
    )


def compressed_audio(stamp_ns: int, data: bytes, codec: str) -> bytes:
    return _timestamp(stamp_ns) + wire.delimited(2, data) + wire.text(3, codec)


def raw_audio(stamp_ns: int, samples: bytes, rate: int, channels: int) -> bytes:
    """For interleaved 16-bit samples."""
    layout = wire.fixed32(4, rate) + wire.fixed32(5, channels)
    return _timestamp(stamp_ns) + wire.delimited(2, samples) + wire.text(3, "pcm-s16") + layout


def _timestamp(stamp_ns: int) -> bytes:
    seconds, nanos = divmod(int(stamp_ns), SECOND)
    parts = (wire.integer(1, seconds) if seconds else b"") + (
        wire.integer(2, nanos) if nanos else b""
    )
    return wire.delimited(1, parts)


def _field_descriptor(name: str, number: int, kind: int, type_name: str = "") -> bytes:
    field = (
        wire.text(1, name)
        + wire.integer(3, number)
        + wire.integer(4, _OPTIONAL)
        + wire.integer(5, kind)
    )
    return field + wire.text(6, type_name) if type_name else field


def _message_descriptor(name: str, *fields: bytes) -> bytes:
    return wire.text(1, name) + b"".join(wire.delimited(2, field) for field in fields)


def _file_descriptor(name: str, package: str, message: bytes, *imports: str) -> bytes:
    dependencies = b"".join(wire.text(3, path) for path in imports)
    heading = wire.text(1, name) + wire.text(2, package) + dependencies
    return heading + wire.delimited(4, message) + wire.text(12, "proto3")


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
    return wire.delimited(1, _TIMESTAMP_FILE) + wire.delimited(1, file)


COMPRESSED_VIDEO_SCHEMA = _schema("CompressedVideo", frame_id=_STRING, data=_BYTES, format=_STRING)
COMPRESSED_AUDIO_SCHEMA = _schema("CompressedAudio", data=_BYTES, format=_STRING)
RAW_AUDIO_SCHEMA = _schema(
    "RawAudio", data=_BYTES, format=_STRING, sample_rate=_FIXED32, number_of_channels=_FIXED32
)
