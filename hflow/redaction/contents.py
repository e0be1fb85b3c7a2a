"""Telling which topics and files may show or sound like a person."""

import re

from hflow.episode.camera import Camera, holds_images
from hflow.episode.stream import Stream
from hflow.text import decode_text

JPEG = re.compile(
    rb"\xff\xd8\xff(?:\xdb\0[\x43\x84\xc5]|\xc0\0[\x0b\x11]|\xc4\x01\xa2"
    rb"|[\xe0-\xef\xfe](?:\0.[\w ]{4}|..(?:JFIF|Exif|Adobe|ICC_|http)))",
    re.DOTALL,
)
"""With its first segment's length or label, so that other binary data is not taken for one."""
SIGNATURES = (b"\x89PNG\r\n", b"WEBPVP8", b"iVBORw0KGgo", b'"/9j/', b"base64,/9j/")
"""Of other kinds of picture, and of PNG and JPEG in base64."""
ARRAYS = ("PointCloud", "Grid")
SOUND = re.compile(r"audio|microphone|(?<![a-z])(?:mic|sound)(?![a-z])")


def is_sound(stream: Stream) -> bool:
    """By its type, or by its name, since samples are often sent as a plain array."""
    names = (name for each in stream.channels for name in (each.topic, each.schema.name))
    return any(SOUND.search(name.lower()) for name in names)


def has_pictures(stream: Stream) -> bool:
    """Be they in a type of message that hflow does not know, and in only some of its messages."""
    if holds_images(stream) or stream.schema.endswith(("Image", "Video")):
        return True
    if "image_transport" in stream.schema:
        return True
    return any(_has_picture(b"".join(each.payloads)) for each in stream.file.read(stream.all_rows))


def _has_picture(data: bytes) -> bool:
    return bool(JPEG.search(data)) or any(each in data for each in SIGNATURES)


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
    return not ("\0" in text or re.search(r"data:(image|video|audio)/", text) or _has_picture(data))
