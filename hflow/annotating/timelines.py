"""From an annotator's seconds and frame numbers to an episode's log times.

An annotator may have watched the source or the canonical episode. Where a trim or a lost frame
makes that matter, the user has to say which.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hflow.catalog import queries
from hflow.catalog.catalog import Catalog
from hflow.episode import Episode
from hflow.episode.series import Times
from hflow.errors import UsageError, choices
from hflow.importers.cutting import log_time_in
from hflow.run.ingest import opened_source
from hflow.run.sources.intake import take_in
from hflow.units import SECOND, typical_period_ns

SOURCE, CANONICAL = "source", "canonical"
OVERRUN_NS = SECOND
"""A span may end this much after its episode, as when a player rounds the length up."""
ROUNDING_NS = 501_000
"""A frame's time may be stated this much too late, in whole milliseconds."""


@dataclass(frozen=True)
class Timeline:
    start_ns: int
    """What seconds count from: the chosen topic's first message, or else the episode's."""
    end_ns: int
    frames: dict[str, Times]
    """The log times of each topic along which frames may be counted."""
    topics: tuple[str, ...]
    """All that the episode has."""

    @classmethod
    def of(cls, episode: Episode, topic: str | None) -> Self:
        if topic is not None and topic not in episode.topics:
            raise UsageError(f"it has no topic {topic!r}. {choices(topic, episode.topics)}")
        topics = [topic] if topic else episode.cameras
        frames = {each: episode.log_times(each) for each in topics if episode.topics[each].count}
        if topic and not frames:
            raise UsageError(f"its {topic} has no messages. Name another with --topic")
        start_ns = int(frames[topic][0]) if topic else episode.start_ns
        return cls(start_ns, episode.end_ns, frames, tuple(episode.topics))

    @cached_property
    def camera_delay_ns(self) -> int:
        """How late the last camera starts, if that is by more than a frame."""
        delays = ((int(t[0]) - self.start_ns, typical_period_ns(t)) for t in self.frames.values())
        return max((delay for delay, period in delays if delay > period), default=0)

    def span_of_times(self, cells: dict[str, str]) -> tuple[int, int]:
        """`cells` are a start and an end, by the names of their columns."""
        start_ns, end_ns = (self._log_time(key, cell) for key, cell in cells.items())
        if not self.start_ns - OVERRUN_NS <= start_ns <= self.end_ns or (
            end_ns > self.end_ns + OVERRUN_NS
        ):
            lasts_s = (self.end_ns - self.start_ns) / SECOND
            raise UsageError(
                f"it is not inside the episode, which lasts {lasts_s:g} s. "
                "If those are frames, call the columns start_frame and end_frame"
            )
        return start_ns, end_ns

    def span_of_frames(self, first: int, after: int) -> tuple[int, int]:
        """It holds those frames of every camera, which must agree to within half a frame."""
        if not self.frames:
            raise UsageError(
                "the episode has no camera. Say whose messages are the frames with --topic. "
                + choices("", self.topics)
            )
        (topic, times_ns), *_ = self.frames.items()
        if after > len(times_ns):
            raise UsageError(f"{topic} has only {len(times_ns):,} frames, which count from 0")
        for other, own_ns in self.frames.items():
            ends = [first, after - 1]
            apart_ns = abs(own_ns[ends] - times_ns[ends]).max() if after <= len(own_ns) else np.inf
            if apart_ns > typical_period_ns(times_ns) / 2:
                raise UsageError(
                    f"{topic} and {other} have those frames at different times. Say which was "
                    "annotated with --topic"
                )
        return self._earliest(first), self._earliest(after)

    def _earliest(self, frame: int) -> int:
        found = (int(times[frame]) for times in self.frames.values() if frame < len(times))
        return min(found, default=self.end_ns + 1)

    def _log_time(self, key: str, cell: str) -> int:
        """At 30 Hz, 0.267 s means frame 8, though that comes a little earlier."""
        time_ns = log_time_in(key, cell, self.start_ns)
        if key.endswith("_ns") or time_ns > self.end_ns + OVERRUN_NS:
            return time_ns
        near = (t[np.searchsorted(t, time_ns - ROUNDING_NS) :][:1] for t in self.frames.values())
        return min([time_ns, *(int(each) for own in near for each in own)])


def frame_number(key: str, cell: str) -> int:
    if not (whole := re.fullmatch(r"(\d{1,12})([.,]0{1,2})?", cell)):
        raise UsageError(f"{key} is {cell!r}; give a whole number, counted from 0")
    return int(whole[1])


def timelines_of(
    catalog: Catalog, episode_id: str, topic: str | None, chosen: str | None
) -> list[Timeline]:
    """The one that was chosen. Otherwise the canonical one, and the source's if that may differ."""
    reader = catalog.reader_of(episode_id)
    canonical = queries.canonical_files(reader, [episode_id]).get(episode_id)
    if canonical is None:
        raise UsageError(f"episode {episode_id} has no canonical file; `hflow show` says why")
    found = []
    losses = reader.fetch("SELECT 1 FROM topics WHERE messages_in <> messages_out LIMIT 1")
    if chosen != SOURCE or not losses:
        with Episode.open((catalog.store / canonical.object).uri) as episode:
            found.append(Timeline.of(episode, topic))
    if chosen != CANONICAL and losses:
        files = take_in(reader, None, episodes=[episode_id]).files.get(episode_id)
        if not files:
            raise UsageError(
                "ingest left out some of the recording, whose source is gone. Put it back, or give "
                f"--timeline {CANONICAL} if the file counts in the canonical episode"
            )
        names = reader.fetch("SELECT source_topic FROM topics WHERE topic = ?", topic)
        with opened_source(files[0], catalog.store) as source:
            found.append(Timeline.of(source, names[0]["source_topic"] if names else topic))
    return found
