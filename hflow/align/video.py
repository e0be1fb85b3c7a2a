"""A canonical camera's frames as alignment picked them: as pictures, or as an MP4 of one rate."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from hflow.episode import Episode
from hflow.episode.camera import MIXED_HEADERS
from hflow.episode.picture_edits import Crop, Editor, Resize
from hflow.units import SECOND
from hflow.video import h264
from hflow.video.encoder import AccessUnit, Encoder
from hflow.video.mp4 import write_mp4
from hflow.video.pixels import (
    BT601,
    Converter,
    frame_from_planes,
    is_full_range,
    matrix_of,
    padded_to_even,
)
from hflow.video.pyav import scaling
from hflow.video.records import Envelope, Packet, Picture
from hflow.video.settings import SECOND_GENERATION, Encoding

LEAST_SHARE_IN_TURN = 0.9
"""With fewer frames in their own order, too little could be copied to be worth a patchwork."""

CODECS = {
    "jpeg": ("mjpeg", "yuvj420p", {"qmin": "2", "qmax": "2", "huffman": "default"}),
    "png": ("png", "rgb24", {"compression_level": "1", "pred": "up"}),
    "depth": ("png", "gray16be", {"compression_level": "1", "pred": "up"}),
}


@dataclass(frozen=True)
class _PictureGroup:
    """A keyframe with the frames that follow from it, and which of them are wanted."""

    packets: list[Packet]
    wanted: list[int]

    @property
    def can_be_copied(self) -> bool:
        return self.wanted == list(range(len(self.wanted)))


class AlignedVideo:
    def __init__(
        self,
        episode: Episode,
        topic: str,
        positions: NDArray[np.intp],
        checkpoint: Callable[[], None],
        size: tuple[int, int] | None = None,
    ) -> None:
        """`positions` ascend or repeat, and count along `episode.log_times(topic)`."""
        self._camera = camera = episode._camera(topic)
        assert camera.canonical_layout
        self._width, self._height, self._longest_run = camera.canonical_layout
        self._editor = None
        if size and size != (self._width, self._height):
            self._editor = Editor([Crop(0, 0, self._width, self._height), Resize(*size)])
            self._width, self._height = size
        skipped = camera.stream.span.slice_of(camera.stream.all_rows["log_time"]).start
        self._positions = positions + skipped
        self._checkpoint = checkpoint
        self.encoded = 0
        """How many frames have lost a generation in an MP4."""

    def pictures(self) -> Iterator[NDArray[np.uint8]]:
        """RGB, one for each position."""
        return self._as_rgb(self._runs())

    def files(self, kind: str, *, as_bgr: bool = False) -> Iterator[bytes]:
        """A "jpeg" or a "png" for each position. With `as_bgr`, red and blue change places."""
        converter = Converter()

        def suited(frame: av.VideoFrame) -> av.VideoFrame:
            is_whole = (frame.width, frame.height) == (self._width, self._height)
            is_like_jpeg = matrix_of(frame) == BT601 and not is_full_range(frame)
            if kind == "jpeg" and is_whole and is_like_jpeg and not as_bgr:
                return frame  # the way through RGB would take twice as long
            rgb = converter.to_rgb(frame)[: self._height, : self._width]
            name = "bgr24" if as_bgr else "rgb24"
            return frame_from_planes([rgb.reshape(len(rgb), -1)], self._width, self._height, name)

        return image_files(map(suited, self._decoded(self._runs())), kind)

    def glimpses(self, most: int) -> Iterator[NDArray[np.uint8]]:
        """A few RGB pictures from all along, which are cheap to decode."""
        stride = -(-len(self._positions) // (most * self._longest_run))
        runs = itertools.islice(self._runs(), 0, None, stride)
        return self._as_rgb(replace(run, wanted=run.wanted[:1]) for run in runs)

    def access_units(self, period_ns: float) -> Iterator[AccessUnit]:
        """H.264 for each position, with odd sides padded.

        Runs that start late, skip or repeat are encoded anew, or else all frames are.
        """
        if not self._can_be_copied_or_patched():
            self.encoded = len(self._positions)
            yield from self._encoded(self._runs(), SECOND_GENERATION, period_ns)
            return
        for run in self._runs():
            if run.can_be_copied:
                for at in run.wanted:
                    yield AccessUnit(run.packets[at].envelope, run.packets[at].data, at == 0)
            else:
                self.encoded += len(run.wanted)
                yield from self._patch(run)

    def write_mp4(self, path: Path, fps: float) -> int:
        """Frame k is at k / fps. Says how many frames were encoded anew."""
        period_ns = SECOND / fps
        units = enumerate(self.access_units(period_ns))
        write_mp4(
            (unit._replace(envelope=_at(k * period_ns)) for k, unit in units), period_ns, path
        )
        return self.encoded

    def _as_rgb(self, runs: Iterable[_PictureGroup]) -> Iterator[NDArray[np.uint8]]:
        converter = Converter()
        for frame in self._decoded(runs):
            yield converter.to_rgb(frame)[: self._height, : self._width]

    def _can_be_copied_or_patched(self) -> bool:
        """An MP4 has one set of headers, so a patch must have the same as the camera's own."""
        if self._editor or MIXED_HEADERS in self._camera.stream.channels[0].metadata:
            return False
        first, in_turn = next(self._runs()), np.diff(self._positions) == 1
        if first.can_be_copied and in_turn.all():
            return True
        if in_turn.sum() < LEAST_SHARE_IN_TURN * len(in_turn):
            return False
        (trial,) = self._patch(replace(first, wanted=[0]))
        return h264.headers_of(trial.data) == h264.headers_of(first.packets[0].data)

    def _patch(self, run: _PictureGroup) -> Iterator[AccessUnit]:
        return self._encoded([run], Encoding(), self._camera.period_ns)

    def _encoded(
        self, runs: Iterable[_PictureGroup], encoding: Encoding, period_ns: float
    ) -> Iterator[AccessUnit]:
        converter, encoder = Converter(), None
        for k, decoded in enumerate(self._decoded(runs)):
            frame = padded_to_even(converter.to_yuv420(decoded, decoded.width, decoded.height))
            encoder = encoder or Encoder(frame, encoding, period_ns)
            yield from encoder.encode(_at(k * period_ns), frame)
        yield from encoder.flush() if encoder else ()

    def _decoded(self, runs: Iterable[_PictureGroup]) -> Iterator[av.VideoFrame]:
        for run in runs:
            copies = np.bincount(run.wanted)
            decoded = self._camera.decode(run.packets[: len(copies)])
            for found, count in zip(decoded, copies, strict=True):
                if not (isinstance(found, Picture) and isinstance(found.pixels, av.VideoFrame)):
                    raise self._camera.corrupt_frame_error()
                if count and self._editor:
                    yield from [self._editor.apply(found.pixels, found.envelope)] * count
                else:
                    yield from [found.pixels] * count

    def _runs(self) -> Iterator[_PictureGroup]:
        start = max(int(self._positions[0]) - self._longest_run + 1, 0)
        rows = self._camera.stream.all_rows[start : self._positions[-1] + 1]
        packets: list[Packet] = []
        for packet in self._camera.packets(rows):
            if not isinstance(packet, Packet):
                raise self._camera.corrupt_frame_error()
            if h264.is_keyframe(packet.data):
                yield from self._run_if_wanted(start, packets)
                start, packets = start + len(packets), []
            packets.append(packet)
        yield from self._run_if_wanted(start, packets)

    def _run_if_wanted(self, start: int, packets: list[Packet]) -> Iterator[_PictureGroup]:
        self._checkpoint()
        first, end = np.searchsorted(self._positions, [start, start + len(packets)])
        if first < end:
            yield _PictureGroup(packets, (self._positions[first:end] - start).tolist())


def _at(time_ns: float) -> Envelope:
    return Envelope(round(time_ns), 0, 0, 0, "")


def image_files(frames: Iterable[av.VideoFrame], kind: str) -> Iterator[bytes]:
    """The frames are of one size, and RGB or else limited-range BT.601."""
    name, pixel_format, options = CODECS[kind]
    codec, scaler = av.CodecContext.create(name, "w"), VideoReformatter()
    assert isinstance(codec, av.VideoCodecContext)
    codec.pix_fmt, codec.time_base, codec.thread_count = pixel_format, Fraction(1), 1
    codec.options = {"flags": "+bitexact", **options}
    for number, frame in enumerate(frames):
        if not number:
            codec.width, codec.height = frame.width, frame.height
        if kind == "jpeg":
            frame = scaler.reformat(
                frame,
                format=pixel_format,
                dst_colorspace=Colorspace.ITU601,
                src_color_range=ColorRange.JPEG if frame.format.is_rgb else ColorRange.MPEG,
                dst_color_range=ColorRange.JPEG,
                **scaling(Interpolation.AREA, exactly=True),
            )
        frame.pts, frame.time_base = number, codec.time_base
        yield from map(bytes, codec.encode(frame))
    yield from map(bytes, codec.encode(None))
