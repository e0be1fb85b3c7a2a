"""The plain records that decoders and the encoder share."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import av
from av.video.frame import PictureType
from numpy.typing import NDArray

from hflow import limits
from hflow.errors import DecodeError, LimitError

Pixels = av.VideoFrame | NDArray[Any]
"""An 8-bit picture is a frame in its source's own format. Data that must stay exact is an array."""


class Envelope(NamedTuple):
    """What a camera's message says besides its picture."""

    log_time_ns: int
    publish_time_ns: int
    sequence: int
    stamp_ns: int
    frame_id: str


class RawLayout(NamedTuple):
    width: int
    height: int
    step: int
    big_endian: bool


@dataclass(frozen=True, slots=True)
class Packet:
    envelope: Envelope
    data: bytes
    format: str
    """As the message spells it, in lower case: "jpeg", "bgr8", "16uc1; compresseddepth png"."""
    raw: RawLayout | None = None


@dataclass(frozen=True, slots=True)
class Picture:
    envelope: Envelope
    pixels: Pixels
    coded: bytes = b""
    """The video packet that it was decoded from, complete with its headers."""

    @property
    def is_predicted(self) -> bool:
        """Whether its source coded it from other pictures."""
        kind = self.pixels.pict_type if isinstance(self.pixels, av.VideoFrame) else None
        return kind in (PictureType.P, PictureType.B)


@dataclass(frozen=True, slots=True)
class Dropped:
    """A message that gave no picture."""

    envelope: Envelope
    reason: str
    detail: str = ""

    @classmethod
    def because(cls, error: DecodeError, envelope: Envelope) -> "Dropped":
        reason = OVER_LIMIT if isinstance(error, LimitError) else CORRUPT_FRAME
        return cls(envelope, reason, str(error))

    @property
    def is_damage(self) -> bool:
        return self.reason in (CORRUPT_FRAME, OVER_LIMIT)


CORRUPT_FRAME = "corrupt_frame"
OVER_LIMIT = "over_limit"
BEFORE_KEYFRAME = "before_keyframe"
NO_PICTURE = "no_picture"
"""Headers, a further slice of the previous picture, or a frame that is never shown."""


class PictureDecoder(Protocol):
    """Each packet fed comes back exactly once, as a picture or as a drop, in display order."""

    def feed(self, packet: Packet | Dropped) -> list[Picture | Dropped]: ...

    def flush(self) -> list[Picture | Dropped]: ...


def require_size(width: int, height: int) -> None:
    if width <= 0 or height <= 0:
        raise DecodeError(f"the picture is {width}x{height}")
    limits.require("a picture's side in pixels", max(width, height), limits.PICTURE_SIDE)
    limits.require("a picture's size in pixels", width * height, limits.PICTURE_PIXELS)


def strict_decoder(name: str, **options: str) -> av.VideoCodecContext:
    """A decoder that fails on damage instead of concealing it, alike on every processor."""
    decoder = av.CodecContext.create(name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count = 1
    decoder.options = {
        "err_detect": "explode+crccheck",
        "flags": "+bitexact",
        "idct": "simple",
        "strict": "strict" if name == "libdav1d" else "normal",  # else it overlooks a tile's end
        "max_pixels": str(limits.PICTURE_PIXELS),
        **options,
    }
    return decoder
