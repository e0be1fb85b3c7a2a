"""The pictures of a run of samples: fetched in one go, checked, and then decoded once each."""

import itertools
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

Entry = tuple[int, int, int, int]
"""A packet's, as the index has it."""
Packets = dict[int, memoryview]
"""A camera's, by their numbers in the index, in the order in which they decode."""


# Once glibc has freed a large block, it keeps smaller ones for reuse. Until then it hands each
# picture's memory back to the system, and getting that again costs a tenth of a sample's time.
np.empty(30 << 20, np.uint8)


def packets_for(wanted: NDArray[np.int64], since_keyframe: NDArray[np.int32]) -> list[int]:
    """The numbers of the packets that decode some pictures: each from its keyframe on."""
    keyframes = (wanted - since_keyframe[wanted]).ravel().tolist()
    last_after = dict(sorted(zip(keyframes, wanted.ravel().tolist(), strict=True)))
    return [number for first, last in last_after.items() for number in range(first, last + 1)]


def fetch(
    file: Location, cameras: Sequence[list[int]], index: NDArray[Any], reader: RangeReader
) -> list[Packets]:
    """Some packets of each camera. Raises EpisodeError unless all are as they were indexed."""
    numbers = [number for own in cameras for number in own]
    entries = sorted(zip(index[numbers].tolist(), numbers, strict=True))
    for afresh in (False, True):  # the fault may be the cache's
        try:
            found = dict(_sound_packets(file, entries, reader, afresh))
        except OSError as error:
            raise EpisodeError(file.uri, "unreadable", error.strerror or "", REMEDY) from error
        if len(found) == len(numbers):
            return [{number: found[number] for number in own} for own in cameras]
    raise EpisodeError(file.uri, "bad_crc", "its video has changed since it was stored", REMEDY)


def _sound_packets(
    file: Location, entries: Sequence[tuple[Entry, int]], reader: RangeReader, afresh: bool
) -> Iterator[tuple[int, memoryview]]:
    """`entries` are in the order of the file, each with its packet's number."""
    starts = [offset for (offset, *_), _ in entries]
    ends = [offset + length for (offset, length, *_), _ in entries]
    cuts = [at for at in range(1, len(ends)) if starts[at] - ends[at - 1] > LONGEST_SKIP_BYTES]
    for first, end in itertools.pairwise([0, *cuts, len(entries)]):
        data = memoryview(reader.read(file, starts[first], ends[end - 1], afresh=afresh))
        for (offset, length, crc, _), number in entries[first:end]:
            packet = data[offset - starts[first] :][:length]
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
