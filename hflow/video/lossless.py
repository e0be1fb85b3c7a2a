"""Lossless H.264, for video whose own packets cannot be kept. Ingest encodes it like any other."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from hflow.video.encoder import FIXED_PARAMETERS
from hflow.video.pixels import Converter, matrix_of, padded_to_even

KEYFRAME_INTERVAL = 30


def lossless_h264(frames: Iterable[av.VideoFrame]) -> Iterator[bytes]:
    """An access unit for each frame, once that is in the 4:2:0 that ingest would give it."""
    codec = av.CodecContext.create("libx264", "w")
    codec.pix_fmt, codec.time_base, codec.thread_count = "yuv420p", Fraction(1, 30), 1
    codec.gop_size = KEYFRAME_INTERVAL
    codec.options = {"preset": "ultrafast", "qp": "0", "x264-params": FIXED_PARAMETERS}
    converter, size = Converter(), None
    for number, original in enumerate(frames):
        size = size or (original.width, original.height)
        frame = padded_to_even(converter.to_yuv420(original, *size))
        if not number:
            codec.width, codec.height = frame.width, frame.height
            codec.color_range, codec.colorspace = ColorRange.MPEG, matrix_of(frame)
        frame.pts, frame.time_base, frame.pict_type = number, codec.time_base, PictureType.NONE
        yield from map(bytes, codec.encode(frame))
    if size:
        yield from map(bytes, codec.encode(None))
