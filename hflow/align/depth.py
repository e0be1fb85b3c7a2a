"""A depth camera's frames as alignment picked them, in whole millimetres."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hflow.align.parts import Pictures, Size
from hflow.align.video import image_files
from hflow.episode import Episode
from hflow.episode.metadata import field_name
from hflow.episode.series import Times
from hflow.errors import DecodeError
from hflow.video.pixels import frame_from_planes

Depth = NDArray[np.uint16]
"""Zero where there is no reading."""

MM_PER_METRE = 1000
LARGEST_CODE = 4095


def depth_size(episode: Episode, camera: Pictures) -> Size:
    first = next(depth_maps(episode, camera, episode.log_times(camera.topic)[:1]))
    return first.shape[1], first.shape[0]


def depth_maps(
    episode: Episode,
    camera: Pictures,
    times_ns: Times,
    checkpoint: Callable[[], None] = lambda: None,
) -> Iterator[Depth]:
    """At some of the topic's own log times. Resizing takes the nearest pixel, and blends none."""
    shape = None
    for frame in episode.frames_at(camera.topic, times_ns, tolerance_s=0):
        checkpoint()
        if frame is None:
            raise DecodeError(f"{episode.uri}: a frame of {camera.topic} does not decode")
        if frame.array.shape[2:] not in ((), (1,)):
            raise DecodeError(
                f"{episode.uri}: {camera.topic} has several channels, so it is no depth"
            )
        depth = frame.array.reshape(frame.array.shape[:2])
        if camera.size:
            rows, columns = map(_nearest, depth.shape, reversed(camera.size))
            depth = depth[np.ix_(rows, columns)]
        if (shape := shape or depth.shape) != depth.shape:
            raise DecodeError(f"{episode.uri}: {camera.topic} changes its size. Give it one")
        yield _in_millimetres(depth, camera, episode.metadata)


def depth_files(maps: Iterator[Depth]) -> Iterator[bytes]:
    """Each as a PNG of 16 bits."""
    planes = ((depth.astype(">u2").view(np.uint8), depth.shape) for depth in maps)
    frames = (frame_from_planes([rows], w, h, "gray16be") for rows, (h, w) in planes)
    return image_files(frames, "depth")


def _nearest(length: int, wanted: int) -> NDArray[np.intp]:
    return ((np.arange(wanted) + 0.5) * length / wanted).astype(np.intp)


def _in_millimetres(depth: NDArray[Any], camera: Pictures, metadata: Mapping[str, str]) -> Depth:
    """As in ROS, whole numbers are millimetres and others metres, unless a scale is known."""
    prefix = f"{field_name(camera.topic)}_"
    if camera.scale:
        values = depth * camera.scale
    elif depth.dtype.kind == "f":
        values = depth * MM_PER_METRE
    elif f"{prefix}depth_max" in metadata:
        own = {k.removeprefix(prefix): v for k, v in metadata.items() if k.startswith(prefix)}
        values = _from_codes(depth, own) * MM_PER_METRE
    elif depth.dtype == np.uint16:
        return np.ascontiguousarray(depth)
    else:
        values = depth
    with np.errstate(invalid="ignore"):
        fits = (values > 0) & (values <= np.iinfo(np.uint16).max)
    return np.where(fits, np.rint(values), 0).astype(np.uint16, order="C")


def _from_codes(codes: NDArray[Any], scale: Mapping[str, str]) -> NDArray[np.float64]:
    """Metres, from the codes of LeRobot's depth video and the scale that its importer noted."""
    nearest, furthest = float(scale.get("depth_min", 0.01)), float(scale["depth_max"])
    share: NDArray[np.float64] = codes / LARGEST_CODE
    if scale.get("use_log") == "false":
        return nearest + share * (furthest - nearest)
    shift = float(scale.get("shift", 3.5))
    low, high = math.log(nearest + shift), math.log(furthest + shift)
    return np.exp(low + share * (high - low)) - shift
