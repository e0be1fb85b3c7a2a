"""A canonical camera with parts of its pictures hidden.

A group of pictures in which nothing is hidden is copied. Any other is decoded and encoded anew, so
that nothing of what was covered is left in the stream. Neither keeps the camera's user data.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import av
import numpy as np
from numpy.typing import NDArray

from hflow.episode.camera import Camera
from hflow.steps.boxes import EDGES, Boxes
from hflow.video import h264
from hflow.video.encoder import AccessUnit, Encoder
from hflow.video.pixels import BLACK, NEUTRAL, Converter, frame_from_planes, planes_of
from hflow.video.records import Packet, Picture
from hflow.video.settings import SECOND_GENERATION, Encoding

GREY = 126
Group = list[Packet]
"""A keyframe, and the frames that follow from it."""


class RedactedVideo:
    def __init__(
        self,
        camera: Camera,
        boxes: Boxes,
        blanks: Sequence[tuple[int, int]],
        encoding: Encoding,
        checkpoint: Callable[[], None],
    ) -> None:
        """`encoding` is that of the file, whose headers a new group then shares with the rest."""
        self._camera, self._encoding, self._checkpoint = camera, encoding, checkpoint
        self._converter, self._boxes = Converter(), boxes
        times_ns = np.ascontiguousarray(camera.stream.all_rows["log_time"])
        self._firsts, self._ends = frames_during(times_ns, boxes["start_ns"], boxes["end_ns"])
        self.is_covered = _within(len(times_ns), self._firsts, self._ends)
        self.is_blank = touched_by(times_ns, blanks)
        self.encoded = 0
        """How many frames have lost a generation."""

    @property
    def hides_anything(self) -> bool:
        return bool(self.is_covered.any() or self.is_blank.any())

    @cached_property
    def changes(self) -> bool:
        units = (packet.data for _, group in self._groups() for packet in group)
        return self.hides_anything or any(h264.without_user_data(u) != u for u in units)

    @cached_property
    def has_mixed_headers(self) -> bool:
        """As where the camera's own H.264 was kept at ingest."""
        if not self.hides_anything:
            return False
        _, group = next(self._groups())
        (trial,) = self._encoded(group[:1], 0, self._encoding)
        return h264.headers_of(trial.data) != h264.headers_of(group[0].data)

    def units(self) -> Iterator[AccessUnit]:
        encoding = SECOND_GENERATION if self.has_mixed_headers else self._encoding
        for first, group in self._groups():
            self._checkpoint()
            own = slice(first, first + len(group))
            if self.is_covered[own].any() or self.is_blank[own].any():
                self.encoded += len(group)
                yield from self._encoded(group, first, encoding)
            else:
                for packet in group:
                    data = h264.without_user_data(packet.data)
                    yield AccessUnit(packet.envelope, data, packet is group[0])

    def _groups(self) -> Iterator[tuple[int, Group]]:
        """Each with the position of its keyframe."""
        first, group = 0, list[Packet]()
        for packet in self._camera.packets(self._camera.stream.all_rows):
            if not isinstance(packet, Packet):
                raise self._camera.corrupt_frame_error()
            if group and h264.is_keyframe(packet.data):
                yield first, group
                first, group = first + len(group), []
            group.append(packet)
        if group:
            yield first, group

    def _encoded(self, group: Group, first: int, encoding: Encoding) -> list[AccessUnit]:
        near = np.flatnonzero((self._firsts < first + len(group)) & (self._ends > first))
        encoder, units = None, []
        for position, found in enumerate(self._camera.decode(group), first):
            if not (isinstance(found, Picture) and isinstance(found.pixels, av.VideoFrame)):
                raise self._camera.corrupt_frame_error()
            own = near[(self._firsts[near] <= position) & (position < self._ends[near])]
            frame = self._hidden(found.pixels, self._boxes[own], bool(self.is_blank[position]))
            encoder = encoder or Encoder(frame, encoding, self._camera.period_ns)
            units += encoder.encode(found.envelope, frame)
        units += encoder.flush() if encoder else []
        if len(units) != len(group):
            raise self._camera.corrupt_frame_error()
        return units

    def _hidden(self, decoded: av.VideoFrame, boxes: Boxes, is_blank: bool) -> av.VideoFrame:
        """A copy, since the decoder predicts later frames from its own."""
        source = self._converter.to_yuv420(decoded, decoded.width, decoded.height)
        frame = frame_from_planes(planes_of(source), source.width, source.height, "yuv420p")
        frame.colorspace, frame.color_range = source.colorspace, source.color_range
        luma, *chroma = planes_of(frame)
        whole = 0, 0, frame.width, frame.height
        for left, top, right, bottom in [whole] if is_blank else boxes[list(EDGES)].tolist():
            rows, columns = outwards(top, bottom), outwards(left, right)
            luma[2 * rows.start : 2 * rows.stop, 2 * columns.start : 2 * columns.stop] = (
                BLACK if is_blank else GREY
            )
            for plane in chroma:
                plane[rows, columns] = NEUTRAL
        return frame


def outwards(low_px: float, high_px: float) -> slice:
    """The pairs of pixels that a stretch touches. Each pair shares its colour."""
    low, high = (min(max(each, 0), 1 << 20) / 2 for each in (low_px, high_px))
    return slice(math.floor(low), math.ceil(high))


def frames_during(
    times_ns: NDArray[np.int64], starts_ns: NDArray[np.int64], ends_ns: NDArray[np.int64]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each span, the range of the frames that are on show at some time in it.

    A frame is on show until the next, so one that was logged just before a span is among them.
    """
    if not len(times_ns):
        return np.zeros(len(starts_ns), np.intp), np.zeros(len(starts_ns), np.intp)
    on_show = np.maximum(np.searchsorted(times_ns, starts_ns, "right") - 1, 0)
    return np.searchsorted(times_ns, times_ns[on_show]), np.searchsorted(times_ns, ends_ns)


def touched_by(times_ns: NDArray[np.int64], spans: Sequence[tuple[int, int]]) -> NDArray[np.bool_]:
    """Which frames, or which pieces of sound, reach into any of some spans."""
    starts_ns, ends_ns = np.array(spans, np.int64).reshape(-1, 2).T
    return _within(len(times_ns), *frames_during(times_ns, starts_ns, ends_ns))


def _within(count: int, firsts: NDArray[np.intp], ends: NDArray[np.intp]) -> NDArray[np.bool_]:
    opened = np.bincount(firsts, minlength=count + 1)
    closed = np.bincount(np.maximum(ends, firsts), minlength=count + 1)
    return np.cumsum(opened - closed)[:count] > 0
