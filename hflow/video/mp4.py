"""Wrap canonical H.264 in MP4, keeping each frame's own time."""

import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import OutputContainer
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.units import SECOND
from hflow.video.encoder import AccessUnit
from hflow.video.pyav import require_current_pyav
from hflow.video.records import strict_decoder

TICKS_PER_SECOND = 90_000
LONGEST_FRAME_TICKS = 3600 * TICKS_PER_SECOND
"""MP4 cannot hold a frame that lasts across a step of the clock."""
SAMPLE_RATE, BITS_PER_SECOND_AND_CHANNEL = 48_000, 96_000

Samples = NDArray[np.float32]
"""A row for each channel, at `SAMPLE_RATE`."""


class Sound(NamedTuple):
    channels: int
    pieces: Iterator[Samples]
    """They follow one another with no gap, from the video's first frame on."""


def write_mp4(
    units: Iterable[AccessUnit], period_ns: float, path: Path, sound: Sound | None = None
) -> None:
    """The first frame is at time zero. Frames that share a log time are set a tick apart.

    The index comes first, so that a player can start before it has the rest.
    """
    require_current_pyav("Writing MP4")
    units = iter(units)
    if (first := next(units, None)) is None:
        raise DecodeError("there is no frame to write")
    probe = strict_decoder("h264")
    frame, *_ = probe.decode(av.Packet(first.data)) + probe.decode(None)
    period = max(round(period_ns * TICKS_PER_SECOND / SECOND), 1)
    with av.open(f"file:{path}", "w", "mp4", {"movflags": "faststart"}) as container:
        stream = container.add_mux_stream("h264", width=frame.width, height=frame.height)
        stream.time_base = time_base = Fraction(1, TICKS_PER_SECOND)
        track = sound and _AacTrack(container, sound)
        origin_ns, tick = first.envelope.log_time_ns, -1
        for unit in itertools.chain([first], units):
            wanted = round((unit.envelope.log_time_ns - origin_ns) * TICKS_PER_SECOND / SECOND)
            tick = min(max(wanted, tick + 1), tick + LONGEST_FRAME_TICKS)
            packet = av.Packet(unit.data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, time_base, unit.keyframe
            packet.pts, packet.dts, packet.duration = tick, tick, period
            container.mux(packet)
            if track:
                track.write_until(tick / TICKS_PER_SECOND)
        if track:
            track.finish()


class _AacTrack:
    """It keeps pace with the video, or the muxer would hold one of them in memory."""

    def __init__(self, container: OutputContainer, sound: Sound) -> None:
        self._container, self._pieces, self._written = container, sound.pieces, 0
        self._layout = "mono" if sound.channels == 1 else "stereo"
        self._stream = container.add_stream("aac", SAMPLE_RATE, layout=self._layout)
        self._stream.bit_rate = BITS_PER_SECOND_AND_CHANNEL * sound.channels

    def write_until(self, seconds: float) -> None:
        while self._written <= seconds * SAMPLE_RATE:
            if (samples := next(self._pieces, None)) is None:
                return
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout)
            frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
            frame.pts, self._written = self._written, self._written + frame.samples
            self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self.write_until(float("inf"))
        self._container.mux(self._stream.encode(None))
