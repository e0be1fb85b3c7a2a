"""Reading a video file: a track's packets, their times, and their pictures."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import TypeAlias

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.importers.source import Source
from hflow.units import SECOND

CONTAINERS = "mov,matroska,avi"
"""FFmpeg would also follow a playlist, whatever its name, to other files and hosts."""
PACKET = np.dtype([("time_ns", "i8"), ("length_ns", "i8"), ("keyframe", "?"), ("hidden", "?")])
LEAST_SHORTFALL_S = 0.5

Packets: TypeAlias = "Iterator[av.Packet[av.VideoStream]]"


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
    decoder.thread_count, decoder.options = 1, {"flags": "+bitexact", "idct": "simple"}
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
