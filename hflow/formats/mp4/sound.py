"""A topic of sound as unbroken samples that start and end with a video.

Players do not wait at a gap in a sound track, so silence stands in for whatever is missing.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from hflow.episode import Episode
from hflow.errors import DecodeError
from hflow.formats.mp4.videos import VideoClock
from hflow.units import SECOND
from hflow.video.mp4 import SAMPLE_RATE, Samples, Sound

SCHEMAS = ("/CompressedAudio", "/RawAudio")
CODECS = {"mp4a.40.2": "aac", "opus": "opus"}
MOST_DRIFT = SAMPLE_RATE // 20
"""Within so many samples of its log time, a message follows straight on from the one before."""


def sound_topics(episode: Episode) -> list[str]:
    """All that look like sound, with those first whose schema says how to decode them."""
    schemas = {name: each.schema for name, each in episode.topics.items() if each.count}
    found = (name for name, schema in schemas.items() if "Audio" in schema)
    return sorted(found, key=lambda name: (not schemas[name].endswith(SCHEMAS), name))


class SoundTrack:
    def __init__(self, episode: Episode, topic: str) -> None:
        self._episode, self._topic = episode, topic
        self.has_losses = False
        """Whether any message so far did not decode."""

    def beside(self, clock: VideoClock, end_ns: int) -> Sound | None:
        """None if nothing decodes. Nothing is heard from `end_ns` on."""
        frames = self._frames()
        if (first := next(frames, None)) is None:
            return None
        channels = min(first[1].layout.nb_channels, 2)
        length = round(clock.seconds(min(clock.end_ns, end_ns)) * SAMPLE_RATE)
        pieces = _resampled(itertools.chain([first], frames), channels)
        placed = ((round(clock.seconds(time_ns) * SAMPLE_RATE), own) for time_ns, own in pieces)
        return Sound(channels, _unbroken(placed, channels, length)) if length > 0 else None

    def _frames(self) -> Iterator[tuple[int, av.AudioFrame]]:
        """Each with its log time."""
        stream = self._episode._stream(self._topic)
        if not stream.schema.endswith(SCHEMAS):
            self.has_losses = True
            return
        decoders: dict[str, av.AudioCodecContext] = {}
        rows = stream.all_rows[stream.span.slice_of(stream.all_rows["log_time"])]
        for batch in stream.file.read(rows):
            heads = batch.heads[["channel", "log_time"]].tolist()
            for (channel, time_ns), payload in zip(heads, batch.payloads, strict=True):
                try:
                    frames = _decoded(stream.decoder(channel).decode(payload), decoders)
                except (DecodeError, av.FFmpegError, ValueError, KeyError):
                    frames, self.has_losses = [], True
                for frame in frames:
                    yield time_ns, frame
                    time_ns += frame.samples * SECOND // frame.sample_rate


def _decoded(message: Any, decoders: dict[str, av.AudioCodecContext]) -> list[av.AudioFrame]:
    kind, data = message["format"], bytes(message["data"])
    if not data:
        return []
    if kind != "pcm-s16":
        if kind not in decoders:
            decoder = av.CodecContext.create(CODECS[kind], "r")
            assert isinstance(decoder, av.AudioCodecContext)
            decoders[kind] = decoder
        return decoders[kind].decode(av.Packet(data))
    channels, rate = message["number_of_channels"], message["sample_rate"]
    if not (channels and 0 < rate < 2**31):
        raise DecodeError("the sound has no rate or no channels")
    samples = np.frombuffer(data, "<i2").reshape(-1, channels).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(samples, "s16", f"{channels}c")
    frame.sample_rate = rate
    return [frame]


def _resampled(
    frames: Iterator[tuple[int, av.AudioFrame]], channels: int
) -> Iterator[tuple[int, Samples]]:
    def kind(timed: tuple[int, av.AudioFrame]) -> tuple[str, str, int]:
        return timed[1].format.name, timed[1].layout.name, timed[1].sample_rate

    for _, alike in itertools.groupby(frames, kind):
        resampler = av.AudioResampler("fltp", f"{channels}c", SAMPLE_RATE)
        for time_ns, frame in alike:
            frame.pts = None
            for resampled in resampler.resample(frame):
                yield time_ns, np.asarray(resampled.to_ndarray(), np.float32)


def _unbroken(
    pieces: Iterator[tuple[int, Samples]], channels: int, length: int
) -> Iterator[Samples]:
    """`length` samples, from pieces that each say at which sample they are due."""
    written, follows_at = 0, None
    for due, samples in pieces:
        start = due if follows_at is None or abs(due - follows_at) > MOST_DRIFT else follows_at
        if start >= length:
            break
        yield from _silence(channels, start - written)
        follows_at, written = start + samples.shape[1], max(written, start)
        if (wanted := samples[:, written - start : length - start]).size:
            yield wanted
            written += wanted.shape[1]
    yield from _silence(channels, length - written)


def _silence(channels: int, count: int) -> Iterator[Samples]:
    for done in range(0, count, SAMPLE_RATE):
        yield np.zeros((channels, min(count - done, SAMPLE_RATE)), np.float32)
