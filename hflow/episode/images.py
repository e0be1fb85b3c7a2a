"""Find the image in a camera's message."""

import base64
from dataclasses import dataclass
from typing import Any

from hflow.errors import DecodeError
from hflow.messages import stamp_of
from hflow.video.records import Envelope, Packet, RawLayout


@dataclass(frozen=True)
class ImageFields:
    """Dotted paths into a message. A raw image has a width and a height, fixed or by path."""

    data: str = "data"
    format_field: str = "format"
    format: str = ""
    """Stands in where the message has no such field."""
    width: str | int | None = None
    height: str | int | None = None

    def packet(self, message: Any, log_time_ns: int, publish_time_ns: int, sequence: int) -> Packet:
        frame_id = _find(message, "header.frame_id") or _find(message, "frame_id") or ""
        envelope = Envelope(
            log_time_ns, publish_time_ns, sequence, stamp_of(message), str(frame_id)
        )
        label = str(_find(message, self.format_field) or self.format).strip().lower()
        try:
            return Packet(envelope, self._bytes(message), label, self._layout(message))
        except (TypeError, ValueError, OverflowError) as error:
            raise DecodeError(f"the message holds no image at {self.data!r}: {error}") from error

    def _bytes(self, message: Any) -> bytes:
        data = _find(message, self.data)
        if isinstance(data, str):
            return base64.b64decode(data)  # as JSON carries bytes
        if isinstance(data, int | None):
            raise TypeError("that is not a field of bytes")
        return bytes(data)

    def _layout(self, message: Any) -> RawLayout | None:
        if self.width is None or self.height is None:
            return None
        width, height, step = (
            int(_find(message, side) or 0) if isinstance(side, str) else side
            for side in (self.width, self.height, "step")
        )
        return RawLayout(width, height, step, bool(_find(message, "is_bigendian")))


_RAW = ImageFields(format_field="encoding", width="width", height="height")
KNOWN_IMAGES = {
    "sensor_msgs/CompressedImage": ImageFields(),
    "sensor_msgs/Image": _RAW,
    "ffmpeg_image_transport_msgs/FFMPEGPacket": ImageFields(format_field="encoding"),
    **{
        f"{package}/{name}": fields
        for package in ("foxglove", "foxglove_msgs")
        for name, fields in (
            ("CompressedImage", ImageFields()),
            ("CompressedVideo", ImageFields()),
            ("RawImage", _RAW),
        )
    },
}


def _find(message: Any, path: str) -> Any:
    for name in path.split("."):
        message = message[name] if isinstance(message, dict) and name in message else None
    return message
