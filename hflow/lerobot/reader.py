"""The two names that LeRobot asks of a storage format: `localize_root` and `DATASET_READER`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.datasets.dataset_reader import BaseDatasetReader
from lerobot.datasets.feature_utils import check_delta_timestamps, get_delta_indices
from lerobot.datasets.utils import resolve_episode_indices

from hflow.align.episode import SUBTASK
from hflow.dataset.index import ROWS
from hflow.dataset.keys import image_key
from hflow.dataset.stream import Sample
from hflow.errors import UsageError, choices
from hflow.formats.lerobot import language
from hflow.lerobot.meta import Link, folder_for
from hflow.redaction import Redaction
from hflow.workspace import Workspace

OPTIONS = ("split", "features", "cache_gb", "cover", "blank")
log = logging.getLogger(__name__)


def localize_root(
    repo_id: str,
    root: str,
    revision: str | None = None,
    *,
    storage_options: Mapping[str, str] | None = None,
    **_: object,
) -> Path:
    """`root` is the workspace and `repo_id` the manifest. The split is `train` unless named."""
    options = storage_options or {}
    for name in options.keys() - OPTIONS:
        raise UsageError(f"hflow has no storage option {name!r}. {choices(name, OPTIONS)}")
    if revision:
        raise UsageError(f"a manifest has no revisions. Name its version in repo_id: {repo_id}@2")
    manifest = Workspace(root).manifest(repo_id)
    split = options.get("split", "train" if manifest.splits else None)
    cover, blank = (options.get(name, "").split() for name in ("cover", "blank"))
    dataset = manifest.dataset(
        split,
        features=options.get("features"),
        redaction=Redaction(cover, blank),
        **_cache_option(options),
    )
    log.info("Reading %s", dataset)
    return folder_for(dataset)


def _cache_option(options: Mapping[str, str]) -> dict[str, Any]:
    try:
        return {"cache_gb": float(options["cache_gb"])} if "cache_gb" in options else {}
    except (TypeError, ValueError):
        raise UsageError(
            f"the storage option cache_gb is {options['cache_gb']!r}; give a number of gigabytes"
        ) from None


class ManifestReader(BaseDatasetReader):  # type: ignore[misc]
    def __init__(
        self,
        *,
        meta: Any,
        episodes: list[int] | None,
        delta_timestamps: dict[str, list[float]] | None,
        image_transforms: Callable[[Any], Any] | None,
        tolerance_s: float,
        return_uint8: bool,
        depth_output_unit: str,
        storage_options: Mapping[str, str] | None = None,
        **_: object,
    ) -> None:
        self._dataset = Link.read(meta.root).dataset(**_cache_option(storage_options or {}))
        if len(self._dataset) != meta.total_frames:
            raise UsageError(
                f"{meta.root} describes episodes that have been revoked since. "
                "Start again with the workspace as the dataset's root."
            )
        if delta_timestamps:
            check_delta_timestamps(delta_timestamps, meta.fps, tolerance_s)
            steps = get_delta_indices(delta_timestamps, meta.fps)
            self._dataset = self._dataset._with_offsets(steps)
        self.episodes = resolve_episode_indices(episodes, meta.total_episodes)
        if self.episodes is not None and not self.episodes:
            raise UsageError(
                f"episodes is {episodes}, which chooses none of {self._dataset}. "
                f"Give numbers from 0 to {meta.total_episodes - 1}"
            )
        self.set_image_transforms(image_transforms)
        self._keeps_bytes, self._wants_metres = return_uint8, depth_output_unit == "m"
        self._lengths = np.array(meta.episodes["length"])
        self._firsts = np.cumsum(self._lengths) - self._lengths

    @property
    def num_frames(self) -> int:
        return len(self._dataset if self._chosen is None else self._chosen)

    @property
    def num_episodes(self) -> int:
        return len(self._lengths if self.episodes is None else self.episodes)

    @cached_property
    def absolute_to_relative_idx(self) -> dict[int, int] | None:
        chosen = self._chosen
        return None if chosen is None else {index: at for at, index in enumerate(chosen)}

    def get_item(self, idx: int) -> Sample:
        return self.get_items([idx])[0]

    def get_items(self, indices: Sequence[int]) -> list[Sample]:
        own = indices if self._chosen is None else [self._chosen[at] for at in indices]
        return list(map(self._as_item, self._dataset.__getitems__(own)))

    @cached_property
    def _chosen(self) -> list[int] | None:
        """The samples of `episodes`."""
        if self.episodes is None:
            return None
        ranges = ((self._firsts[e], self._lengths[e]) for e in sorted(set(self.episodes)))
        return [index for first, length in ranges for index in range(first, first + length)]

    def _as_item(self, sample: Sample) -> Sample:
        head = self._dataset._index.head
        item = {k: torch.as_tensor(v) for k, v in sample.items() if not isinstance(v, str)}
        for key in map(image_key, (*head.cameras, *head.depth)):
            item[key] = item[key].squeeze(0) if item[key].shape[:-3] == (1,) else item[key]
        for key in map(image_key, head.cameras):
            picture = item[key] if self._keeps_bytes else item[key] / 255
            item[key] = self._image_transforms(picture) if self._image_transforms else picture
        for key in map(image_key, head.depth if self._wants_metres else ()):
            item[key] = item[key] / 1000
        if head.subtasks is not None:
            subtasks = self._subtasks_of(int(sample["episode_index"]), head.subtasks)
            item |= {language.PERSISTENT: subtasks, language.EVENTS: []}
        return item | {"task": sample["task"]}

    def _subtasks_of(self, episode: int, words: Sequence[str]) -> list[dict[str, Any]]:
        first, length = self._dataset._rows[self._firsts[episode]], self._lengths[episode]
        numbers = self._dataset._index[ROWS][SUBTASK][first : first + length]
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        timestamps = (starts / self._dataset.fps).astype(np.float32)
        return language.entries_of([words[number] for number in numbers[starts]], timestamps)


DATASET_READER = ManifestReader
