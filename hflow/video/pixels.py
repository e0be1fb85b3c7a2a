"""Conversions between pixel formats, with the same result on every processor.

A picture that does not state its colours is taken as limited-range BT.601, as FFmpeg takes it.
One that states HDR or BT.2020 comes out as an ordinary picture.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from hflow.video import hdr
from hflow.video.pyav import IS_OLD, scaling

Plane = NDArray[np.uint8]

BT601 = 6  # matrices are numbered as in ITU-T H.273
YUV_MATRICES = (1, 4, 5, BT601, 7, 9)
AS_420 = ("yuvj420p", "yuv420p", "gray")
BLACK, WHITE, NEUTRAL = 16, 235, 128
NARROWING = ((220, 4208), (225, 4096), (225, 4096))
"""Gain and offset in 256ths: 219/255 from 16 for luma, and 224/255 about 128 for chroma."""
BAND_PIXELS = 160 << 10
"""Few enough for the processor's cache, and more than the widest row."""


def planes_of(frame: av.VideoFrame) -> list[Plane]:
    """Views of the planes of a frame that has one byte a sample."""
    return [_rows(plane)[:, : plane.width] for plane in frame.planes]


def luma_of(frame: av.VideoFrame) -> Plane:
    plane = frame.planes[0]
    return _rows(plane)[:, : plane.width]


def frame_from_planes(planes: Sequence[Plane], width: int, height: int, name: str) -> av.VideoFrame:
    frame = av.VideoFrame(width, height, name)
    for rows, plane in zip(planes, frame.planes, strict=True):
        target, used = _rows(plane), min(rows.shape[1], plane.line_size)
        target[:, :used] = rows[:, :used]
        target[:, used:] = NEUTRAL  # the scaler may read past the width, and must read the same
    return frame


def frame_from_rgb(rgb: NDArray[np.uint8]) -> av.VideoFrame:
    height, width = rgb.shape[:2]
    return frame_from_planes([rgb.reshape(height, -1)], width, height, "rgb24")


def matrix_of(frame: av.VideoFrame) -> int:
    stated = frame.colorspace in YUV_MATRICES and not frame.format.is_rgb
    return frame.colorspace if stated else BT601


def is_full_range(frame: av.VideoFrame) -> bool:
    name = frame.format.name
    if name.startswith(("yuv", "nv", "uyvy", "yuyv")) or frame.color_range == ColorRange.MPEG:
        return frame.color_range == ColorRange.JPEG or name.startswith("yuvj")
    return True


class Converter:
    """Holds the scaler's state, which is costly to set up, for one stream of pictures."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()
        band = np.empty(2 * BAND_PIXELS + 1, np.uint8)
        self._products, self._high_bytes = band[:-1].view("<u2"), band[1:].view("<u2")
        """One byte apart, so that the low byte of each of the second is a product over 256."""

    def to_rgb(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        if hdr.needs_mapping(frame):
            return self._tone_mapped(frame)
        rgb = self._convert(frame, "rgb24", frame.width, frame.height, ColorRange.JPEG)
        return _rows(rgb.planes[0])[:, : 3 * rgb.width].reshape(rgb.height, -1, 3).copy()

    def to_rgb_quickly(self, frame: av.VideoFrame, width: int, height: int) -> NDArray[np.uint8]:
        """For canonical video. It rounds as players do, which differs a little by processor."""
        rgb = self._convert(frame, "rgb24", width, height, ColorRange.JPEG, exactly=False)
        return _rows(rgb.planes[0])[:, : 3 * width].reshape(height, width, 3)

    def to_yuv420(self, frame: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
        """Limited-range 4:2:0 of the given size, in the frame's own matrix."""
        if hdr.needs_mapping(frame):
            frame = frame_from_rgb(self._tone_mapped(frame))
        has_shape = (frame.width, frame.height) == (width, height) and frame.format.name in AS_420
        if has_shape and is_full_range(frame):
            return self._narrowed(frame)
        return self._convert(frame, "yuv420p", width, height, ColorRange.MPEG)

    @cached_property
    def _widener(self) -> "Converter":
        return Converter()

    def _tone_mapped(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        size = frame.width, frame.height
        wide = self._widener._convert(frame, f"gbrp{hdr.BITS}le", *size, ColorRange.JPEG)
        green, blue, red = (_rows(plane).view("<u2")[:, : frame.width] for plane in wide.planes)
        return hdr.to_sdr((red, green, blue), frame.color_primaries, frame.color_trc)

    def _narrowed(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Full range to limited. Every JPEG comes this way, and the scaler is much slower."""
        narrow = av.VideoFrame(frame.width, frame.height, "yuv420p")
        narrow.colorspace, narrow.color_range = matrix_of(frame), ColorRange.MPEG
        sources, targets = planes_of(frame), planes_of(narrow)
        for source, target, scale in zip(sources, targets, NARROWING, strict=False):
            step = BAND_PIXELS // source.shape[1]
            for top in range(0, len(source), step):
                self._scale(source[top : top + step], target[top : top + step], *scale)
        for target in targets[len(sources) :]:
            target[:] = NEUTRAL
        return narrow

    def _scale(self, source: Plane, target: Plane, gain: int, offset: int) -> None:
        products = self._products[: source.size].reshape(source.shape)
        products[:] = source
        products *= gain
        products += offset
        target[:] = self._high_bytes[: source.size].reshape(source.shape)

    def _convert(
        self,
        frame: av.VideoFrame,
        name: str,
        width: int,
        height: int,
        color_range: ColorRange,
        *,
        exactly: bool = True,
    ) -> av.VideoFrame:
        if not frame.format.is_rgb:
            frame.colorspace = matrix_of(frame)
        method = Interpolation.AREA if width < frame.width else Interpolation.BILINEAR
        source_range = ColorRange.JPEG if is_full_range(frame) else ColorRange.MPEG
        if IS_OLD and name == "rgb24" and source_range == color_range:
            color_range = ColorRange.MPEG  # RGB has no range, but equal ones make it ignore colours
        return self._scaler.reformat(
            frame,
            width,
            height,
            name,
            dst_colorspace=Colorspace.ITU601 if frame.format.is_rgb else None,
            src_color_range=source_range,
            dst_color_range=color_range,
            **scaling(method, exactly=exactly, full_chroma=name == "rgb24"),
        )


def padded_to_even(frame: av.VideoFrame) -> av.VideoFrame:
    """4:2:0 H.264 needs even sides. The last row or column repeats, so no pixel moves."""
    extra_x, extra_y = frame.width % 2, frame.height % 2
    if not extra_x and not extra_y:
        return frame
    luma, *chroma = planes_of(frame)
    luma = np.pad(luma, ((0, extra_y), (0, extra_x)), "edge")
    padded = frame_from_planes([luma, *chroma], luma.shape[1], luma.shape[0], "yuv420p")
    padded.colorspace, padded.color_range = frame.colorspace, frame.color_range
    return padded


def exact_array(frame: av.VideoFrame) -> NDArray[Any]:
    """The frame's samples as they are: height x width, and channels if it has several."""
    layout = frame.format
    if len(frame.planes) > 1:
        return frame.to_ndarray(format="rgb48le", **scaling(Interpolation.BILINEAR, exactly=False))
    kind = "f" if "f32" in layout.name else "u"
    dtype = np.dtype(f"{kind}{(layout.components[0].bits + 7) // 8}")
    plane, channels = frame.planes[0], len(layout.components)
    stored = _rows(plane).view(dtype.newbyteorder(">" if layout.is_big_endian else "<"))
    values = stored[:, : frame.width * channels].astype(dtype)
    return values.reshape(frame.height, frame.width, channels) if channels > 1 else values


def _rows(plane: av.video.plane.VideoPlane) -> Plane:
    return np.ndarray((plane.height, plane.line_size), np.uint8, cast(bytes, plane))
