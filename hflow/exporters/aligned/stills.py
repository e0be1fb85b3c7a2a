"""A camera's frames as image files, for training."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from hflow.video.pixels import EXACT

CODECS = {
    "jpeg": ("mjpeg", "yuvj420p", {"qmin": "2", "qmax": "2", "huffman": "default"}),
    "png": ("png", "rgb24", {"compression_level": "1", "pred": "up"}),
}


def image_files(frames: Iterable[av.VideoFrame], kind: str) -> Iterator[bytes]:
    """The frames are of one size, and RGB or else limited-range BT.601."""
    name, pixel_format, options = CODECS[kind]
    codec, scaler = av.CodecContext.create(name, "w"), VideoReformatter()
    assert isinstance(codec, av.VideoCodecContext)
    codec.pix_fmt, codec.time_base, codec.thread_count = pixel_format, Fraction(1), 1
    codec.options = {"flags": "+bitexact", **options}
    for number, frame in enumerate(frames):
        if not number:
            codec.width, codec.height = frame.width, frame.height
        if kind == "jpeg":
            frame = scaler.reformat(
                frame,
                format=pixel_format,
                dst_colorspace=Colorspace.ITU601,
                src_color_range=ColorRange.JPEG if frame.format.is_rgb else ColorRange.MPEG,
                dst_color_range=ColorRange.JPEG,
                interpolation=Interpolation.AREA | EXACT,
                threads=1,
            )
        frame.pts, frame.time_base = number, codec.time_base
        yield from map(bytes, codec.encode(frame))
    yield from map(bytes, codec.encode(None))
