"""A frame, from the caller's buffer to pixels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hflow.errors import UsageError
from hflow.video.pixels import Converter, frame_from_planes
from hflow.video.records import Envelope, Packet, Pixels, require_size
from hflow.video.stills import StillDecoder

FORMATS = {1: ("gray", "gray"), 3: ("rgb24", "bgr24"), 4: ("rgba", "bgra")}
"""FFmpeg's names by number of channels, with red first and with blue first."""
NO_ENVELOPE = Envelope(0, 0, 0, 0, "")


class Snapshot(NamedTuple):
    """A copy as bytes, since NumPy lets go of the GIL to copy and may wait long to get it back."""

    data: bytes
    shape: tuple[int, ...] = ()
    """Empty for an image file."""
    dtype: np.dtype[Any] = np.dtype(np.uint8)
    bgr: bool = False

    @classmethod
    def of(cls, array: NDArray[Any], *, bgr: bool) -> "Snapshot":
        """`array` is what `as_array` gave."""
        if array.ndim == 1:
            return cls(array.tobytes())
        if array.shape[2] == 3 and array.strides[2] < 0:  # frame[..., ::-1] is slow to copy
            array, bgr = array[..., ::-1], not bgr
        return cls(np.ascontiguousarray(array).tobytes(), array.shape, array.dtype, bgr)

    def pixels(self, decoder: StillDecoder) -> Pixels:
        """Raises DecodeError."""
        if not self.shape:
            return decoder.decode(Packet(NO_ENVELOPE, self.data, ""))
        height, width, channels = self.shape
        require_size(width, height)
        rows = np.frombuffer(self.data, self.dtype).reshape(height, -1)
        if self.dtype != np.uint8:
            return rows
        return frame_from_planes([rows], width, height, FORMATS[channels][self.bgr])


def as_array(topic: str, frame: Any) -> NDArray[Any]:
    """Height x width x channels, or an image file's bytes in a row. Nothing is copied."""
    is_file = isinstance(frame, bytes | bytearray)
    array = np.frombuffer(frame, np.uint8) if is_file else np.asarray(frame)
    is_8_bit = array.dtype == np.uint8
    if is_8_bit and array.ndim and array.shape[1:] in ((), (1,)):  # as cv2.imencode gives it
        return array.ravel()
    if array.ndim in (2, 3) and array.size and array.dtype.kind in "uif":
        array = np.atleast_3d(array)
        if array.shape[2] in (FORMATS if is_8_bit else (1,)):
            return array
    found = f"{array.dtype}{list(array.shape)}" if array.ndim else type(frame).__name__
    raise UsageError(
        f"{topic} takes height x width x 3 or 4 of uint8, height x width of uint8 (grey) or "
        f"of another type (depth), or the bytes of a JPEG or PNG. This is {found}."
    )


def as_rgb(pixels: Pixels) -> NDArray[np.uint8]:
    """To look at. Depth is grey, and brighter where it is further away."""
    if not isinstance(pixels, np.ndarray):
        return Converter().to_rgb(pixels)
    depth = np.nan_to_num(np.atleast_3d(pixels)[..., :1].astype(np.float32), posinf=0).clip(min=0)
    grey: NDArray[np.uint8] = (depth * (255 / (depth.max() or 1))).astype(np.uint8)
    return grey.repeat(3, axis=2)
