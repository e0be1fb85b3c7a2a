"""A manifest as numbered episodes of one layout, which a format writes one by one."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

import numpy as np

from hflow.curate.rows import Rows
from hflow.errors import UsageError
from hflow.exporters.aligned.account import Account, Line
from hflow.exporters.aligned.entry import Entry
from hflow.exporters.aligned.facts import facts_of
from hflow.exporters.aligned.layout import Layout
from hflow.exporters.aligned.splits import by_split
from hflow.exporters.aligned.survey import survey
from hflow.exporters.job import Job
from hflow.importers.recording import TASK

Result = TypeVar("Result")


class Dataset:
    def __init__(self, job: Job) -> None:
        """Every row is looked at now. Raises unless all of them can be exported."""
        self._job = job
        table, self._split_names = by_split(job)
        self._rows = Rows(table)
        self._layout = layout = Layout.of(self._rows, job)
        self.fps = layout.fps
        self.cameras = layout.sizes
        """The width and height of each."""
        self.vectors = {n: list(map(job.pseudonyms.topic, c)) for n, c in layout.columns.items()}
        """The columns of each."""
        self.marks_held = job.options.gaps == "hold"
        self.facts = facts_of(table, job)
        self.account = Account(layout, job)
        self._lengths = survey(self._rows, layout, job)
        self._first_indexes = np.cumsum([0, *map(len, self._lengths)]).tolist()
        self._first_frames = np.cumsum([0, *map(sum, self._lengths)]).tolist()
        self.episodes: int = self._first_indexes[-1]
        self.frames: int = self._first_frames[-1]
        self.longest = max(map(max, self._lengths))
        self.splits: dict[str, range] = {}
        """The indexes of each one's episodes."""
        for at, split in enumerate(table["split"].to_pylist()):
            name, (start, end) = self._split_names[split], self._first_indexes[at : at + 2]
            self.splits[name] = range(self.splits.get(name, [start])[0], end)
        job.report.episodes, job.report.frames = self.episodes, self.frames

    def each(
        self, write: Callable[[Entry], Result], optional_topics: Collection[str] = ()
    ) -> Iterator[Result]:
        """`write` of every episode, in order. It runs on several threads."""

        def write_row(at: int) -> tuple[list[Result], list[Line], list[int], int]:
            row, (facts,) = self._rows[at], self.facts.slice(at, 1).to_pylist()
            index, frame = self._first_indexes[at], self._first_frames[at]
            results, lines = [], []
            with self._layout.open(row, {TASK, *optional_topics}) as tracks:
                takes, gaps = tracks.align(self.fps, self._job.options.gaps)
                split = self._split_names[row.split]
                is_whole = row.clip is None and len(takes) == 1 and (self.marks_held or not gaps)
                for take in takes:
                    entry = Entry(
                        index, frame, split, row, facts, take, is_whole, self._layout, self._job
                    )
                    results.append(write(entry))
                    lines.append(Line.of(entry))
                    index, frame = index + 1, frame + len(take)
                lost = tracks.rows_outside(takes, self.fps)
            return results, lines, [gap.end_ns - gap.start_ns for gap in gaps], lost

        written = self._job.each("writing", write_row, range(len(self._rows)))
        for results, lines, gaps_ns, lost in written:
            self.account.add(lines, gaps_ns, lost)
            yield from results

    def close(self) -> None:
        """Add the account to the report and to the folder."""
        self.account.close(self.splits)


def require_distinct(keys: Iterable[str]) -> None:
    """A format's own keys with those that the user named. None may be another's folder."""
    for key, following in itertools.pairwise(sorted(f"{key}/" for key in keys)):
        if following.startswith(key):
            raise UsageError(
                f"two things would be stored as {key[:-1]}. Rename one in --extra or --camera"
            )
