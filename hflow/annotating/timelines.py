"""From an annotator's seconds and frame numbers to an episode's log times.

An annotator may have watched the source or the canonical episode. Where a trim or a lost frame
makes that matter, the user has to say which.
"""

import re
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Timeline:
    start_ns: int
    end_ns: int
    frames: dict[str, Times]
    """The log times of each topic along which frames may be counted."""

    @classmethod
    def of(cls, episode: Episode, topic: str | None) -> Self:
        if topic is not None and topic not in episode.topics:
            raise UsageError(f"it has no topic {topic!r}. {choices(topic, episode.topics)}")
        topics = [topic] if topic else episode.cameras
        frames = {each: episode.log_times(each) for each in topics if episode.topics[each].count}
        return cls(episode.start_ns, episode.end_ns, frames)

    def span_of_times(self, cells: dict[str, str]) -> tuple[int, int]:
        """`cells` are a start and an end, by the names of their columns."""
        start_ns, end_ns = (log_time_in(key, cell, self.start_ns) for key, cell in cells.items())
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
        """By the first camera, unless the others would put it elsewhere by half a frame or more."""
        if not self.frames:
            raise UsageError("it has no camera. Say whose messages are the frames with --topic")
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
        return int(times_ns[first]), int(times_ns[after]) if after < len(
            times_ns
        ) else self.end_ns + 1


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
