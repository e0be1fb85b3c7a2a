"""Uncompressed images, in the encodings of sensor_msgs/Image and foxglove.RawImage."""

import re
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.video.pixels import Converter, frame_from_planes, frame_from_rgb
from hflow.video.records import Pixels, RawLayout, require_size

PACKED = {  # encoding: FFmpeg's name for it, bytes per pixel
    "rgb8": ("rgb24", 3),
    "bgr8": ("bgr24", 3),
    "8uc3": ("bgr24", 3),
    "rgba8": ("rgba", 4),
    "bgra8": ("bgra", 4),
    "8uc4": ("bgra", 4),
    "mono8": ("gray", 1),
    "8uc1": ("gray", 1),
    "yuv422": ("uyvy422", 2),
    "uyvy": ("uyvy422", 2),
    "yuv422_yuy2": ("yuyv422", 2),
    "yuyv": ("yuyv422", 2),
    "yuy2": ("yuyv422", 2),
}
PLANAR = {"nv12": "nv12", "nv21": "nv21", "nv24": "nv24", "i420": "yuv420p", "yuv420": "yuv420p"}
BAYER = re.compile(r"bayer_(?:rggb|bggr|gbrg|grbg)8")
DEEP = {"mono16": "16uc1", "rgb16": "16uc3", "bgr16": "16uc3", "rgba16": "16uc4", "bgra16": "16uc4"}
NUMERIC = re.compile(r"(8|16|32|64)([usf])c([1-9]?)")


def is_picture(encoding: str) -> bool:
    """Whether the encoding is an 8-bit picture, which may become video."""
    return encoding in PACKED or encoding in PLANAR or bool(BAYER.fullmatch(encoding))


def is_exact(encoding: str) -> bool:
    return not is_picture(encoding) and _numeric(encoding) is not None


def decode(data: bytes, encoding: str, layout: RawLayout) -> Pixels:
    require_size(layout.width, layout.height)
    if encoding in PACKED:
        name, pixel_bytes = PACKED[encoding]
        rows = _rows(data, layout, pixel_bytes)
        if pixel_bytes == 2 and layout.width % 2:  # the last pixel borrows its neighbour's V
            rows = np.hstack([rows, rows[:, -4:-2]])
        return frame_from_planes([rows], layout.width, layout.height, name)
    if encoding in PLANAR:
        return _planar(data, PLANAR[encoding], layout)
    if BAYER.fullmatch(encoding):
        return demosaic(_rows(data, layout, 1), encoding)
    return _exact(data, encoding, layout)


def demosaic(mosaic: NDArray[np.uint8], encoding: str) -> av.VideoFrame:
    height, width = mosaic.shape
    # The converter wants whole 2x2 cells. A mirrored border keeps the pattern's phase.
    cells = np.pad(mosaic, ((2, 2 + height % 2), (2, 2 + width % 2)), "reflect")
    frame = frame_from_planes([cells], cells.shape[1], cells.shape[0], encoding)
    rgb = Converter().to_rgb(frame)[2 : 2 + height, 2 : 2 + width]
    return frame_from_rgb(rgb)


def _rows(data: bytes, layout: RawLayout, pixel_bytes: int) -> NDArray[np.uint8]:
    """The image as rows of bytes, without their padding."""
    used = layout.width * pixel_bytes
    # Drivers leave `step` at zero or give it in pixels; the data's length then tells.
    step = layout.step if layout.step >= used and len(data) != used * layout.height else used
    fits = layout.step >= used or len(data) == used * layout.height
    if not fits or len(data) < step * (layout.height - 1) + used:
        raise DecodeError(f"{len(data):,} bytes do not fit {layout.height} rows of {step:,}")
    return np.ndarray((layout.height, used), np.uint8, data, strides=(step, 1))


def _planar(data: bytes, name: str, layout: RawLayout) -> av.VideoFrame:
    """Drivers disagree on what `step` means here, so the strides come from the data's length."""
    width, height = layout.width, layout.height
    chroma_rows = height if name == "nv24" else (height + 1) // 2
    stride = len(data) // (3 * height if name == "nv24" else height + chroma_rows)
    chroma_stride = 2 * stride if name == "nv24" else stride + stride % 2
    if stride < width or len(data) != stride * height + chroma_stride * chroma_rows:
        raise DecodeError(f"{len(data):,} bytes do not fit a {width}x{height} {name} picture")
    luma, chroma = np.split(np.frombuffer(data, np.uint8), [stride * height])
    planes = chroma.reshape(2 if name == "yuv420p" else 1, chroma_rows, -1)
    return frame_from_planes([luma.reshape(height, -1), *planes], width, height, name)


def _numeric(encoding: str) -> tuple[np.dtype[Any], int] | None:
    spelled = "16uc1" if re.fullmatch(r"bayer_\w+16", encoding) else DEEP.get(encoding, encoding)
    if not (match := NUMERIC.fullmatch(spelled)) or spelled.startswith("8f"):
        return None
    bits, kind, channels = match.groups()
    return np.dtype(f"{kind.replace('s', 'i')}{int(bits) // 8}"), int(channels or 1)


def _exact(data: bytes, encoding: str, layout: RawLayout) -> NDArray[Any]:
    if not (numeric := _numeric(encoding)):
        raise DecodeError(f"the image encoding {encoding!r} is unknown")
    dtype, channels = numeric
    rows = np.ascontiguousarray(_rows(data, layout, dtype.itemsize * channels))
    values = rows.view(dtype.newbyteorder(">" if layout.big_endian else "<")).astype(dtype)
    if channels == 1:
        return values
    values = values.reshape(layout.height, layout.width, channels)
    return values[..., [2, 1, 0, 3][:channels]] if encoding.startswith("bgr") else values
