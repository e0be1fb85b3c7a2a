"""A camera's frames as arrays, with its edits applied."""

import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hflow.episode.camera import Camera
from hflow.episode.picture_edits import Crop, Editor
from hflow.episode.series import Method, Times, neighbours
from hflow.episode.stream import Span
from hflow.episode.values import Frame
from hflow.errors import DamageWarning, UsageError
from hflow.video.pixels import Converter
from hflow.video.records import Dropped


def editor_for(camera: Camera) -> Editor:
    """The camera's edits, after the removal of any padding that a canonical file added."""
    width, height, _ = camera.canonical_layout or (0, 0, 0)
    unpad = [Crop(0, 0, width, height)] if width % 2 or height % 2 else []
    return Editor([*unpad, *camera.stream.picture_edits])


def frames_within(camera: Camera, span: Span) -> Iterator[Frame]:
    kept = span.slice_of(camera.stream.all_rows["log_time"])
    return _frames(camera, np.arange(kept.start, kept.stop))


def frames_at(
    camera: Camera, wanted: Times, method: Method, tolerance_s: float | None
) -> Iterator[Frame | None]:
    if method == "linear":
        raise UsageError('frames cannot be interpolated; use "nearest" or "previous"')
    if (np.diff(wanted) < 0).any():
        raise UsageError("times_ns must be in ascending order, since frames are streamed")
    times = camera.stream.all_rows["log_time"]
    kept = camera.stream.span.slice_of(times)
    chosen, _, found = neighbours(times[kept], wanted, method, tolerance_s)
    positions = chosen + kept.start

    def matched() -> Iterator[Frame | None]:
        frames = _frames(camera, np.unique(positions[found]))
        frame = next(frames, None)
        for position, is_found in zip(positions, found, strict=True):
            while is_found and frame and frame.time_ns < times[position]:
                frame = next(frames, None)
            yield frame if is_found and frame and frame.time_ns == times[position] else None

    return matched()


def _frames(camera: Camera, positions: NDArray[np.intp]) -> Iterator[Frame]:
    wanted_times = set(camera.stream.all_rows["log_time"][positions].tolist())
    editor, converter = editor_for(camera), Converter()
    for found in camera.pictures(positions):
        at = found.envelope
        if at.log_time_ns not in wanted_times:
            continue
        if isinstance(found, Dropped):
            if found.is_damage:
                where = f"{camera.stream.file.uri}: {camera.stream.channels[0].topic}"
                warnings.warn(f"{where} skips a frame: {found.detail}", DamageWarning, stacklevel=2)
        elif isinstance(found.pixels, np.ndarray):
            yield Frame(at.log_time_ns, at.stamp_ns, found.pixels)
        else:
            yield Frame(
                at.log_time_ns, at.stamp_ns, converter.to_rgb(editor.apply(found.pixels, at))
            )
