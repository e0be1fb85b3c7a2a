"""Telling which topics and files may show or sound like a person."""

import re

from hflow.episode.camera import Camera, holds_images
from hflow.episode.stream import Stream
from hflow.text import decode_text

PICTURE = re.compile(rb"\xff\xd8\xff[\xdb\xe0\xe1\xee\xfe]\x00|\x89PNG\r\n|\"/9j/|iVBORw0KGgo")
"""The start of a JPEG or a PNG, as it is or in base64."""
ARRAYS = ("PointCloud", "Grid")


def is_sound(stream: Stream) -> bool:
    return any("audio" in channel.schema.name.lower() for channel in stream.channels)


def has_pictures(stream: Stream) -> bool:
    """Be they in a type of message that hflow does not know."""
    if holds_images(stream) or stream.schema.endswith(("Image", "Video")):
        return True
    firsts = stream.file.read(stream.all_rows[:1])
    return any(PICTURE.search(payload) for batch in firsts for payload in batch.payloads)


def is_depth(stream: Stream) -> bool:
    """Or a point cloud. No detector looks at these, and nothing in them is covered."""
    camera = Camera.of(stream)
    return bool(camera and camera.is_exact) or any(name in stream.schema for name in ARRAYS)


def is_plain_text(data: bytes) -> bool:
    """Of an attachment or an artifact. Any other may hold a picture or a voice."""
    try:
        text = decode_text(data)
    except ValueError:
        return False
    return not (
        "\0" in text or re.search(r"data:(image|video|audio)/", text) or PICTURE.search(data)
    )
