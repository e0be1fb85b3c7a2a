"""ROS's compressedDepth: a 12-byte header, then PNG or run-length (RVL) data."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.video.records import require_size

HEADER = struct.Struct("<iff")
RVL_SIZE = struct.Struct("<II")


def restore(values: NDArray[Any], header: bytes, label: str) -> NDArray[Any]:
    """16UC1 is stored as it is. 32FC1 is stored as quantised inverse depth, zero for no reading."""
    if not label.startswith("32f") or not header:
        return values
    _, scale, offset = HEADER.unpack(header)
    with np.errstate(all="ignore"):
        metres = np.float32(scale) / (values.astype(np.float32) - np.float32(offset))
    return np.where(values == 0, np.float32("nan"), metres)


def decode_rvl(data: bytes) -> NDArray[np.uint16]:
    """Runs of zeros alternate with runs of differences, all as numbers of three bits a nibble."""
    if len(data) < RVL_SIZE.size:
        raise DecodeError("the RVL depth image has no size")
    width, height = RVL_SIZE.unpack_from(data)
    require_size(width, height)
    numbers = _nibble_numbers(data[RVL_SIZE.size :])
    is_reading, is_difference = np.zeros(width * height, bool), np.zeros(len(numbers), bool)
    at = pixel = 0
    while pixel < len(is_reading) and at + 2 <= len(numbers):
        zeros, readings = numbers[at : at + 2].tolist()
        is_reading[pixel + zeros : pixel + zeros + readings] = True
        is_difference[at + 2 : at + 2 + readings] = True
        pixel, at = pixel + zeros + readings, at + 2 + readings
    if pixel != len(is_reading) or at > len(numbers):
        raise DecodeError("the RVL depth image does not fill its size")
    zigzag = numbers[is_difference]
    depth = np.zeros(width * height, np.uint16)
    depth[is_reading] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1)).astype(np.uint16)
    return depth.reshape(height, width)


def _nibble_numbers(data: bytes) -> NDArray[np.int64]:
    words = np.frombuffer(data, "<u4", len(data) // 4)
    nibbles = (words[:, None] >> np.arange(28, -1, -4) & 15).ravel()
    ends = np.flatnonzero(nibbles < 8)
    if not len(ends):
        return np.zeros(0, np.int64)
    starts = np.concatenate([[0], ends[:-1] + 1])
    places = np.arange(ends[-1] + 1) - np.repeat(starts, ends - starts + 1)
    digits = (nibbles[: len(places)] & 7) << 3 * np.minimum(places, 11)
    return np.add.reduceat(digits, starts).astype(np.int64)
