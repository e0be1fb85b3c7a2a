"""RGB arrays as image files, for people to look at."""

from fractions import Fraction

import av
import numpy as np
from numpy.typing import NDArray

from hflow.video.pixels import frame_from_rgb
from hflow.video.pyav import scaling


def to_jpeg(rgb: NDArray[np.uint8], width: int | None = None) -> bytes:
    return _image_file(rgb, width, "mjpeg", "yuvj420p", {"qmin": "3", "qmax": "3"})


def to_png(rgb: NDArray[np.uint8]) -> bytes:
    return _image_file(rgb, None, "png", "rgb24", {})


def _image_file(
    rgb: NDArray[np.uint8], width: int | None, name: str, pixel_format: str, options: dict[str, str]
) -> bytes:
    source = frame_from_rgb(rgb)
    width = min(width or source.width, source.width)
    height = max(round(source.height * width / source.width), 1)
    method = scaling(av.video.reformatter.Interpolation.AREA, exactly=True)
    codec = av.CodecContext.create(name, "w")
    assert isinstance(codec, av.VideoCodecContext)
    codec.width, codec.height, codec.pix_fmt = width, height, pixel_format
    codec.time_base, codec.thread_count = Fraction(1), 1
    codec.options = {"flags": "+bitexact", **options}
    frame = source.reformat(width, height, pixel_format, **method)
    return b"".join(map(bytes, codec.encode(frame) + codec.encode(None)))
