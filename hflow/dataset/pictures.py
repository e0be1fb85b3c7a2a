"""The pictures of a run of samples: fetched in one go, checked, and then decoded once each."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from hflow.align.depth import depth_maps
from hflow.align.parts import Pictures, Size
from hflow.dataset.ranges import RangeReader
from hflow.episode import Episode
from hflow.errors import EpisodeError
from hflow.store import Location
from hflow.video.pixels import Converter
from hflow.video.records import strict_decoder

LONGEST_SKIP_BYTES = 1 << 20
"""Reading this much in vain is quicker than a second request."""
REMEDY = "`hflow verify` says whether it is lost or changed, and what to do."

Packets = dict[int, memoryview]
"""A camera's, by their numbers in the index, in the order in which they decode."""


def packets_for(wanted: NDArray[np.int64], since_keyframe: NDArray[np.int32]) -> NDArray[np.int64]:
    """The numbers of the packets that decode some pictures: each from its keyframe on."""
    pictures = np.unique(wanted)
    keyframes = pictures - since_keyframe[pictures]
    is_last = np.append(np.diff(keyframes) != 0, True)
    runs = zip(keyframes[is_last].tolist(), pictures[is_last].tolist(), strict=True)
    return np.concatenate([np.arange(first, last + 1) for first, last in runs])


def fetch(
    file: Location, cameras: Sequence[NDArray[np.int64]], index: NDArray[Any], reader: RangeReader
) -> list[Packets]:
    """Some packets of each camera. Raises EpisodeError unless all are as they were indexed."""
    numbers = np.concatenate(cameras)
    for afresh in (False, True):  # the fault may be the cache's
        try:
            found = dict(_sound_packets(file, numbers, index[numbers], reader, afresh))
        except OSError as error:
            raise EpisodeError(file.uri, "unreadable", error.strerror or "", REMEDY) from error
        if len(found) == len(numbers):
            return [{number: found[number] for number in own.tolist()} for own in cameras]
    raise EpisodeError(file.uri, "bad_crc", "its video has changed since it was stored", REMEDY)


def _sound_packets(
    file: Location,
    numbers: NDArray[np.int64],
    entries: NDArray[Any],
    reader: RangeReader,
    afresh: bool,
) -> Iterator[tuple[int, memoryview]]:
    order = np.argsort(entries["offset"])
    starts = entries["offset"][order]
    ends = starts + entries["length"][order]
    cuts = np.flatnonzero(starts[1:] - ends[:-1] > LONGEST_SKIP_BYTES) + 1
    for run in np.split(np.arange(len(order)), cuts):
        first = int(starts[run[0]])
        data = memoryview(reader.read(file, first, int(ends[run].max()), afresh=afresh))
        own = order[run]
        for number, (offset, length, crc, _) in zip(
            numbers[own].tolist(), entries[own].tolist(), strict=True
        ):
            packet = data[offset - first : offset - first + length]
            if len(packet) == length and zlib.crc32(packet) == crc:
                yield number, packet


@dataclass
class CameraDecoder:
    """Setting one up costs more than a frame does, so it serves one run after another."""

    size: Size
    converter: Converter = field(default_factory=Converter)
    codec: av.VideoCodecContext = field(default_factory=lambda: strict_decoder("h264"))

    def pictures(
        self, file: Location, packets: Packets, wanted: NDArray[np.int64], recorded: Size
    ) -> Iterator[NDArray[np.uint8]]:
        """Channels first, for each row of `wanted`: a packet's number, or several to stack."""
        needed, rows = set(wanted.ravel().tolist()), wanted.reshape(len(wanted), -1).tolist()
        frames, held = self._decoded(file, packets), dict[int, NDArray[np.uint8]]()

        def picture(row: list[int], following: list[int]) -> NDArray[np.uint8]:
            while not all(number in held for number in row):
                number, frame = next(frames)
                if number in needed:
                    held[number] = self._as_rgb(frame, recorded)
            own, earliest = [held[number] for number in row], min(following, default=np.inf)
            for number in [number for number in held if number < earliest]:
                del held[number]
            if wanted.ndim > 1:
                return np.stack(own).transpose(0, 3, 1, 2)
            return (own[0].copy() if held else own[0]).transpose(2, 0, 1)

        return map(picture, rows, [*rows[1:], []])

    def _decoded(self, file: Location, packets: Packets) -> Iterator[tuple[int, av.VideoFrame]]:
        """It goes on only as far as it is asked to, so it raises if that is beyond its end."""
        try:
            for number, data in packets.items():
                packet = av.Packet(bytes(data))
                packet.pts = number
                yield from ((int(frame.pts or 0), frame) for frame in self.codec.decode(packet))
            late = self.codec.decode(None)  # some streams' headers allow for frames out of order
            self.codec.flush_buffers()
            yield from ((int(frame.pts or 0), frame) for frame in late)
        except av.FFmpegError:
            self.codec.flush_buffers()
        raise EpisodeError(file.uri, "corrupt_frame", "a frame does not decode", REMEDY)

    def _as_rgb(self, frame: av.VideoFrame, recorded: Size) -> NDArray[np.uint8]:
        if recorded != self.size:
            return self.converter.to_rgb_quickly(frame, *self.size)
        width, height = recorded
        return self.converter.to_rgb_quickly(frame, frame.width, frame.height)[:height, :width]


def depth_pictures(
    window: Episode, camera: Pictures, times_ns: NDArray[np.int64]
) -> Iterator[NDArray[np.float32]]:
    """Millimetres in one channel, for each row of `times_ns`: one time, or several to stack."""
    distinct, rows = np.unique(times_ns), times_ns.reshape(len(times_ns), -1).tolist()
    maps, held = zip(distinct.tolist(), depth_maps(window, camera, distinct), strict=True), {}
    for row in rows:
        while not all(time_ns in held for time_ns in row):
            time_ns, depth = next(maps)
            held[time_ns] = depth
        stacked = np.stack([held[time_ns][None] for time_ns in row], dtype=np.float32)
        held = {time_ns: depth for time_ns, depth in held.items() if time_ns >= min(row)}
        yield stacked if times_ns.ndim > 1 else stacked[0]
