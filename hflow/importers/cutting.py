"""Copy spans of a long recording into episodes, with no encode.

Video is copied from the keyframe before each span. Its channel says which frames are the
episode's, and ingest drops the rest.
"""

import bisect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hflow.container import Batch, Channel, Damage, McapFile
from hflow.episode.camera import HEIGHT, LONGEST_GOP, VIDEO_SCHEMA, WIDTH, Camera
from hflow.episode.clock import find_clock_steps
from hflow.episode.stream import FROM, UNTIL, Span, Stream, by_log_time, streams_of
from hflow.errors import DecodeError
from hflow.importers.mcap import copy_messages, copy_records
from hflow.importers.recording import Message, Recording
from hflow.messages.foxglove import compressed_video
from hflow.video.records import Dropped, Packet
from hflow.video.syntax import Coded

CODECS = {"h264": "h264", "hevc": "h265", "libvpx-vp9": "vp9", "libdav1d": "av1"}
"""By the name of their decoder."""


class Cutter:
    def __init__(self, file: McapFile) -> None:
        self._file = file
        self._videos: list[_Video] = []
        self._others: list[Stream] = []
        for stream in streams_of(file).values():
            if (camera := Camera.of(stream)) and camera.syntax:
                self._videos.append(_Video(camera))
            else:
                self._others.append(stream)
        steps = find_clock_steps([file.rows_of([number])["log_time"] for number in file.channels])
        self._damage = [*file.damage, *steps]

    def copy(self, span: Span, out: Recording) -> None:
        copy_records(self._file, out)
        numbers = [number for stream in self._others for number in stream.channel_ids]
        ids = {number: out.channel(self._file.channels[number]) for number in numbers}
        copy_messages(self._batches(span), ids, out)
        for video in self._videos:
            video.copy(span, out)
        out.damage += [each for each in self._damage if self._touches(each, span)]

    def _batches(self, span: Span) -> Iterator[Batch]:
        """What was said once and for good, as on /tf_static, is said again at the start."""
        parts = [_within(stream, span) for stream in self._others]
        for batch in self._file.read(by_log_time(np.concatenate([self._file.rows[:0], *parts]))):
            batch.heads["log_time"] = np.maximum(batch.heads["log_time"], span.start_ns)
            yield batch

    def _touches(self, damage: Damage, span: Span) -> bool:
        if damage.start_ns is not None and damage.end_ns is not None:
            return damage.start_ns < span.end_ns and span.start_ns < damage.end_ns
        return damage.code != "truncated" or span.end_ns > self._file.rows["log_time"].max()


def _within(stream: Stream, span: Span) -> np.ndarray:
    trimmed = replace(stream, span=span)
    vars(trimmed)["all_rows"] = stream.all_rows  # sorted once, however many cuts there are
    return trimmed.rows


class _Video:
    def __init__(self, camera: Camera) -> None:
        assert camera.syntax is not None
        self._camera, self._syntax = camera, camera.syntax()
        self._keyframes: list[int] = []
        """By their places in decoding order."""
        self._sound_from: list[int] = []
        """For each, the first picture that is right when decoding starts there."""
        for at, packet in enumerate(camera.packets()):
            coded = self._read(packet)
            if coded.keyframe:
                self._keyframes.append(at)
                self._sound_from.append(at)
            elif coded.leading and self._keyframes:
                self._sound_from[-1] = at + 1
        self._in_order = getattr(self._syntax, "can_be_rewrapped", False)

    def copy(self, span: Span, out: Recording) -> None:
        stream = self._camera.stream
        span = stream.span.within(span.start_ns, span.end_ns)
        wanted = span.slice_of(stream.all_rows["log_time"])
        run = self._run(wanted) if wanted.stop > wanted.start else wanted
        channel = stream.channels[0]
        replaced = (FROM, UNTIL, WIDTH, HEIGHT, LONGEST_GOP)
        metadata = {key: text for key, text in channel.metadata.items() if key not in replaced}
        if run != wanted and not self._camera.is_exact:  # depth is never encoded, so it keeps all
            metadata |= {FROM: str(span.start_ns), UNTIL: str(span.end_ns)}
        channel = Channel(channel.topic, "protobuf", VIDEO_SCHEMA, metadata)
        out.messages(channel, self._messages(run), compressed=False)

    def _run(self, wanted: slice) -> slice:
        """The packets that decode some pictures, which B-frames may put up to a keyframe later."""
        before = bisect.bisect_right(self._sound_from, wanted.start)
        start = self._keyframes[before - 1] if before else 0
        if self._in_order:
            return slice(start, wanted.stop)
        after = bisect.bisect_left(self._keyframes, wanted.stop)
        end = self._keyframes[after] if after < len(self._keyframes) else None
        return slice(start, end or len(self._camera.stream.all_rows))

    def _messages(self, run: slice) -> Iterator[Message]:
        """Each keyframe gets the headers, which the recording may have held only once."""
        times = self._camera.stream.all_rows["log_time"][run].tolist()
        packets = self._camera.packets(self._camera.decoding_order[run])
        for time, packet in zip(times, packets, strict=True):
            data = self._read(packet).data or getattr(packet, "data", b"")
            at = packet.envelope
            yield (
                time,
                compressed_video(at.stamp_ns, at.frame_id, data, CODECS[self._syntax.decoder]),
            )

    def _read(self, packet: Packet | Dropped) -> Coded:
        with suppress(DecodeError):
            if isinstance(packet, Packet):
                return self._syntax.read(packet.data)
        return Coded()
