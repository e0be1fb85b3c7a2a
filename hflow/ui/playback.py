"""What the player needs of a canonical file: its timeline, its cameras and its curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hflow.catalog.records import Row
from hflow.episode import ACTION, Episode, Roles
from hflow.episode.camera import ASSUMED_PERIOD_NS, HEIGHT, LONGEST_GOP, WIDTH, Camera
from hflow.episode.clock import extent
from hflow.episode.decoding import series_of
from hflow.episode.derived import stored_streams
from hflow.episode.series import Series, Times
from hflow.episode.stream import WHOLE
from hflow.episode.window import open_window, outline_of
from hflow.message_tables.schemas import LOG_LEVELS
from hflow.store import Location
from hflow.units import SECOND, typical_period_ns
from hflow.video.mp4 import LONGEST_FRAME_TICKS, TICKS_PER_SECOND

LONGEST_SILENCE_NS, SHORTENED_S = 60 * SECOND, 1.0
MOST_CURVES, MOST_BUCKETS = 32, 1000
NOT_CURVES = ("Image", "Video", "PointCloud", "Scan", "Grid", "Log", "String", "Marker", "Audio")
"""Words in the names of schemas that are not worth offering as curves."""


@dataclass(frozen=True, eq=False)
class PlaybackTimeline:
    """An episode's log times as seconds on the page, with any long silence cut short.

    Otherwise a clock that leapt ahead would squeeze the whole recording into its two ends.
    """

    start_ns: int
    elapsed_ns: Times
    """Since the start, at both ends of each stretch of messages."""
    shown_s: NDArray[np.float64]

    @classmethod
    def of(cls, streams: Sequence[Times]) -> Self:
        start_ns, end_ns, _ = extent(streams)
        times = np.unique(np.clip(np.concatenate([*streams, [start_ns]]), start_ns, end_ns))
        breaks = np.flatnonzero(np.diff(times) > LONGEST_SILENCE_NS)
        elapsed_ns = times[[0, *np.column_stack([breaks, breaks + 1]).flat, -1]] - start_ns
        lengths_s = np.diff(elapsed_ns) / SECOND
        lengths_s[1::2] = SHORTENED_S
        return cls(start_ns, elapsed_ns, np.cumsum([0, *lengths_s]))

    @property
    def duration_s(self) -> float:
        return float(self.shown_s[-1])

    def seconds(self, times_ns: ArrayLike) -> NDArray[np.float64]:
        elapsed_ns = np.asarray(times_ns, np.int64) - self.start_ns
        return np.asarray(np.interp(elapsed_ns, self.elapsed_ns, self.shown_s))

    def log_time(self, seconds: float) -> int:
        """The timeline's end is just past the last message, as a half-open span needs."""
        elapsed_ns = round(float(np.interp(seconds, self.shown_s, self.elapsed_ns)))
        return self.start_ns + elapsed_ns + (seconds >= self.duration_s)


def open_topics(file: Location, topics: list[str] | None) -> Episode:
    """Read by range, so that no more of a file in a bucket is fetched than these topics take."""
    return open_window(file, WHOLE, WHOLE, topics)


@dataclass(frozen=True)
class Playback:
    file: Location
    timeline: PlaybackTimeline
    cameras: list[Row]
    stills: list[str]
    """Depth and lossless cameras, which have no video."""
    frame_times: dict[str, Times]
    """Of both kinds of camera."""
    fields: dict[str, str]
    """For each topic that has curves, where its numbers are. Joints come first."""
    log_topics: list[str]

    @classmethod
    @lru_cache(64)
    def of(cls, file: Location) -> Self:
        with open_topics(file, None) as episode:
            channels = outline_of(file).channels.values()
            layouts = {c.topic: c.metadata for c in channels if LONGEST_GOP in c.metadata}
            times = {topic: episode.log_times(topic) for topic in episode.topics}
            topics = {name: topic for name, topic in episode.topics.items() if topic.count}
            sources = sorted(Roles(episode).to_check(), key=lambda each: each.role == ACTION)
            joints = [(each.topic, each.field) for each in sources]
            others = {
                name: ""
                for name, topic in topics.items()
                if topic.count > 1 and not any(word in topic.schema for word in NOT_CURVES)
            }
            stills = [t for t in topics if t not in layouts and Camera.of(episode._stream(t))]
        timeline = PlaybackTimeline.of(list(times.values()))
        filmed = sorted(layouts.keys() & topics)
        cameras = [
            {"topic": t, "width": int(layouts[t][WIDTH]), "height": int(layouts[t][HEIGHT])}
            | _timing(times[t], timeline)
            for t in filmed
        ]
        frame_times = {topic: np.ascontiguousarray(times[topic]) for topic in (*filmed, *stills)}
        fields = dict(joints) | others | dict(joints)
        log_topics = [name for name, topic in topics.items() if topic.schema in LOG_LEVELS]
        return cls(file, timeline, cameras, stills, frame_times, fields, log_topics)

    def series(self, topic: str) -> Series:
        with open_topics(self.file, [topic]) as episode:
            return episode.series(topic, self.fields.get(topic, ""))

    def curves(self, series: Series) -> Row:
        seconds = self.timeline.seconds(series.times_ns).round(4)
        telling = [at for at, name in enumerate(series.names) if ".header." not in f".{name}"]
        curves = []
        for at in telling[:MOST_CURVES]:
            present = series.present[:, at]
            values = series.values[present, at]
            kept = _extremes(values)
            x, y = seconds[present][kept].tolist(), values[kept].tolist()
            curves.append({"name": series.names[at], "x": x, "y": y})
        return {"curves": curves, "left_out": len(telling) - len(curves)}


def derived_series(file: Location) -> Series:
    """Of the file in which a step stored it."""
    ((topic, stream),) = stored_streams([file]).items()
    return series_of(topic, stream, "value")


def video_seconds(times_ns: Times) -> NDArray[np.float64]:
    """Where a camera's MP4 has each of its frames."""
    waits_s = np.diff(times_ns, prepend=times_ns[0]) / SECOND
    return np.asarray(np.minimum(waits_s, LONGEST_FRAME_TICKS / TICKS_PER_SECOND).cumsum())


def _timing(times_ns: Times, timeline: PlaybackTimeline) -> Row:
    """`anchors` pairs the timeline's seconds with the video's, wherever the two part company."""
    shown_s, video_s = timeline.seconds(times_ns), video_seconds(times_ns)
    parts = [0, *np.flatnonzero(np.abs(np.diff(shown_s - video_s)) > 1e-3) + 1]
    return {
        "anchors": np.column_stack([shown_s, video_s])[parts].tolist(),
        "last_s": float(shown_s[-1]),
        "period_s": (typical_period_ns(times_ns) or ASSUMED_PERIOD_NS) / SECOND,
    }


def _extremes(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Where each of some equal runs is lowest and highest, so that thinning hides no spike."""
    size = -(-len(values) // MOST_BUCKETS)
    if size <= 2:
        return np.arange(len(values))
    runs = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(0, runs.size, size)
    return np.unique(np.concatenate([starts + runs.argmin(1), starts + runs.argmax(1)]))
