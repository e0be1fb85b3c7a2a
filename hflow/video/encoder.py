"""The H.264 encoder. For one build of x264, the same frames give the same bytes on any machine."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import av
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from hflow.units import SECOND, nanoseconds
from hflow.video.pixels import Converter, matrix_of, padded_to_even
from hflow.video.pyav import require_current_pyav
from hflow.video.records import Envelope
from hflow.video.settings import Encoding, x264_options

BT709_PRIMARIES = BT709_TRANSFER = 1
FIXED_PARAMETERS = "aud=1:bframes=0:scenecut=0:repeat-headers=1:cpu-independent=1"
LOSSLESS_KEYFRAME_INTERVAL = 30


class AccessUnit(NamedTuple):
    """One picture of canonical H.264."""

    envelope: Envelope
    data: bytes
    keyframe: bool


def encoder_build() -> str:
    return f"libx264 in PyAV {av.__version__}, FFmpeg {av.ffmpeg_version_info}"


class _KeyframeClock:
    def __init__(self, encoding: Encoding, period_ns: float) -> None:
        self._gap_ns = nanoseconds(encoding.keyframe_interval_s) - period_ns / 2
        self._last_ns: int | None = None

    def is_due(self, time_ns: int) -> bool:
        due = self._last_ns is None or time_ns - self._last_ns >= self._gap_ns
        if due:
            self._last_ns = time_ns
        return due


def keyframes_due(times_ns: Iterable[int], encoding: Encoding, period_ns: float) -> list[int]:
    """The positions at which an `Encoder` would put keyframes."""
    clock = _KeyframeClock(encoding, period_ns)
    return [at for at, time_ns in enumerate(times_ns) if clock.is_due(time_ns)]


class Encoder:
    """Takes limited-range 4:2:0 frames of one even size."""

    def __init__(self, first: av.VideoFrame, encoding: Encoding, period_ns: float) -> None:
        require_current_pyav("Encoding video")
        rate = min(max(round(SECOND / period_ns), 1), 1000)
        self._clock = _KeyframeClock(encoding, period_ns)
        self._time_base = Fraction(1, rate)
        self._count = 0
        self._waiting: deque[Envelope] = deque()
        self._codec = codec = av.CodecContext.create("libx264", "w")
        codec.width, codec.height, codec.pix_fmt = first.width, first.height, "yuv420p"
        codec.time_base, codec.framerate = self._time_base, Fraction(rate)
        codec.color_range, codec.colorspace = ColorRange.MPEG, matrix_of(first)
        codec.color_primaries, codec.color_trc = BT709_PRIMARIES, BT709_TRANSFER
        codec.thread_count = 1
        # Keyframes go by log time. The count is a backstop for clocks that stand still.
        codec.gop_size = max(round(2 * rate * encoding.keyframe_interval_s), 1)
        options = x264_options(encoding)
        options["x264-params"] += f":{FIXED_PARAMETERS}"
        codec.options = {**options, "forced-idr": "1"}

    def encode(self, envelope: Envelope, frame: av.VideoFrame) -> list[AccessUnit]:
        keyframe = self._clock.is_due(envelope.log_time_ns)
        frame.pict_type = PictureType.I if keyframe else PictureType.NONE
        frame.pts, frame.time_base = self._count, self._time_base
        self._count += 1
        self._waiting.append(envelope)
        return self._units(self._codec.encode(frame))

    def flush(self) -> list[AccessUnit]:
        return self._units(self._codec.encode(None))

    def _units(self, packets: "list[av.Packet[av.VideoStream]]") -> list[AccessUnit]:
        return [AccessUnit(self._waiting.popleft(), bytes(p), p.is_keyframe) for p in packets]


def lossless_h264(frames: Iterable[av.VideoFrame]) -> Iterator[bytes]:
    """For video whose own packets cannot be kept. Ingest encodes it like any other.

    It gives an access unit for each frame, once that is in the 4:2:0 that ingest would give it.
    """
    codec = av.CodecContext.create("libx264", "w")
    codec.pix_fmt, codec.time_base, codec.thread_count = "yuv420p", Fraction(1, 30), 1
    codec.gop_size = LOSSLESS_KEYFRAME_INTERVAL
    codec.options = {"preset": "ultrafast", "qp": "0", "x264-params": FIXED_PARAMETERS}
    converter, size = Converter(), None
    for number, original in enumerate(frames):
        size = size or (original.width, original.height)
        frame = padded_to_even(converter.to_yuv420(original, *size))
        if not number:
            codec.width, codec.height = frame.width, frame.height
            codec.color_range, codec.colorspace = ColorRange.MPEG, matrix_of(frame)
        frame.pts, frame.time_base, frame.pict_type = number, codec.time_base, PictureType.NONE
        yield from map(bytes, codec.encode(frame))
    if size:
        yield from map(bytes, codec.encode(None))
