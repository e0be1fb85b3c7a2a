"""Decode H.264, H.265, VP9 and AV1 so that no picture is ever made from missing data.

Decoding starts at a keyframe. After a lost or broken packet it stops until the next one, and the
packets in between are dropped as corrupt.
"""

import re
from dataclasses import dataclass, replace

import av

from hflow.errors import DecodeError
from hflow.video.h264 import H264
from hflow.video.pixels import exact_array
from hflow.video.records import (
    BEFORE_KEYFRAME,
    CORRUPT_FRAME,
    NO_PICTURE,
    Dropped,
    Envelope,
    Packet,
    Picture,
    Pixels,
    strict_decoder,
)
from hflow.video.syntax import AV1, H265, VP9, Coded, Syntax

SYNTAXES: dict[str, type[Syntax]] = {
    r"[hx]\.?264|avc": H264,
    r"[hx]\.?265|hevc|hvc1|hev1": H265,
    r"vp0?9": VP9,
    r"av0?1|dav1d": AV1,
}
LONGEST_DELAY = 32
"""No format holds a picture back for more packets than this."""


def syntax_named(label: str) -> type[Syntax] | None:
    return next((kind for pattern, kind in SYNTAXES.items() if re.search(pattern, label)), None)


def syntax_of_annex_b(data: bytes) -> type[Syntax] | None:
    """For a stream with no telling label. An H.265 header is an even byte and then 1."""
    if not (match := re.match(rb"\0{2,3}\x01(.)(.)", data, re.DOTALL)):
        return None
    return H265 if match[2] == b"\1" and match[1][0] % 2 == 0 and match[1] != b"\6" else H264


@dataclass
class _Unit:
    envelope: Envelope
    coded: Coded

    def take_earlier_times(self, other: "_Unit") -> None:
        """B-frames are logged in decoding order. The picture shown first gets the first times."""
        for name in ("log_time_ns", "publish_time_ns", "stamp_ns"):
            early, late = sorted(getattr(unit.envelope, name) for unit in (self, other))
            self.envelope = self.envelope._replace(**{name: early})
            other.envelope = other.envelope._replace(**{name: late})


class StreamDecoder:
    def __init__(self, syntax: Syntax, *, trust_sequence: bool = False) -> None:
        """With `trust_sequence`, a gap in the messages' sequence numbers is a lost packet."""
        self._syntax = syntax
        self._trust_sequence = trust_sequence
        self._sequence: int | None = None
        self._decoder: av.VideoCodecContext | None = None
        self._idle_reason = BEFORE_KEYFRAME, ""
        self._held: _Unit | None = None
        """The latest picture, kept until it is clear that no more of its slices follow."""
        self._in_decoder: dict[int, _Unit] = {}
        self._count = 0
        self._starting = False
        """No picture has come since decoding started."""
        self._spoilt = False
        """A picture since the last keyframe was patched, so those predicted from it are wrong."""
        self._at_first_keyframe = False
        self._out: list[Picture | Dropped] = []

    def feed(self, packet: Packet | Dropped) -> list[Picture | Dropped]:
        if isinstance(packet, Dropped):
            self._release_held()
            self._stop(packet)
            return self._take()
        envelope = packet.envelope
        previous, self._sequence = self._sequence, envelope.sequence
        try:
            coded = self._syntax.read(packet.data)
        except DecodeError as error:
            return self.feed(Dropped.because(error, envelope))
        if self._trust_sequence and previous is not None and envelope.sequence != previous + 1:
            coded = replace(coded, follows_loss=True)
        if coded.data and not coded.continues:
            self._release_held()
            self._held = _Unit(envelope, coded)
        else:
            if self._held:
                start = self._held.coded
                self._held.coded = replace(start, data=start.data + coded.data)
            self._out.append(Dropped(envelope, NO_PICTURE))
        return self._take()

    def flush(self) -> list[Picture | Dropped]:
        self._release_held()
        self._drain()
        return self._take()

    def _release_held(self) -> None:
        if self._held:
            held, self._held = self._held, None
            self._decode(held.envelope, held.coded)

    def _decode(self, envelope: Envelope, coded: Coded) -> None:
        if coded.follows_loss and self._decoder:
            self._drain()
            self._idle_reason = CORRUPT_FRAME, "a video packet before it is missing"
        if coded.keyframe:
            self._at_first_keyframe = self._decoder is None
            if self._decoder is None:
                self._start(coded)
        if self._decoder is None or (coded.leading and self._at_first_keyframe):
            self._out.append(Dropped(envelope, *self._idle_reason))
            return
        packet = av.Packet(coded.data)
        packet.pts = self._count = self._count + 1
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            self._stop(Dropped(envelope, CORRUPT_FRAME, "a video packet is broken or missing"))
            return
        self._in_decoder[self._count] = _Unit(envelope, coded)
        for frame in frames:
            self._show(frame)

    def _start(self, keyframe: Coded) -> None:
        # A decoder that is not strict still marks the pictures that it had to patch.
        options = {"err_detect": "0"} if keyframe.is_open else {}
        self._decoder = strict_decoder(self._syntax.decoder, **options)
        self._starting, self._spoilt = True, False

    def _stop(self, dropped: Dropped) -> None:
        self._drain()
        self._idle_reason = dropped.reason, dropped.detail
        self._out.append(dropped)

    def _drain(self) -> None:
        if self._decoder:
            try:
                for frame in self._decoder.decode(None):
                    self._show(frame)
            except av.FFmpegError:
                self._give_up(self._count + 1, broken=True)
        self._give_up(self._count + 1)
        self._decoder = None

    def _show(self, frame: av.VideoFrame) -> None:
        if frame.pts not in self._in_decoder:
            return
        assert self._decoder is not None
        shown = self._in_decoder[frame.pts]
        reorders = self._decoder.has_b_frames and not shown.coded.keyframe
        self._give_up(frame.pts - LONGEST_DELAY if reorders else frame.pts)
        self._starting = False
        del self._in_decoder[frame.pts]
        for waiting in self._in_decoder.values():
            shown.take_earlier_times(waiting)
        self._spoilt = frame.is_corrupt or (self._spoilt and not shown.coded.keyframe)
        if self._spoilt:
            self._out.append(Dropped(shown.envelope, CORRUPT_FRAME, "part of a picture is missing"))
        else:
            self._out.append(Picture(shown.envelope, _pixels(frame), shown.coded.data))

    def _give_up(self, before: int, *, broken: bool = False) -> None:
        """Drop the packets whose pictures can no longer come."""
        for number in [number for number in self._in_decoder if number < before]:
            envelope = self._in_decoder.pop(number).envelope
            if self._starting and not broken:
                self._out.append(Dropped(envelope, *self._idle_reason))
            elif self._syntax.hides_frames and not broken:
                self._out.append(Dropped(envelope, NO_PICTURE))
            else:
                self._out.append(Dropped(envelope, CORRUPT_FRAME, "the packet gave no picture"))

    def _take(self) -> list[Picture | Dropped]:
        out, self._out = self._out, []
        return out


def _pixels(frame: av.VideoFrame) -> Pixels:
    """Grey video of more than 8 bits is depth."""
    is_depth = len(frame.format.components) == 1 and frame.format.components[0].bits > 8
    return exact_array(frame) if is_depth else frame
