"""One episode of an export, as a format sees it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hflow.curate.rows import Row
from hflow.episode.series import neighbours
from hflow.exporters.aligned.facts import Fact
from hflow.exporters.aligned.footage import Footage
from hflow.exporters.aligned.layout import Layout
from hflow.exporters.aligned.streams import STATE, Source
from hflow.exporters.aligned.takes import Floats, Take
from hflow.exporters.job import Job
from hflow.importers.recording import TASK

Floats32 = NDArray[np.float32]

HELD = "held"
"""The column that `--gaps hold` adds."""
WITH_A_TASK_FOR_EACH_FRAME = ("lerobot", "rlds", "aloha")


@dataclass(frozen=True)
class Entry:
    index: int
    first_frame: int
    """Counted over the whole export."""
    split: str
    row: Row
    facts: dict[str, Fact]
    take: Take
    is_whole: bool
    """Neither a clip, nor a piece between gaps."""
    _layout: Layout
    _job: Job

    def __len__(self) -> int:
        return len(self.take)

    @cached_property
    def vectors(self) -> dict[str, Floats32]:
        columns = self._layout.columns
        return {name: _single(self.take.numbers(name, columns[name])) for name in columns}

    @cached_property
    def cameras(self) -> dict[str, Footage]:
        return {name: self.take.footage(name, self._job.checkpoint) for name in self._layout.sizes}

    @cached_property
    def tasks(self) -> list[str]:
        """For each row."""
        task = self.facts.get("task")
        return self._changing_tasks() or ["" if task is None else str(task)] * len(self)

    def of_the_joints(self, field: str) -> Floats32 | None:
        """What comes beside the state's positions, such as their velocity, if all of it does."""
        sources = self._layout.streams.vectors.get(STATE, ())
        if not sources or not all(source.field.endswith("position") for source in sources):
            return None
        beside = [replace(s, field=s.field.removesuffix("position") + field) for s in sources]
        return self._optional(tuple(beside), self._layout.columns[STATE])

    def number(self, topic: str) -> Floats32 | None:
        """A topic of one number, such as a reward, if the episode has it for every row.

        A whole episode ends on its last sample, which a lower rate would pass over.
        """
        found = self._optional((Source(topic, ""),), None)
        if found is None or found.shape[1] != 1:
            return None
        if self.is_whole:
            found[-1] = self.take.tracks.episode.series(topic, "").values[-1]
        return found[:, 0]

    def _changing_tasks(self) -> list[str] | None:
        """Those that a source gave each frame, unless a label or the query has set another."""
        episode, metadata = self.take.tracks.episode, self.row.metadata
        topic, task = episode.topics.get(TASK), metadata.get("task")
        if not topic or metadata.get("imported_from") not in WITH_A_TASK_FOR_EACH_FRAME:
            return None
        if not topic.schema.endswith("String") or self.row.columns.get("task") not in (None, task):
            return None
        texts = [text.strip() for text in episode.table(TASK)["data"].to_pylist()]
        if not texts or (self.row.clip is None and task not in texts):
            return None
        latest, *_ = neighbours(episode.log_times(TASK), self.take.times_ns, "previous", None)
        return [self._job.pseudonyms.text(texts[at]) for at in latest]

    def _optional(
        self, sources: tuple[Source, ...], names: tuple[str, ...] | None
    ) -> Floats32 | None:
        found = self.take.optional_numbers(sources, names, self._layout.fps)
        return None if found is None else _single(found)


def _single(values: Floats) -> Floats32:
    with np.errstate(over="ignore"):  # the account tells of what is not finite
        return values.astype(np.float32)
