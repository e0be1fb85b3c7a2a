"""The scene as still images and as video, made by Pillow and by FFmpeg's encoders."""

import io
import os
import re
import struct
import zlib
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import av
import numpy as np
from PIL import Image
from recordings.scene import SIZE, picture, yuv

FPS, VIDEO_FRAMES, GOP = 10, 24, 8
START_CODE = b"\0\0\0\1"


def still(pixels, file_format, mode=None, **options):
    image, file = Image.fromarray(pixels), io.BytesIO()
    if mode == "P":
        image = image.quantize(256)
    (image.convert(mode) if mode else image).save(file, file_format, **options)
    return file.getvalue()


@cache
def jpeg(number, size=SIZE, **options):
    return still(picture(number, size), "JPEG", **{"quality": 90, **options})


def png_of(width, height, rows, *, interlaced=False):
    """An RGB PNG around rows that are already filtered, since Pillow cannot interlace."""
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, interlaced)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = ((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


class Coded(NamedTuple):
    number: int
    """Of the picture that it shows."""
    data: bytes


@cache
def video(encoder, settings="", *, size=SIZE, pixels="yuv420p", matrix=601, full_range=False):
    """Packets in decoding order, by default with no B-frames and a keyframe every `GOP`."""
    codec = av.CodecContext.create(encoder, "w")
    codec.width, codec.height, codec.pix_fmt = *size, pixels
    codec.time_base, codec.framerate = Fraction(1, FPS), Fraction(FPS)
    codec.gop_size, codec.thread_count = GOP, 1
    codec.options = _options(encoder, settings)
    if encoder in ("libvpx-vp9", "libsvtav1") and (matrix, full_range) == (709, True):
        codec.colorspace, codec.color_range = 1, 2
    packets = []
    for number in range(VIDEO_FRAMES):
        if pixels == "rgb24":
            frame = av.VideoFrame.from_ndarray(picture(number, size), "rgb24")
        else:
            planes = np.stack(yuv(picture(number, size), matrix, full_range))
            frame = av.VideoFrame.from_ndarray(planes, "yuv444p").reformat(format=pixels)
        frame.pts = number
        packets += codec.encode(frame)
    return tuple(Coded(packet.pts, bytes(packet)) for packet in packets + codec.encode(None))


def _options(encoder, settings):
    shared = "qp=20:bframes=0:scenecut=0:b-adapt=0:open-gop=0"
    if encoder.startswith("libx264"):
        return {"preset": "veryfast", "x264-params": f"{shared}:{settings}"}
    if encoder == "libx265":
        quiet = "pools=none:frame-threads=1:info=0:log-level=none"
        return {"preset": "ultrafast", "x265-params": f"{shared}:{quiet}:{settings}"}
    if encoder == "libsvtav1":
        os.environ["SVT_LOG"] = "1"  # errors only
        return {"preset": "11", "crf": "20", "svtav1-params": f"lp=1:{settings or 'pred-struct=1'}"}
    options = {"crf": "15", "b": "0", "cpu-used": "8", "lag-in-frames": "0", "keyint_min": str(GOP)}
    return options | dict(pair.split("=") for pair in settings.split(":") if pair)


def nal_units(data):
    return re.split(b"\0?\0\0\1", data)[1:]


def annex_b(units):
    return b"".join(START_CODE + unit for unit in units)
