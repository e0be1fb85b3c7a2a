"""Write LeRobot. The two versions hold the same rows, and differ in how those lie in files."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hflow.align.episode import HELD, SUBTASK
from hflow.dataset.statistics import FeatureStatistics
from hflow.errors import UsageError, choices
from hflow.exporters.aligned_dataset import AlignedDataset
from hflow.exporters.job import ExportJob
from hflow.formats.lerobot import INFO, V3, LeRobotExporter, groot, language
from hflow.formats.lerobot.info import Feature, feature, features_of, totals_of, write_json
from hflow.formats.lerobot.pending import PendingEpisode
from hflow.formats.lerobot.rolling_files import LONGEST_EXACT_S
from hflow.formats.lerobot.v2_files import V2Files
from hflow.formats.lerobot.v3_files import V3Files
from hflow.units import plural


def write(job: ExportJob, options: LeRobotExporter) -> None:
    modality, features = groot.Modality.of(job), options.described(job.manifest)
    dataset = AlignedDataset(
        job, modality.extended(features) if modality else features, options.split
    )
    frames = FrameTables(dataset, options, modality)
    pooled = PooledStatistics(dataset, options.statistics_from)
    with ExitStack() as closer:
        is_v3 = options.version == V3
        files = (
            V3Files(job.folder, dataset, options, closer) if is_v3 else V2Files(job.folder, dataset)
        )
        for episode in dataset.each(
            lambda entry: PendingEpisode.of(entry, dataset, frames.word_columns, job.folder)
        ):
            numbers = frames.numbers_of(episode)
            files.add(episode, frames.table_of(episode, numbers), pooled.add(episode, numbers))
    for name, words in frames.words.items():
        files.add_words(name, list(words))
    totals = totals_of(
        dataset.facts, dataset.splits, dataset.frames, len(frames.words["task"]), dataset.fps
    )
    info = {"codebase_version": f"v{options.version}", **totals, **files.info()}
    write_json(job.folder / INFO, info | {"features": frames.features})
    write_json(job.folder / "meta/stats.json", pooled.stated())
    if modality:
        written = modality.written(dataset.streams, job.report.warnings.append)
        write_json(job.folder / groot.FILE, job.pseudonyms.value(written))
    _report(job, dataset, options)
    dataset.close()


class FrameTables:
    """The columns of the frame tables, and the numbers that words have been given so far."""

    def __init__(
        self, dataset: AlignedDataset, options: LeRobotExporter, modality: groot.Modality | None
    ) -> None:
        is_indexed = options.version != V3 or options.subtasks_as == "index"
        self._has_language = dataset.has_subtasks and not is_indexed
        self.word_columns = modality.word_columns if modality else {}
        self.words: dict[str, dict[str, int]] = {"task": {}}
        others: dict[str, Feature] = {key: feature("int64") for key in self.word_columns}
        if dataset.marks_held:
            others[HELD] = feature("bool")
        if self._has_language:
            others |= dict.fromkeys((language.PERSISTENT, language.EVENTS), language.FEATURE)
        elif dataset.has_subtasks:
            others[f"{SUBTASK}_index"], self.words[SUBTASK] = feature("int64"), {}
        padded = {name: (w + w % 2, h + h % 2) for name, (w, h) in dataset.cameras.items()}
        self.features = features_of(dataset.vectors, padded, dataset.depth, dataset.fps, others)
        self._types = {k: t for k, t in groot.OUTCOMES.items() if modality and k in self.features}
        for key, dtype in self._types.items():
            self.features[key]["dtype"] = dtype

    def numbers_of(self, episode: PendingEpisode) -> dict[str, NDArray[Any]]:
        columns = episode.columns | {"task_index": self._numbered("task", episode.tasks)}
        columns |= {key: self._numbered("task", words) for key, words in episode.words.items()}
        if SUBTASK in self.words:
            columns[f"{SUBTASK}_index"] = self._numbered(SUBTASK, episode.subtasks)
        return columns | {key: columns[key].astype(dtype) for key, dtype in self._types.items()}

    def table_of(self, episode: PendingEpisode, numbers: dict[str, NDArray[Any]]) -> pa.Table:
        columns = {key: _as_arrow(values) for key, values in numbers.items()}
        if self._has_language:
            columns |= language.columns_of(episode.subtasks, numbers["timestamp"])
        return pa.table(columns | episode.depth_columns())

    def _numbered(self, name: str, texts: list[str]) -> NDArray[np.int64]:
        known = self.words[name]
        return np.array([known.setdefault(text, len(known)) for text in texts], np.int64)


class PooledStatistics:
    def __init__(self, dataset: AlignedDataset, split: str | None) -> None:
        """Of all episodes, or of one of the manifest's splits."""
        names = {own or shown: shown for own, shown in dataset.split_names.items()}
        if split is not None and split not in names:
            raise UsageError(
                f"statistics_from is {split!r}, which is no split of this export. "
                + choices(split, names)
            )
        self._split = None if split is None else names[split]
        self._frames = dataset.frames_in(self._split)
        self._pooled: dict[str, FeatureStatistics] = {}
        self._pictures: set[str] = set()

    def add(self, episode: PendingEpisode, numbers: dict[str, NDArray[Any]]) -> dict[str, Any]:
        """Gives the episode's own."""
        own = {key: FeatureStatistics.of(v, len(v)) for key, v in numbers.items()} | episode.pixels
        self._pictures |= episode.pixels.keys()
        stated = {key: each.stated(key in self._pictures) for key, each in own.items()}
        for key, each in own.items() if self._split in (None, episode.split) else ():
            each.thin(self._frames, seed=episode.index)
            if self._pooled.setdefault(key, each) is not each:
                self._pooled[key].add(each)
        return stated

    def stated(self) -> dict[str, Any]:
        return {key: each.stated(key in self._pictures) for key, each in self._pooled.items()}


def _report(job: ExportJob, dataset: AlignedDataset, options: LeRobotExporter) -> None:
    notes, warnings, encoded = job.report.notes, job.report.warnings, dataset.log.encoded
    if dataset.cameras:
        copied = dataset.frames * len(dataset.cameras) - encoded
        notes.append(f"Video: {plural(copied, 'frame')} copied, {encoded:,} encoded again")
    if dataset.has_subtasks and options.version == V3 and options.subtasks_as == "language":
        notes.append("Subtasks need LeRobot 0.7. For 0.4, give --option subtasks_as=index")
    if dataset.cameras and dataset.longest / dataset.fps > LONGEST_EXACT_S:
        warnings.append(
            f"an episode lasts over {LONGEST_EXACT_S:,} s, where LeRobot's float32 times are "
            "coarse. Open the dataset with tolerance_s=0.005"
        )
    if len(dataset.splits) > 1:
        first, *others = dataset.splits
        typed = next(iter(dataset.split_names)) or first
        warnings.append(
            f"lerobot-train ignores splits, and would train on {' and '.join(others)} too. "
            f"Export one split by itself, as with --split {typed}"
        )


def _as_arrow(values: NDArray[Any]) -> pa.Array:
    """LeRobot wants a feature of one number as a scalar."""
    flat = pa.array(values.ravel())
    return (
        flat
        if len(flat) == len(values)
        else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
    )
