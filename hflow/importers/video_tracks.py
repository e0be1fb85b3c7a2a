"""Carry a video file's pictures into a recording without loss.

Packets are copied where MCAP has a name for their codec, so that ingest's encode is the only one.
Other video is decoded, and coded again as lossless H.264, or kept as depth images.
"""

import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer
from numpy.typing import NDArray

from hflow import limits
from hflow.container import Channel
from hflow.episode.camera import VIDEO_SCHEMA
from hflow.episode.series import Times
from hflow.episode.stream import COLOURS, FROM, MIRRORED, ROTATION, UNTIL
from hflow.errors import DecodeError
from hflow.importers.interface import Source
from hflow.importers.pairing import UNPAIRED, times_of_frames
from hflow.importers.writer import EpisodeWriter, TimedPayload
from hflow.messages.foxglove import compressed_video
from hflow.units import SECOND, plural
from hflow.video import hdr
from hflow.video.encoder import lossless_h264
from hflow.video.h264 import H264
from hflow.video.records import require_size
from hflow.video.tracks import Orientation, open_container, orientation_of

CODECS = {"h264": "h264", "hevc": "h265", "vp9": "vp9", "av1": "av1"}
DEPTH = re.compile(r"gray1[0246][lb]e")
TO_ANNEX_B = {"h264": "h264_mp4toannexb", "h265": "hevc_mp4toannexb"}
PACKET = np.dtype([("time_ns", "i8"), ("length_ns", "i8"), ("keyframe", "?"), ("hidden", "?")])
LEAST_SHORTFALL_S = 0.5

Packets: TypeAlias = "Iterator[av.Packet[av.VideoStream]]"
Timed = tuple[int, av.VideoFrame]


def add_video(
    out: EpisodeWriter,
    topic: str,
    source: Source,
    name: str,
    *,
    start_ns: int = 0,
    times_ns: Times | None = None,
    span_s: tuple[float, float] | None = None,
) -> int:
    """Write the video file `name` of `source` to `out` as a `topic`, and return its frame count.

    If the file is missing or bad, the episode goes on without that camera. Frames keep their own
    spacing from `start_ns`, or else take the `times_ns` of a table's rows. If it cannot be told
    which frame belongs to which row, the episode is quarantined. `span_s` is the episode's part of
    a file that holds several.
    """
    try:
        track = VideoTrack(source, name, span_s=span_s)
        if times_ns is None:
            return track.write(out, topic, start_ns)
        return track.write_paired(out, topic, times_ns)
    except DecodeError as error:
        out.lose_camera(topic, error)
        return 0


class NoFramesError(DecodeError):
    """A video has no frames where an episode's are said to be."""


@dataclass
class VideoTrack:
    """One video track, or a span of it."""

    source: Source
    name: str
    track: int = 0
    span_s: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        with self._packets() as (stream, packets):
            self._codec = CODECS.get(stream.codec_context.codec.canonical_name)
            self._is_depth = bool(DEPTH.fullmatch(stream.codec_context.pix_fmt or ""))
            self.stated_s = to_ns(stream.duration, stream.time_base) / SECOND
            self.stated_frames = stream.frames
            """Both are of the whole file, and zero if it does not state them."""
            self._index = index = index_of(packets)
            self._shortfall = None if self.span_s else shortfall(stream, index)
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
        if not self.count and self.span_s:
            raise NoFramesError(f"{self.name} has no frames in the episode's window")
        if not self.count:
            raise DecodeError(f"{self.name} has no frames")
        self.earliest_ns = int(times.min())
        """Of the frames that decoding needs, whether or not they are shown."""

    def write_paired(
        self,
        out: EpisodeWriter,
        topic: str,
        rows_ns: Times,
        numbers: NDArray[np.int64] | None = None,
    ) -> int:
        """With the times of a table's rows, which may claim their frames by `numbers`."""
        times = times_of_frames(self.shown, rows_ns, numbers)
        counts = f"{self.name} has {plural(self.count, 'frame')} for {plural(len(rows_ns), 'row')}"
        if times is None:
            out.quarantine(UNPAIRED, f"{counts}, and nothing shows which belong together", topic)
        elif self.count != len(rows_ns):
            out.warn(f"{counts}, which are paired by their times")
        return self.write(out, topic, 0, rows_ns if times is None else times)

    def write(
        self, out: EpisodeWriter, topic: str, start_ns: int, times: Times | None = None
    ) -> int:
        if times is None:
            times = self.shown - self.shown[0] + start_ns
        times = times[: self.count]
        if self._shortfall:
            out.quarantine("truncated", f"{self.name} {self._shortfall}", topic)
        if not len(times):
            return 0
        shown = self.shown[: len(times)]
        needed = np.flatnonzero(self._wanted & (self._index["time_ns"] <= shown[-1]))
        first = np.flatnonzero(self._index["keyframe"] & (self._index["time_ns"] <= shown[0]))
        run = slice(int(first[-1]) if len(first) else 0, int(needed[-1]) + 1)
        stamps = _moved(self._index["time_ns"][run], shown, times)
        (is_mirrored, turn), colours = self._presentation()
        metadata = {ROTATION: str(turn)} if turn else {}
        metadata |= {MIRRORED: "true"} if is_mirrored else {}
        messages: Iterator[TimedPayload]
        if self._codec and self._is_timed and stamps.min() >= 0 and self._starts_afresh(run):
            metadata |= {COLOURS: colours} if colours else {}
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
            depths = (depth[:, ::-1] if is_mirrored else depth for depth in depths)
            out.frames(
                topic, times, (np.rot90(depth, turn // 90) for depth in depths), inflated=True
            )
            return len(times)
        else:
            messages = _recoded(self._frames(times, out, topic))
        out.messages(Channel(topic, "protobuf", VIDEO_SCHEMA, metadata), messages, compressed=False)
        return len(times)

    def _packets(self) -> AbstractContextManager[tuple[av.VideoStream, Packets]]:
        return open_track(self.source, self.name, self.track, self.span_s)

    def _presentation(self) -> tuple[Orientation, str]:
        """How a player turns the pictures, and their colours if those must be tone-mapped."""
        with self._packets() as (stream, packets):
            stated = stream.codec_context
            colours = f"{stated.color_primaries:d},{stated.color_trc:d},{stated.colorspace:d}"
            is_hdr = hdr.needs_mapping(stated)
            frame = next(decoded(stream, packets), None)
        return orientation_of(frame) if frame else Orientation(), colours if is_hdr else ""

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

    def _frames(self, times: Times, out: EpisodeWriter, topic: str) -> Iterator[Timed]:
        """The first frames that are shown, each with its own of `times`."""
        waiting: dict[int | None, list[int]] = defaultdict(list)
        for shown, time in zip(self.shown.tolist(), times.tolist(), strict=False):
            waiting[shown].append(time)
        in_order = iter(np.sort(self._index["time_ns"]).tolist())
        with self._packets() as (stream, packets):
            for frame in decoded(stream, packets):
                stated = to_ns(frame.pts, stream.time_base)
                own = stated if self._is_timed else next(in_order, None)
                if waiting[own]:
                    yield waiting[own].pop(0), frame
        if lost := sum(map(len, waiting.values())):
            detail = f"{lost:,} of the {len(times):,} frames of {self.name} do not decode"
            out.quarantine("corrupt_frame", detail, topic)


def _recoded(timed: Iterator[Timed]) -> Iterator[TimedPayload]:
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


@contextmanager
def open_video(source: Source, name: str) -> Iterator[InputContainer]:
    try:
        with source.open(name) as file, open_container(file) as container:
            yield container
    except av.FFmpegError as error:
        raise DecodeError(f"{name} cannot be read as video: {error.strerror}") from error


@contextmanager
def open_track(
    source: Source, name: str, track: int, span_s: tuple[float, float] | None
) -> Iterator[tuple[av.VideoStream, Packets]]:
    """Its packets in decoding order, from a keyframe before the span until after it."""
    with open_video(source, name) as container:
        if len(container.streams.video) <= track:
            raise DecodeError(f"{name} holds no video")
        stream = container.streams.video[track]
        if stream.codec_context is None or stream.time_base is None:
            raise DecodeError(f"{name} holds video of an unknown codec")
        if stream.codec_context.width:
            require_size(stream.codec_context.width, stream.codec_context.height)
        start_s, end_s = span_s or (0, math.inf)
        if start_s > 0:
            container.seek(int(start_s / stream.time_base), stream=stream)
        yield stream, _until(container.demux(stream), end_s / stream.time_base)


def index_of(packets: Packets) -> NDArray[np.void]:
    """A `PACKET` for each."""
    return np.fromiter(map(_indexed, packets), PACKET)


def shortfall(stream: av.VideoStream, index: NDArray[np.void]) -> str | None:
    """How a track falls short of the count of frames or the length that its file states."""
    stated_s = 0.0
    if stream.container.format.name == "avi":  # its count includes the frames that were dropped
        stated_s = to_ns(stream.frames, stream.time_base) / SECOND
    elif len(index) < stream.frames:
        return f"ends after {len(index):,} of its {stream.frames:,} frames"
    elif tag := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):
        stated_s = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    found_s = (index["time_ns"] + index["length_ns"]).max(initial=0) / SECOND
    is_short = found_s < stated_s - LEAST_SHORTFALL_S
    return f"ends after {found_s:.1f} of its {stated_s:.1f} s" if is_short else None


def decoded(stream: av.VideoStream, packets: Packets) -> Iterator[av.VideoFrame]:
    """Up to the first packet that is broken."""
    decoder = stream.codec_context
    options = {"flags": "+bitexact", "idct": "simple", "max_pixels": str(limits.PICTURE_PIXELS)}
    decoder.thread_count, decoder.options = 1, options
    try:
        for packet in packets:
            yield from decoder.decode(packet)
        yield from decoder.decode(None)
    except av.FFmpegError:
        return


def to_ns(ticks: int | None, time_base: Fraction | None) -> int:
    return round((ticks or 0) * (time_base or 0) * SECOND)


def _until(packets: Packets, end: float) -> Packets:
    for packet in packets:
        if packet.dts is not None and packet.dts >= end:
            return
        if packet.size:
            yield packet


def _indexed(packet: "av.Packet[av.VideoStream]") -> tuple[int, int, bool, bool]:
    ticks = packet.dts if packet.pts is None else packet.pts
    time_ns, length_ns = to_ns(ticks, packet.time_base), to_ns(packet.duration, packet.time_base)
    return time_ns, length_ns, packet.is_keyframe, packet.is_discard
