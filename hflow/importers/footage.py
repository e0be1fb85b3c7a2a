"""Carry a video file's pictures into a recording without loss.

Packets are copied where MCAP has a name for their codec, so that ingest's encode is the only one.
Other video is decoded, and coded again as lossless H.264.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer

from hflow.container import Channel, Damage
from hflow.episode.sinks import VIDEO_SCHEMA
from hflow.episode.stream import FROM, ROTATION, UNTIL
from hflow.errors import DecodeError
from hflow.importers.recording import Message, Recording, Times
from hflow.importers.source import Source
from hflow.messages.foxglove import compressed_video
from hflow.units import SECOND, plural
from hflow.video.lossless import lossless_h264

CODECS = {"h264": "h264", "hevc": "h265", "vp9": "vp9", "av1": "av1"}
CONTAINERS = "mov,matroska,avi"
"""FFmpeg would also follow a playlist, whatever its name, to other files and hosts."""
PACKET = np.dtype([("time_ns", "i8"), ("keyframe", "?"), ("hidden", "?")])


@contextmanager
def open_video(source: Source, name: str) -> Iterator[InputContainer]:
    options = {"format_whitelist": CONTAINERS}
    try:
        with (
            source.open(name) as file,
            av.open(file, "r", options=options, metadata_errors="replace") as container,
        ):
            yield container
    except av.FFmpegError as error:
        raise DecodeError(f"{name} cannot be read as video: {error.strerror}") from error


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
            if len(steps := np.diff(times)) and steps.max() > 1.5 * steps.min():
                times = None  # rows have been taken out, so the rest pair with frames by time
        return footage.write(out, topic, start_ns, times)
    except DecodeError as error:
        out.lose_camera(topic, error)
        return 0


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
            self._stated = 0 if self.span_s else stream.frames
            self._index = index = np.fromiter(
                ((_time_ns(p), p.is_keyframe, p.is_discard) for p in packets), PACKET
            )
            if stream.container.format.name == "avi" and stream.codec_context.has_b_frames:
                self._codec = None  # AVI does not say when each picture is shown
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
        if len(self._index) < self._stated:
            detail = f"{self.name} ends after {len(self._index):,} of its {self._stated:,} frames"
            out.damage.append(Damage("truncated", detail, topic))
        if not len(times):
            return 0
        shown = self.shown[: len(times)]
        needed = np.flatnonzero(self._wanted & (self._index["time_ns"] <= shown[-1]))
        first = np.flatnonzero(self._index["keyframe"] & (self._index["time_ns"] <= shown[0]))
        run = slice(int(first[-1]) if len(first) else 0, int(needed[-1]) + 1)
        stamps = _moved(self._index["time_ns"][run], shown, times)
        metadata = {ROTATION: str(turn)} if (turn := self._rotation()) else {}
        if self._codec and stamps.min() >= 0:
            if len(stamps) > len(times):
                metadata |= {FROM: str(times[0]), UNTIL: str(times[-1] + 1)}
            messages = self._copied(run, stamps, self._codec)
        else:
            messages = self._recoded(shown, times, out, topic)
        out.messages(Channel(topic, "protobuf", VIDEO_SCHEMA, metadata), messages, compressed=False)
        return len(times)

    @contextmanager
    def _packets(self) -> "Iterator[tuple[av.VideoStream, Iterator[av.Packet[av.VideoStream]]]]":
        """In decoding order, from a keyframe before the span until after it."""
        with open_video(self.source, self.name) as container:
            if len(container.streams.video) <= self.track:
                raise DecodeError(f"{self.name} holds no video")
            stream = container.streams.video[self.track]
            if stream.codec_context is None or stream.time_base is None:
                raise DecodeError(f"{self.name} holds video of an unknown codec")
            start_s, end_s = self.span_s or (0, math.inf)
            if start_s > 0:
                container.seek(int(start_s / stream.time_base), stream=stream)
            yield stream, _until(container.demux(stream), end_s / stream.time_base)

    def _rotation(self) -> int:
        """Degrees anticlockwise, by which a player turns the pictures."""
        with self._packets() as (stream, packets):
            frame = next(_decoded(stream, packets), None)
        return round(frame.rotation / 90) % 4 * 90 if frame else 0

    def _copied(self, run: slice, stamps: Times, codec: str) -> Iterator[Message]:
        """Log times ascend, while each stamp says when its picture is shown."""
        with self._packets() as (stream, packets):
            name = {"h264": "h264_mp4toannexb", "h265": "hevc_mp4toannexb"}.get(codec, "null")
            to_annex_b = BitStreamFilterContext(name, stream)
            taken = (packet for at, packet in enumerate(packets) if at >= run.start)
            for time, stamp, packet in zip(np.sort(stamps), stamps, taken, strict=False):
                try:
                    data = b"".join(map(bytes, to_annex_b.filter(packet)))
                except av.FFmpegError:
                    data = b""  # ingest counts it as a corrupt frame
                yield int(time), compressed_video(stamp, "", data, codec)

    def _recoded(self, shown: Times, times: Times, out: Recording, topic: str) -> Iterator[Message]:
        lead_in = np.count_nonzero((self._index["time_ns"] < shown[0]) & ~self._index["hidden"])
        done = 0
        with self._packets() as (stream, packets):
            frames = (f for at, f in enumerate(_decoded(stream, packets)) if at >= lead_in)
            for time, data in zip(times, lossless_h264(frames), strict=False):
                done += 1
                yield int(time), compressed_video(time, "", data)
        if done < len(times):
            detail = f"{self.name} decodes for only {done:,} of its {len(times):,} frames"
            out.damage.append(Damage("corrupt_frame", detail, topic))


def _until(
    packets: "Iterator[av.Packet[av.VideoStream]]", end: float
) -> "Iterator[av.Packet[av.VideoStream]]":
    for packet in packets:
        if packet.dts is not None and packet.dts >= end:
            return
        if packet.size:
            yield packet


def _decoded(
    stream: av.VideoStream, packets: "Iterator[av.Packet[av.VideoStream]]"
) -> Iterator[av.VideoFrame]:
    """Up to the first packet that is broken."""
    decoder = stream.codec_context
    decoder.thread_count, decoder.options = 1, {"flags": "+bitexact", "idct": "simple"}
    try:
        for packet in packets:
            yield from decoder.decode(packet)
        yield from decoder.decode(None)
    except av.FFmpegError:
        return


def _time_ns(packet: "av.Packet[av.VideoStream]") -> int:
    ticks = packet.dts if packet.pts is None else packet.pts
    return round((ticks or 0) * Fraction(packet.time_base) * SECOND)


def _moved(own: Times, shown: Times, times: Times) -> Times:
    """The times for a file's own. A frame that is not shown keeps its distance from one that is."""
    nearest = np.minimum(np.searchsorted(shown, own), len(shown) - 1)
    moved: Times = times[nearest] + (own - shown[nearest])
    return moved
