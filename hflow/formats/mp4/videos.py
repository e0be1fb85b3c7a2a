"""One camera of an episode or a clip as an MP4, and the clock of that video."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from hflow.align.video import AlignedVideo
from hflow.episode import Episode
from hflow.episode.series import Times
from hflow.units import SECOND
from hflow.video import h264, nal
from hflow.video.encoder import AccessUnit
from hflow.video.mp4 import LONGEST_FRAME_TICKS, TICKS_PER_SECOND, Sound, write_mp4
from hflow.video.records import Envelope, Packet
from hflow.video.settings import SECOND_GENERATION

PLAYABLE_PROFILES = (66, 77, 100)
"""H.264's Baseline, Main and High. Few players show the others."""
LONGEST_FRAME_NS = LONGEST_FRAME_TICKS * SECOND // TICKS_PER_SECOND


@dataclass(frozen=True)
class VideoClock:
    """Log times as seconds of a video, in which no frame lasts across a step of the clock."""

    start_ns: int
    end_ns: int
    """Where the last frame ends."""
    skipped: list[tuple[int, int]]
    """The spans of log time that the video does not have."""

    @classmethod
    def of(cls, times_ns: Times, period_ns: float) -> Self:
        steps = np.flatnonzero(np.diff(times_ns) > LONGEST_FRAME_NS)
        skipped = [(int(times_ns[at]) + LONGEST_FRAME_NS, int(times_ns[at + 1])) for at in steps]
        return cls(int(times_ns[0]), int(times_ns[-1]) + round(period_ns), skipped)

    @property
    def duration_s(self) -> float:
        return self.seconds(self.end_ns)

    def seconds(self, time_ns: int) -> float:
        """Negative before the first frame."""
        lost_ns = sum(min(time_ns, end) - start for start, end in self.skipped if start < time_ns)
        return (time_ns - self.start_ns - lost_ns) / SECOND


class Video(NamedTuple):
    width: int
    height: int
    frames: int
    encoded: int
    """How many of the frames could not be copied."""


def frame_times(episode: Episode, topic: str) -> Times:
    """Without any frame that a trim would carry in from before its start."""
    stream = episode._stream(topic)
    times_ns = stream.all_rows["log_time"].astype(np.int64)
    return times_ns[stream.span.slice_of(times_ns)]


def write_video(
    episode: Episode, topic: str, sound: Sound | None, path: Path, checkpoint: Callable[[], None]
) -> Video:
    camera, times_ns = episode._camera(topic), frame_times(episode, topic)
    assert camera.canonical_layout
    video = AlignedVideo(episode, topic, np.arange(len(times_ns)), checkpoint)
    if can_copy := _is_playable(episode, topic):
        units = video.access_units(camera.period_ns)
    else:
        units = video._encoded(video._runs(), SECOND_GENERATION, camera.period_ns)
    timed = (
        AccessUnit(Envelope(int(time_ns), 0, 0, 0, ""), unit.data, unit.keyframe)
        for unit, time_ns in zip(units, times_ns, strict=True)
    )
    write_mp4(timed, camera.period_ns, path, sound)
    width, height = (side + side % 2 for side in camera.canonical_layout[:2])
    return Video(width, height, len(times_ns), video.encoded if can_copy else len(times_ns))


def _is_playable(episode: Episode, topic: str) -> bool:
    camera = episode._camera(topic)
    first = next(camera.packets(camera.stream.all_rows[:1]))
    units = nal.split(first.data) if isinstance(first, Packet) else ()
    return all(unit[1] in PLAYABLE_PROFILES for unit in units if unit[0] & 31 == h264.SPS)
