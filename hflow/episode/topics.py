"""An episode's topics by name, and what has been learnt of them. An edit makes a new set."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from hflow.episode.camera import Camera
from hflow.episode.carried import prefer_carried
from hflow.episode.clock import extent
from hflow.episode.columns import ColumnStore
from hflow.episode.spill import Spill
from hflow.episode.stream import Stream
from hflow.episode.transcode import Transcoder
from hflow.episode.values import Topic
from hflow.errors import NotFoundError, UsageError, choices
from hflow.video.signals import Columns, Signals, completed


class TopicSet:
    def __init__(
        self, uri: str, streams: Mapping[str, Stream], signals: Mapping[str, Columns] = {}
    ) -> None:
        """`signals` are those that were stored for its cameras at ingest."""
        self.uri = uri
        self.streams: Mapping[str, Stream] = dict(sorted(streams.items()))
        self._cameras: dict[str, Camera | None] = {}
        self._signals = dict(signals)
        self._columns: dict[tuple[str, str], ColumnStore] = {}
        self._spill = Spill()

    @cached_property
    def descriptions(self) -> dict[str, Topic]:
        return {
            name: Topic(name, s.schema, s.channels[0].message_encoding, len(s.rows), s.is_latched)
            for name, s in self.streams.items()
        }

    @cached_property
    def extent_ns(self) -> tuple[int, int, int]:
        """Start, end and duration."""
        return extent([stream.log_times for stream in self.streams.values()])

    @property
    def video_topics(self) -> tuple[str, ...]:
        found = {topic: self._find_camera(topic) for topic in self.streams}
        return tuple(topic for topic, camera in found.items() if camera and not camera.is_exact)

    def with_added(self, streams: Mapping[str, Stream]) -> "TopicSet":
        """Unlike an edit, this leaves the cameras as they are, so their signals still hold."""
        return TopicSet(self.uri, {**self.streams, **streams}, self._signals)

    def stream(self, topic: str) -> Stream:
        if topic not in self.streams:
            raise NotFoundError(
                f"{self.uri} has no topic {topic!r}. {choices(topic, self.streams)}"
            )
        return self.streams[topic]

    def camera(self, topic: str) -> Camera:
        if camera := self._find_camera(topic):
            return camera
        raise UsageError(
            f"{self.uri}: {topic} ({self.stream(topic).schema}) holds no images in a known "
            "format. Say where they are and what they are with as_camera(topic, data=, format=)."
        )

    def video_camera(self, topic: str) -> Camera:
        camera = self.camera(topic)
        if camera.is_exact:
            raise UsageError(f"{topic} is depth or lossless, so it stays as it is; use frames()")
        return camera

    def signals(self, topic: str) -> Signals:
        """An array that can be written to is the caller's own."""
        signals = completed(self._signals.get(topic, {}), lambda: self._measure_signals(topic))
        self._signals[topic] = signals.columns()
        own = {
            name: array.copy() for name, array in signals.columns().items() if array.flags.writeable
        }
        return replace(signals, **own)

    def columns(self, topic: str, field: str) -> ColumnStore:
        if (topic, field) not in self._columns:
            self._columns[topic, field] = ColumnStore(topic, self.stream(topic), field, self._spill)
        return self._columns[topic, field]

    def _find_camera(self, topic: str) -> Camera | None:
        if topic not in self._cameras:
            self._cameras[topic] = Camera.of(self.stream(topic))
        return self._cameras[topic]

    def _measure_signals(self, topic: str) -> Signals:
        camera = self.video_camera(topic)
        transcoder = Transcoder(camera, None)
        list(transcoder.feed(camera.packets()))
        list(transcoder.flush())
        return prefer_carried(camera, transcoder.meter.signals())
