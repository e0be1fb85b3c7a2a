"""One episode of an export or a dataset: its numbers, pictures and words, row by row."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hflow.align.columns import Floats
from hflow.align.depth import Depth
from hflow.align.facts import Fact
from hflow.align.layout import Layout
from hflow.align.parts import ABSOLUTE
from hflow.align.spans import AlignedSpan, EpisodeStreams, StreamGap
from hflow.align.streams import STATE, Source
from hflow.align.video import AlignedVideo
from hflow.curate.rows import Row, topics_of
from hflow.episode import Roles
from hflow.episode.derived import DERIVED
from hflow.episode.endings import ENDING_CUT, Endings, is_ending
from hflow.episode.metadata import field_name
from hflow.episode.series import Times, neighbours
from hflow.errors import DecodeError
from hflow.importers.registry import importer_of
from hflow.importers.writer import TASK
from hflow.units import SECOND

Floats32 = NDArray[np.float32]
HELD = "held"
"""The column that `--gaps hold` adds."""
SUBTASK = "subtask"


@dataclass(frozen=True)
class AlignedEpisode:
    row: Row
    span: AlignedSpan
    is_whole: bool
    """Neither a clip, nor a piece between gaps."""
    _layout: Layout
    _facts: dict[str, Fact]
    _reworded: Callable[[str], str] = str
    """Takes people's names out of text."""
    _checkpoint: Callable[[], None] = lambda: None
    index: int = 0
    first_frame: int = 0
    """Counted over the whole export."""
    split: str = ""

    def __len__(self) -> int:
        return len(self.span)

    @cached_property
    def vectors(self) -> dict[str, Floats32]:
        columns = self._layout.columns
        vectors = {name: _single(self.span._numbers(name, columns[name])) for name in columns}
        for name, (source, *others) in self.span._tracks.streams.vectors.items():
            is_alone = not others and len(columns[name]) == 1 and not source.how.joints
            if is_ending(source.topic) and is_alone and source.how.form in (None, ABSOLUTE):
                self._ending_on_last(source, vectors[name])
        return vectors

    @cached_property
    def facts(self) -> dict[str, Fact]:
        """Its metadata. The task is the one that it starts with."""
        first = next(filter(None, self._changing_tasks or ()), None)
        return self._facts | ({"task": first} if first and "task" in self._facts else {})

    @cached_property
    def cameras(self) -> dict[str, AlignedVideo]:
        return {name: self.span._video(name, self._checkpoint) for name in self._layout.sizes}

    def depth(self, camera: str) -> Iterator[Depth]:
        return self.span._depth(camera, self._checkpoint)

    @cached_property
    def tasks(self) -> list[str]:
        """For each row."""
        task = self.facts.get("task")
        tasks = self._changing_tasks or ["" if task is None else str(task)] * len(self)
        if self._layout.features._language == SUBTASK:
            return [subtask or task for subtask, task in zip(self.subtasks, tasks, strict=True)]
        return tasks

    @cached_property
    def subtasks(self) -> list[str]:
        """For each row, and empty where it has none. Of several, the last to start wins."""
        texts = np.full(len(self), "", object)
        for start_ns, end_ns, text in self.row.subtasks:
            texts[slice(*np.searchsorted(self._moments_ns, [start_ns, end_ns]))] = self._reworded(
                text
            )
        return list(texts)

    def words(self, topic: str) -> list[str] | None:
        """For each row, from a topic of text, or the field that importers make of a constant."""
        if topic not in topics_of(self.row):
            text = self.row.metadata.get(field_name(topic))
            return None if text is None else [self._reworded(text)] * len(self)
        return self._said_by(*self._texts_of(topic))

    def of_the_joints(self, field: str) -> Floats32 | None:
        """What comes beside the state's positions, such as their velocity, if all of it does."""
        beside = []
        for source in self.span._tracks.streams.vectors.get(STATE, ()):
            if not source.field.endswith("position") or source.how.form not in (None, ABSOLUTE):
                return None
            scale = source.how.scale if field == "velocity" else float(np.sign(source.how.scale))
            how = replace(source.how, scale=scale, full_turn=None)
            beside.append(Source(source.topic, source.field.removesuffix("position") + field, how))
        return self._optional(tuple(beside), self._layout.columns[STATE]) if beside else None

    def number(self, topic: str) -> Floats32 | None:
        """A topic of one number, such as a reward, if the episode has it for every row."""
        named = Roles(self.span._tracks.episode).source(topic)
        source = Source(named.topic, named.field)
        found = self._optional((source,), None)
        if found is None or found.shape[1] != 1:
            return None
        return self._ending_on_last(source, found)[:, 0]

    @property
    def overrides_tasks(self) -> bool:
        """Whether the field `task` takes the place of others that its source gave the frames."""
        is_passed_over = bool(self._recorded_tasks[1]) and not self._changing_tasks
        return is_passed_over and self._has_task_of_frames

    @cached_property
    def ending_cut(self) -> bool:
        """Whether a trim, a cut, a clip or a gap has left out the final done flag or reward."""
        if ENDING_CUT in self.row.metadata:
            return True
        if self.is_whole or not (topics := list(filter(is_ending, topics_of(self.row)))):
            return False
        with self.row._open_whole(topics) as whole:
            return bool(Endings(whole._topics.streams).lost_by(self._end_ns))

    @cached_property
    def _moments_ns(self) -> Times:
        """When each row's first picture was logged, so that words go with what it shows."""
        return (
            self.span._log_times(self.span._tracks.lead)
            if self._layout.sizes
            else self.span.times_ns
        )

    @property
    def _end_ns(self) -> int:
        """A row stands for the time until the next would be due."""
        due_ns = int(self.span.times_ns[-1]) + round(SECOND / self.span.fps)
        return min(due_ns, self.row.end_ns)

    def _ending_on_last(self, source: Source, values: Floats32) -> Floats32:
        """A lower rate would pass over the last sample, which has the final flag or reward.

        A derived series that is no mere flag has a value for each moment, and keeps it.
        """
        series = self.span._tracks.episode.series(source.topic, source.field)
        if source.topic.startswith(DERIVED) and len(np.unique(series.values)) > 2:
            return values
        if self.is_whole or series.times_ns[-1] < self._end_ns:
            values[-1] = series.values[-1] * source.how.scale
        return values

    @cached_property
    def _changing_tasks(self) -> list[str] | None:
        """Those that a source gave each frame, unless a label or the query has set another."""
        times_ns, texts = self._recorded_tasks
        if self.row.metadata.get("task") not in texts:
            return None
        return self._said_by(times_ns, texts)

    def _said_by(self, times_ns: Times, texts: list[str]) -> list[str] | None:
        latest, *_ = neighbours(times_ns, self.span.times_ns, "previous", None)
        return [self._reworded(texts[at]) for at in latest] if texts else None

    @cached_property
    def _recorded_tasks(self) -> tuple[Times, list[str]]:
        """All that the file has, with their times. None count if the query gives the task."""
        topic, metadata = self.span._tracks.episode.topics.get(TASK), self.row.metadata
        is_given = self.row.columns.get("task") not in (None, metadata.get("task"))
        is_text = topic and topic.schema.endswith("String")
        if is_text and not is_given and (self._has_task_of_frames or not self.is_whole):
            return self._texts_of(TASK)
        return np.empty(0, np.int64), []

    def _texts_of(self, topic: str) -> tuple[Times, list[str]]:
        with self.row._open_whole([topic]) as whole, suppress(DecodeError, KeyError):
            texts = whole.table(topic)["data"].to_pylist()
            return whole.log_times(topic), [(text or "").strip() for text in texts]
        return np.empty(0, np.int64), []

    @property
    def _has_task_of_frames(self) -> bool:
        importer = importer_of(self.row.metadata.get("imported_from", ""))
        return bool(importer and importer.has_task_topic)

    def _optional(
        self, sources: tuple[Source, ...], names: tuple[str, ...] | None
    ) -> Floats32 | None:
        found = self.span._optional_numbers(sources, names)
        return None if found is None else _single(found)


def _single(values: Floats) -> Floats32:
    with np.errstate(over="ignore"):  # the log tells of what is not finite
        return values.astype(np.float32)


@dataclass(frozen=True)
class AlignedRow:
    """What one row of a manifest becomes."""

    episodes: list[AlignedEpisode]
    gaps: list[StreamGap]
    lost: int
    """The count of rows that the leading stream has, and no episode covers."""

    @classmethod
    def of(cls, row: Row, tracks: EpisodeStreams, layout: Layout, facts: dict[str, Fact]) -> Self:
        rule = layout.features._gaps
        spans, gaps = tracks.align(layout.fps, rule)
        is_whole = row.clip is None and len(spans) == 1 and (rule == "hold" or not gaps)
        episodes = [AlignedEpisode(row, span, is_whole, layout, facts) for span in spans]
        return cls(episodes, gaps, tracks.rows_outside(spans, layout.fps))
