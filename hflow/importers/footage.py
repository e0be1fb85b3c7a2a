"""Carry a video file's pictures into a recording without loss.

Packets are copied where MCAP has a name for their codec, so that ingest's encode is the only one.
Other video is decoded, and coded again as lossless H.264, or kept as depth images.
"""

import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from numpy.typing import NDArray

from hflow.container import Channel, Damage
from hflow.episode.camera import VIDEO_SCHEMA
from hflow.episode.stream import FROM, ROTATION, UNTIL
from hflow.errors import DecodeError
from hflow.importers import tracks
from hflow.importers.recording import Message, Recording, Times
from hflow.importers.source import Source
from hflow.messages.foxglove import compressed_video
from hflow.units import MILLISECOND, SECOND, plural
from hflow.video.h264 import H264
from hflow.video.lossless import lossless_h264

CODECS = {"h264": "h264", "hevc": "h265", "vp9": "vp9", "av1": "av1"}
DEPTH = re.compile(r"gray1[0246][lb]e")
TO_ANNEX_B = {"h264": "h264_mp4toannexb", "h265": "hevc_mp4toannexb"}

Timed = tuple[int, av.VideoFrame]


def add_camera(
    out: Recording,
    topic: str,
    source: Source,
    name: str,
    *,
    start_ns: int = 0,
    times: Times | None = None,
    span_s: tuple[float, float] | None = None,
) -> int:
    """Write a video as a topic, and count its frames. A missing or broken one costs the camera.

    Frames keep their own spacing from `start_ns`, or else take the `times` of a table's rows.
    `span_s` is the episode's share of a file that holds several.
    """
    try:
        footage = Footage(source, name, span_s=span_s)
        if times is not None and len(times) != footage.count:
            out.warn(f"{name} has {plural(footage.count, 'frame')} for {plural(len(times), 'row')}")
            if _skips_frames(times, footage.shown - footage.shown[0]):
                times = None  # so the rows that are left pair with frames by time
        return footage.write(out, topic, start_ns, times)
    except DecodeError as error:
        out.lose_camera(topic, error)
        return 0


def _skips_frames(rows_ns: Times, frames_ns: Times) -> bool:
    """Whether rows have been taken out of a table: from its start, from within, or all along."""
    if len(steps := np.diff(rows_ns)) and steps.max() > 1.5 * steps.min():
        return True
    rows_ns = rows_ns[rows_ns <= frames_ns[-1]]
    nearest = np.searchsorted(frames_ns, rows_ns - MILLISECOND)
    are_at_frames = (frames_ns[nearest] - rows_ns <= MILLISECOND).all()
    return bool(are_at_frames and (nearest != np.arange(len(nearest))).any())


@dataclass
class Footage:
    """One video track, or a span of it."""

    source: Source
    name: str
    track: int = 0
    span_s: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        with self._packets() as (stream, packets):
            self._codec = CODECS.get(stream.codec_context.codec.canonical_name)
            self._is_depth = bool(DEPTH.fullmatch(stream.codec_context.pix_fmt or ""))
            self._index = index = tracks.index_of(packets)
            self._shortfall = None if self.span_s else tracks.shortfall(stream, index)
            # AVI does not say when each picture is shown.
            self._is_timed = not (
                stream.container.format.name == "avi" and stream.codec_context.has_b_frames
            )
        start_ns, end_ns = (s * SECOND for s in self.span_s or (-math.inf, math.inf))
        times = index["time_ns"]
        self._wanted = (times >= start_ns) & (times < end_ns) & ~index["hidden"]
        self.shown = np.sort(times[self._wanted])
        """The file's own time of each frame."""
        self.count = len(self.shown)
        if not self.count:
            raise DecodeError(f"{self.name} has no frames" + (" there" if self.span_s else ""))
        self.earliest_ns = int(times.min())
        """Of the frames that decoding needs, whether or not they are shown."""

    def write(self, out: Recording, topic: str, start_ns: int, times: Times | None = None) -> int:
        if times is None:
            times = self.shown - self.shown[0] + start_ns
        times = times[: self.count]
        if self._shortfall:
            out.damage.append(Damage("truncated", f"{self.name} {self._shortfall}", topic))
        if not len(times):
            return 0
        shown = self.shown[: len(times)]
        needed = np.flatnonzero(self._wanted & (self._index["time_ns"] <= shown[-1]))
        first = np.flatnonzero(self._index["keyframe"] & (self._index["time_ns"] <= shown[0]))
        run = slice(int(first[-1]) if len(first) else 0, int(needed[-1]) + 1)
        stamps = _moved(self._index["time_ns"][run], shown, times)
        turn = self._rotation()
        metadata = {ROTATION: str(turn)} if turn else {}
        messages: Iterator[Message]
        if self._codec and self._is_timed and stamps.min() >= 0 and self._starts_afresh(run):
            # Log times ascend, while each stamp says when its picture is shown.
            if len(stamps) > len(times):
                metadata |= {FROM: str(times[0]), UNTIL: str(times[-1] + 1)}
            messages = (
                (time, compressed_video(stamp, "", data, self._codec))
                for time, stamp, data in zip(
                    sorted(stamps.tolist()), stamps, self._copied(run), strict=False
                )
            )
        elif self._is_depth:
            depths = (_depth(frame) for _, frame in self._frames(times, out, topic))
            out.frames(
                topic, times, (np.rot90(depth, turn // 90) for depth in depths), inflated=True
            )
            return len(times)
        else:
            messages = _recoded(self._frames(times, out, topic))
        out.messages(Channel(topic, "protobuf", VIDEO_SCHEMA, metadata), messages, compressed=False)
        return len(times)

    def _packets(self) -> AbstractContextManager[tuple[av.VideoStream, tracks.Packets]]:
        return tracks.open_track(self.source, self.name, self.track, self.span_s)

    def _rotation(self) -> int:
        """Degrees anticlockwise, by which a player turns the pictures."""
        with self._packets() as (stream, packets):
            frame = next(tracks.decoded(stream, packets), None)
        return round(frame.rotation / 90) % 4 * 90 if frame else 0

    def _starts_afresh(self, run: slice) -> bool:
        """In H.264 with open groups, a file's keyframe may be no IDR picture and lack headers."""
        if self._codec != "h264":
            return True
        with closing(self._copied(run)) as units, suppress(DecodeError):
            return H264().read(next(units)).keyframe
        return False

    def _copied(self, run: slice) -> Generator[bytes, None, None]:
        with self._packets() as (stream, packets):
            to_annex_b = BitStreamFilterContext(TO_ANNEX_B.get(self._codec or "", "null"), stream)
            for packet in itertools.islice(packets, run.start, run.stop):
                try:
                    yield b"".join(map(bytes, to_annex_b.filter(packet)))
                except av.FFmpegError:
                    yield b""  # ingest counts it as a corrupt frame

    def _frames(self, times: Times, out: Recording, topic: str) -> Iterator[Timed]:
        """The first frames that are shown, each with its own of `times`."""
        waiting: dict[int | None, list[int]] = defaultdict(list)
        for shown, time in zip(self.shown.tolist(), times.tolist(), strict=False):
            waiting[shown].append(time)
        in_order = iter(np.sort(self._index["time_ns"]).tolist())
        with self._packets() as (stream, packets):
            for frame in tracks.decoded(stream, packets):
                stated = tracks.to_ns(frame.pts, stream.time_base)
                own = stated if self._is_timed else next(in_order, None)
                if waiting[own]:
                    yield waiting[own].pop(0), frame
        if lost := sum(map(len, waiting.values())):
            detail = f"{lost:,} of the {len(times):,} frames of {self.name} do not decode"
            out.damage.append(Damage("corrupt_frame", detail, topic))


def _recoded(timed: Iterator[Timed]) -> Iterator[Message]:
    times: deque[int] = deque()

    def frames() -> Iterator[av.VideoFrame]:
        for time, frame in timed:
            times.append(time)
            yield frame

    for data in lossless_h264(frames()):
        yield times[0], compressed_video(times.popleft(), "", data)


def _depth(frame: av.VideoFrame) -> NDArray[np.uint16]:
    order = "<" if frame.format.name.endswith("le") else ">"
    samples: NDArray[np.uint16] = np.frombuffer(bytes(frame.planes[0]), f"{order}u2")
    return samples.reshape(frame.height, -1)[:, : frame.width]


def _moved(own: Times, shown: Times, times: Times) -> Times:
    """The times for a file's own. A frame that is not shown keeps its distance from one that is."""
    nearest = np.minimum(np.searchsorted(shown, own), len(shown) - 1)
    moved: Times = times[nearest] + (own - shown[nearest])
    return moved
