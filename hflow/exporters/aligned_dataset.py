"""A manifest as numbered episodes with the same features, which a format writes one by one.

The times and numbers of every row are surveyed first, so that a refusal comes before any writing.
"""

import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hflow.align import Features, facts
from hflow.align.episode import AlignedEpisode, AlignedRow
from hflow.align.layout import Layout
from hflow.align.log import AlignmentLog, EpisodeAlignment, RowAlignment
from hflow.align.survey import Survey
from hflow.curate.recipe import SPLITS
from hflow.curate.rows import SUBTASKS, Rows
from hflow.errors import UsageError
from hflow.exporters.job import ExportJob
from hflow.exporters.row_files import LISTING
from hflow.importers.writer import TASK
from hflow.units import plural
from hflow.version import __version__

Result = TypeVar("Result")

DESCRIPTION = "hflow_export.json"
UNASSIGNED = "unassigned"
LONGEST_NAME = 100


class AlignedDataset:
    def __init__(self, job: ExportJob, features: Features, split: str | None) -> None:
        """Every row is looked at now. Raises unless all of them can be exported."""
        self._job, named = job, job.pseudonyms.topic
        table, self.split_names = by_split(job, split)
        self._rows = Rows(table)
        self._layout = layout = Layout.of(job.manifest, features, named)
        self.fps = layout.fps
        self.cameras, self.depth = layout.sizes, layout.depth_sizes
        """The width and height of each."""
        self.vectors = {name: list(map(named, own)) for name, own in layout.columns.items()}
        """The columns of each."""
        self.streams = layout.streams
        self.marks_held = features._gaps == "hold"
        self.has_subtasks = SUBTASKS in table.column_names
        self.facts = facts_of(table, job)
        self.log = AlignmentLog(layout)
        survey = Survey(layout)
        self._lengths = [
            survey.add(each) for each in job.each("checking", survey.look_at, self._rows)
        ]
        survey.require_all_fit("nothing was written")
        job.report.notes += map(named, survey.notes())
        job.report.warnings += map(named, survey.warnings())
        self._first_indexes = np.cumsum([0, *map(len, self._lengths)]).tolist()
        self._first_frames = np.cumsum([0, *map(sum, self._lengths)]).tolist()
        self.episodes: int = self._first_indexes[-1]
        self.frames: int = self._first_frames[-1]
        self.longest = max(map(max, self._lengths))
        self.splits: dict[str, range] = {}
        """The indexes of each one's episodes."""
        for at, own in enumerate(table["split"].to_pylist()):
            name, (start, end) = self.split_names[own], self._first_indexes[at : at + 2]
            self.splits[name] = range(self.splits.get(name, [start])[0], end)
        job.report.episodes, job.report.frames = self.episodes, self.frames

    def frames_in(self, split: str | None) -> int:
        """In a split of the export, or in all of it."""
        lengths = [length for own in self._lengths for length in own]
        return self.frames if split is None else sum(lengths[at] for at in self.splits[split])

    def each(
        self, write: Callable[[AlignedEpisode], Result], optional_topics: Collection[str] = ()
    ) -> Iterator[Result]:
        """`write` of every episode, in order. It runs on several threads."""

        def write_row(at: int) -> tuple[list[Result], RowAlignment]:
            row, (own_facts,) = self._rows[at], self.facts.slice(at, 1).to_pylist()
            index, frame = self._first_indexes[at], self._first_frames[at]
            results, lines = [], []
            with self._layout.open(row, {TASK, *optional_topics}) as tracks:
                aligned = AlignedRow.of(row, tracks, self._layout, own_facts)
                for episode in aligned.episodes:
                    entry = replace(
                        episode,
                        _reworded=self._job.pseudonyms.text,
                        _checkpoint=self._job.raise_if_cancelled,
                        index=index,
                        first_frame=frame,
                        split=self.split_names[row.split],
                    )
                    results.append(write(entry))
                    lines.append(EpisodeAlignment.of(entry))
                    index, frame = index + 1, frame + len(entry)
            return results, RowAlignment(lines, aligned.gaps, aligned.lost)

        for results, alignment in self._job.each("writing", write_row, range(len(self._rows))):
            self.log.add(alignment)
            self._list(alignment.episodes)
            yield from results

    def close(self) -> None:
        """Add the log of alignment to the report, and describe the export in its folder."""
        report, pseudonyms, named = (
            self._job.report,
            self._job.pseudonyms,
            self._job.pseudonyms.topic,
        )
        sizes = [f"Split {n}: {plural(len(each), 'episode')}" for n, each in self.splits.items()]
        report.worst_alignment_ms = self.log.worst_ms
        report.notes[:0] = map(named, [*sizes * bool(self._job.manifest.splits), *self.log.notes()])
        report.warnings += map(named, self.log.warnings(LISTING))
        streams = self.streams
        description = {
            "hflow_version": __version__,
            "manifest": pseudonyms.text(report.manifest),
            "names": "kept" if pseudonyms.keeps_names else "pseudonymised",
            "fps": self.fps,
            "alignment": self.log.rule,
            "worst_alignment_ms": report.worst_alignment_ms,
            "gaps": self._layout.features._gaps,
            "splits": {name: len(episodes) for name, episodes in self.splits.items()},
            "cameras": {name: named(topic) for name, topic in streams.cameras.items()},
            "vectors": {n: [named(str(s)) for s in each] for n, each in streams.vectors.items()},
            "features": pseudonyms.value(self._layout.features.to_dict()),
            "warnings": report.warnings,
        }
        (self._job.folder / DESCRIPTION).write_bytes(json.dumps(description, indent=2).encode())

    def _list(self, episodes: list[EpisodeAlignment]) -> None:
        named = self._job.pseudonyms.topic
        with (self._job.folder / LISTING).open("a", encoding="ascii", newline="\n") as file:
            for episode in episodes:
                values = {
                    key: {named(t): n for t, n in value.items()} if type(value) is dict else value
                    for key, value in asdict(episode).items()
                }
                print(json.dumps(values), file=file)


def require_distinct(keys: Iterable[str]) -> None:
    """A format's own keys with those that the user named. None may be another's folder."""
    for key, following in itertools.pairwise(sorted(f"{key}/" for key in keys)):
        if following.startswith(key):
            raise UsageError(
                f"two things would be stored as {key[:-1]}. Rename one in --extra or --camera"
            )


def by_split(job: ExportJob, split: str | None = None) -> tuple[pa.Table, dict[str | None, str]]:
    """The rows, or one split's, and each split's name in the export.

    With no splits, everything is "train".
    """
    rows = facts.in_order_of_splits(job.manifest.table(split))
    found = pc.unique(rows["split"]).to_pylist()
    nameless = UNASSIGNED if found[1:] else SPLITS[0]
    names = {each: identifier(job.pseudonyms.topic(each or nameless)) for each in found}
    if len(set(names.values())) < len(names):
        raise UsageError(
            f"two splits would get the same name: {', '.join(names.values())}. "
            "Tell them apart by ASCII letters or digits, and curate again."
        )
    if found == [None]:
        _warn_of_mixed_splits(rows, job)
    return rows, names


def _warn_of_mixed_splits(rows: pa.Table, job: ExportJob) -> None:
    """Episodes that an imported dataset held out would be trained on."""
    theirs = pc.map_lookup(rows["metadata"], "source_split", "first").unique().drop_null()
    if len(theirs) > 1:
        listed = job.pseudonyms.topic(", ".join(sorted(theirs.to_pylist())))
        job.report.warnings.append(
            f"the source's splits ({listed}) are mixed into one. "
            "To keep them, curate with `source_split AS split`"
        )


def identifier(name: str) -> str:
    """TFDS is the strictest: it wants a letter first, and keeps "all" for itself."""
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:LONGEST_NAME]
    return plain if plain[:1].isalpha() and plain != "all" else f"set_{plain}".rstrip("_")


def facts_of(rows: pa.Table, job: ExportJob) -> pa.Table:
    found = job.pseudonyms.table(facts.facts_of(rows, job.manifest))
    return found.rename_columns(["source_episode_id", *found.column_names[1:]])
