"""A topic of images: what kind they are, in which order they decode, and their pictures."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hflow.container import Batch, MessageRows, Schema
from hflow.episode.images import KNOWN_IMAGES, ImageFields
from hflow.episode.stream import Stream
from hflow.errors import DecodeError, EpisodeError, LimitError
from hflow.messages import short_name
from hflow.messages.foxglove import COMPRESSED_VIDEO_SCHEMA
from hflow.units import SECOND, typical_period_ns
from hflow.video import h264, stills
from hflow.video.records import Dropped, Envelope, Packet, Picture, PictureDecoder
from hflow.video.streams import StreamDecoder, syntax_named, syntax_of_annex_b
from hflow.video.syntax import Syntax

VIDEO_SCHEMA = Schema("foxglove.CompressedVideo", "protobuf", COMPRESSED_VIDEO_SCHEMA)
WIDTH, HEIGHT, LONGEST_GOP = "hflow.width", "hflow.height", "hflow.longest_gop"
"""Keys of a canonical camera's channel metadata: its size before padding, and a count of frames."""
MIXED_HEADERS = "hflow.mixed_headers"
"""Set in a redacted copy whose keyframes differ in SPS or PPS. An MP4 has room for one set."""

SURVEYED_MESSAGES = 64
ASSUMED_PERIOD_NS = SECOND / 30


@dataclass(frozen=True)
class Camera:
    stream: Stream
    syntax: type[Syntax] | None = None
    """None for still images."""
    is_exact: bool = False
    """Depth, or other images that must not become lossy video."""

    @classmethod
    def of(cls, stream: Stream) -> "Camera | None":
        """The stream as a camera, judged by its first telling message. None if it is not one."""
        if not holds_images(stream):
            return None
        unknown = cls(stream)
        looks_like_stills = False
        for row in range(min(len(stream.all_rows), SURVEYED_MESSAGES)):
            for packet in unknown.packets(stream.all_rows[row : row + 1]):
                if isinstance(packet, Packet):
                    if camera := unknown._recognise(packet):
                        return replace(camera, is_exact=camera.is_exact or stream.lossless)
                    looks_like_stills |= any(label in packet.format for label in stills.LABELS)
        return replace(unknown, is_exact=stream.lossless) if looks_like_stills else None

    def _recognise(self, packet: Packet) -> "Camera | None":
        if stills.is_still(packet):
            try:
                return replace(self, is_exact=stills.holds_exact_data(packet))
            except LimitError:
                return self
            except DecodeError:
                return None
        if syntax := syntax_named(packet.format) or syntax_of_annex_b(packet.data):
            video = replace(self, syntax=syntax)
            return replace(video, is_exact=not video.is_canonical and video._shows_depth())
        return None

    def _shows_depth(self) -> bool:
        if self.syntax is None or not self.syntax.carries_depth:
            return False
        pictures = (found for found in self.decode(self.packets()) if isinstance(found, Picture))
        return any(isinstance(first.pixels, np.ndarray) for first in itertools.islice(pictures, 1))

    @cached_property
    def canonical_layout(self) -> tuple[int, int, int] | None:
        """Width, height and longest run between keyframes, if we wrote this channel."""
        if len(self.stream.channel_ids) == 1 and self.syntax is h264.H264:
            with suppress(KeyError, ValueError):
                stated = self.stream.channels[0].metadata
                return int(stated[WIDTH]), int(stated[HEIGHT]), int(stated[LONGEST_GOP])
        return None

    @property
    def is_canonical(self) -> bool:
        return self.canonical_layout is not None

    @cached_property
    def first_size(self) -> tuple[int, int] | None:
        """Of the first sound image in a camera of stills."""
        for row in range(len(self.stream.all_rows)):
            for found in self.decode(self.packets(self.stream.all_rows[row : row + 1])):
                if isinstance(found, Picture) and not isinstance(found.pixels, np.ndarray):
                    return found.pixels.width, found.pixels.height
        return None

    @cached_property
    def period_ns(self) -> float:
        return max(typical_period_ns(self.stream.all_rows["log_time"]), 0) or ASSUMED_PERIOD_NS

    def packets(self, rows: MessageRows | None = None) -> Iterator[Packet | Dropped]:
        """The packets at `rows`, or else all of them in decoding order.

        Where that is not the order of their log times, the times are dealt out again in order.
        """
        if rows is not None:
            return itertools.chain.from_iterable(map(self.unwrap, self.stream.file.read(rows)))
        times = map(int, self.stream.all_rows["log_time"])
        return (
            packet
            if packet.envelope.log_time_ns == time
            else replace(packet, envelope=packet.envelope._replace(log_time_ns=time))
            for packet, time in zip(self.packets(self.decoding_order), times, strict=True)
        )

    def unwrap(self, batch: Batch) -> list[Packet | Dropped]:
        heads = batch.heads[["channel", "log_time", "publish_time", "sequence"]].tolist()
        return [self._packet(p, *head) for head, p in zip(heads, batch.payloads, strict=True)]

    def _packet(self, payload: bytes, channel_id: int, *place: int) -> Packet | Dropped:
        try:
            return self._fields[channel_id].packet(
                self.stream.decoder(channel_id).decode(payload), *place
            )
        except DecodeError as error:
            return Dropped.because(error, Envelope._make((*place, 0, "")))

    @cached_property
    def _fields(self) -> dict[int, ImageFields]:
        return {
            number: self.stream.image_fields or KNOWN_IMAGES[short_name(channel.schema.name)]
            for number, channel in zip(self.stream.channel_ids, self.stream.channels, strict=True)
        }

    def corrupt_frame_error(self) -> EpisodeError:
        """For a canonical camera, all of whose frames decoded when it was stored."""
        cause = f"a frame of {self.stream.channels[0].topic} does not decode"
        remedy = "`hflow verify` says whether the file has changed, and what to do."
        return EpisodeError(self.stream.file.uri, "corrupt_frame", cause, remedy)

    def new_decoder(self) -> PictureDecoder:
        if self.syntax is None:
            return stills.StillDecoder()
        return StreamDecoder(
            self.syntax(), trust_sequence=self.syntax.hides_frames and self._numbers_its_messages
        )

    def decode(self, packets: Iterable[Packet | Dropped]) -> Iterator[Picture | Dropped]:
        decoder = self.new_decoder()
        for packet in packets:
            yield from decoder.feed(packet)
        yield from decoder.flush()

    def pictures(self, wanted: NDArray[np.intp]) -> Iterator[Picture | Dropped]:
        """The pictures at some ascending positions of `all_rows`, and perhaps some others.

        Still images and canonical video are decoded no further than that needs.
        """
        if self.syntax is None or not len(wanted):
            yield from self.decode(self.packets(self.stream.all_rows[wanted]))
        elif self.canonical_layout:
            for run in self._runs_from_keyframes(wanted, self.canonical_layout[2]):
                yield from self.decode(run)
        else:
            last_ns = self.stream.all_rows["log_time"][wanted[-1]]
            for found in self.decode(self.packets()):
                if isinstance(found, Picture) and found.envelope.log_time_ns > last_ns:
                    return
                yield found

    def _runs_from_keyframes(
        self, wanted: NDArray[np.intp], longest_gop: int
    ) -> Iterator[Iterator[Packet | Dropped]]:
        for run in np.split(wanted, np.flatnonzero(np.diff(wanted) > longest_gop // 2 + 1) + 1):
            first, last = int(run[0]), int(run[-1])
            lead = list(self.packets(self.stream.all_rows[max(first - longest_gop, 0) : first + 1]))
            keyframes = [
                at
                for at, packet in enumerate(lead)
                if isinstance(packet, Packet) and h264.is_keyframe(packet.data)
            ]
            rest = self.packets(self.stream.all_rows[first + 1 : last + 1])
            yield itertools.chain(lead[max(keyframes, default=0) :], rest)

    @cached_property
    def decoding_order(self) -> MessageRows:
        """Video is almost always written in decoding order, but a late write breaks that."""
        by_time, as_written = (
            self.stream.all_rows,
            self.stream.file.rows_of(self.stream.channel_ids),
        )
        if self.syntax is None or np.array_equal(by_time, as_written):
            return by_time

        def losses(rows: MessageRows) -> int:
            return sum(isinstance(found, Dropped) for found in self.decode(self.packets(rows)))

        lost = losses(as_written)
        return by_time if lost and losses(by_time) < lost else as_written

    @cached_property
    def _numbers_its_messages(self) -> bool:
        batches = self.stream.file.read(self.stream.all_rows[:SURVEYED_MESSAGES])
        numbers = np.concatenate([batch.heads["sequence"] for batch in batches])
        return len(numbers) > 2 and bool(np.mean(np.diff(numbers) == 1) > 0.8)


def holds_images(stream: Stream) -> bool:
    return stream.image_fields is not None or all(
        short_name(channel.schema.name) in KNOWN_IMAGES for channel in stream.channels
    )
