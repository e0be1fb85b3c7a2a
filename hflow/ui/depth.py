"""Depth in colour, a frame at a time. A camera keeps one scale, so a colour means one distance."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hflow.catalog.records import Row
from hflow.episode.stream import WHOLE, Span
from hflow.episode.window import open_window
from hflow.errors import NotFoundError, choices
from hflow.store import Location
from hflow.ui.playback import Playback
from hflow.video.thumbnails import to_jpeg

COLOURS = ((253, 231, 37), (94, 201, 98), (33, 145, 140), (59, 82, 139), (68, 1, 84))
"""From near to far, after viridis. Black is left for the pixels that have no reading."""
SAMPLED_FRAMES, TRIMMED_PERCENT, WIDEST_PX = 5, 2, 960


def legend(file: Location, topic: str) -> Row | None:
    """None for a lossless camera that has colours of its own."""
    scale = _scale(file, topic)
    return {"near": scale[0], "far": scale[1], "colours": COLOURS} if scale else None


def picture_at(file: Location, topic: str, seconds: float) -> bytes | None:
    """The frame that is on show at that time, or None if it does not decode."""
    times_ns = _frame_times(file, topic)
    shown = times_ns.searchsorted(Playback.of(file).timeline.log_time(seconds), "right") - 1
    return _picture(file, topic, int(times_ns[max(int(shown), 0)]))


@lru_cache(256)
def _picture(file: Location, topic: str, time_ns: int) -> bytes | None:
    if (pixels := _pixels(file, topic, time_ns)) is None:
        return None
    if not _is_rgb(pixels):
        pixels = _coloured(_one_channel(pixels), *(_scale(file, topic) or (0, 1)))
    return to_jpeg(pixels, WIDEST_PX)


def _coloured(depth: NDArray[np.float32], near: float, far: float) -> NDArray[np.uint8]:
    levels, stops = np.linspace(0, 1, 256), np.linspace(0, 1, len(COLOURS))
    palette = np.column_stack([np.interp(levels, stops, each) for each in np.transpose(COLOURS)])
    is_read = _is_read(depth)
    depth = np.where(is_read, depth, near).clip(near, far)
    if near > 0:  # on a linear scale, a far wall would leave one colour for all of the table
        depth, near, far = np.log(depth), math.log(near), math.log(far)
    share = ((depth - near) / ((far - near) or 1)).clip(0, 1)
    rgb: NDArray[np.uint8] = palette.round().astype(np.uint8)[(255 * share).astype(np.uint8)]
    rgb[~is_read] = 0
    return rgb


@lru_cache(256)
def _scale(file: Location, topic: str) -> tuple[float, float] | None:
    times_ns, readings = _frame_times(file, topic), [np.empty(0, np.float32)]
    for at in np.unique(np.linspace(0, len(times_ns) - 1, SAMPLED_FRAMES).astype(int)):
        pixels = _pixels(file, topic, int(times_ns[at]))
        if pixels is not None and not _is_rgb(pixels):
            depth = _one_channel(pixels)
            readings.append(depth[_is_read(depth)])
    if not len(values := np.concatenate(readings)):
        return None
    near, far = np.percentile(values, [TRIMMED_PERCENT, 100 - TRIMMED_PERCENT]).tolist()
    return near, far


def _frame_times(file: Location, topic: str) -> NDArray[np.int64]:
    playback = Playback.of(file)
    if topic not in playback.stills:
        raise NotFoundError(f"it has no depth camera {topic!r}. {choices(topic, playback.stills)}")
    return playback.frame_times[topic]


def _pixels(file: Location, topic: str, time_ns: int) -> NDArray[Any] | None:
    with open_window(file, Span(time_ns, time_ns + 1), WHOLE, [topic]) as window:
        return next((frame.array for frame in window.frames(topic)), None)


def _is_rgb(pixels: NDArray[Any]) -> bool:
    return pixels.dtype == np.uint8 and pixels.shape[2:] == (3,)


def _one_channel(pixels: NDArray[Any]) -> NDArray[np.float32]:
    return np.atleast_3d(pixels)[:, :, 0].astype(np.float32)


def _is_read(depth: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Sensors give zero, NaN or infinity where they saw nothing."""
    return np.asarray(np.isfinite(depth) & (depth != 0))
