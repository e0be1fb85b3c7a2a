"""Wrap canonical H.264 in MP4, keeping each frame's own time."""

import itertools
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av

from hflow.errors import DecodeError
from hflow.units import SECOND
from hflow.video.encoder import AccessUnit
from hflow.video.pyav import require_current_pyav
from hflow.video.records import strict_decoder

TICKS_PER_SECOND = 90_000
LONGEST_FRAME_TICKS = 3600 * TICKS_PER_SECOND
"""MP4 cannot hold a frame that lasts across a step of the clock."""


def write_mp4(units: Iterable[AccessUnit], period_ns: float, path: Path) -> None:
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
        origin_ns, tick = first.envelope.log_time_ns, -1
        for unit in itertools.chain([first], units):
            wanted = round((unit.envelope.log_time_ns - origin_ns) * TICKS_PER_SECOND / SECOND)
            tick = min(max(wanted, tick + 1), tick + LONGEST_FRAME_TICKS)
            packet = av.Packet(unit.data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, time_base, unit.keyframe
            packet.pts, packet.dts, packet.duration = tick, tick, period
            container.mux(packet)
