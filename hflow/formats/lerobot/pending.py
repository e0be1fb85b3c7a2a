"""An episode that is encoded, and waits for its turn to go into the dataset's files."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hflow.align.depth import Depth, depth_files
from hflow.align.episode import HELD, AlignedEpisode
from hflow.align.facts import Fact
from hflow.dataset.keys import image_key, vector_key
from hflow.dataset.statistics import FeatureStatistics, some_pixels
from hflow.exporters.aligned_dataset import AlignedDataset

MOST_GLIMPSES = 16
IMAGES_AT_ONCE = 32
IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.utf8()})


@dataclass(frozen=True)
class PendingEpisode:
    index: int
    split: str
    columns: dict[str, NDArray[Any]]
    tasks: list[str]
    subtasks: list[str]
    words: dict[str, list[str]]
    """Further columns whose words are listed among the tasks."""
    facts: dict[str, Fact]
    clips: dict[str, Path]
    """An MP4 for each camera's key."""
    depth: dict[str, Path]
    """An Arrow file of PNG images for each depth camera's key."""
    pixels: dict[str, FeatureStatistics]

    @classmethod
    def of(
        cls,
        entry: AlignedEpisode,
        dataset: AlignedDataset,
        word_columns: Mapping[str, str | None],
        folder: Path,
    ) -> Self:
        counting = np.arange(len(entry), dtype=np.int64)
        columns = {
            **{vector_key(name): values for name, values in entry.vectors.items()},
            **({HELD: entry.span.held} if dataset.marks_held else {}),
            "timestamp": (counting / dataset.fps).astype(np.float32),
            "frame_index": counting,
            "episode_index": np.full_like(counting, entry.index),
            "index": counting + entry.first_frame,
        }
        words = {
            key: (entry.words(topic) or [""] * len(entry)) if topic else entry.tasks
            for key, topic in word_columns.items()
        }
        texts = entry.tasks, entry.subtasks, words, entry.facts
        pending = cls(entry.index, entry.split, columns, *texts, {}, {}, {})
        pending._write_pictures(entry, dataset, folder)
        return pending

    def __len__(self) -> int:
        return len(self.tasks)

    def depth_columns(self) -> dict[str, pa.ChunkedArray]:
        """They are read from the disk as they are used. Their files go once they are let go of."""
        columns = {}
        for key, path in self.depth.items():
            columns[key] = pa.ipc.open_file(pa.memory_map(str(path))).read_all().column(0)
            path.unlink()
        return columns

    def _write_pictures(self, entry: AlignedEpisode, dataset: AlignedDataset, folder: Path) -> None:
        for name, video in entry.cameras.items():
            key = image_key(name)
            self.clips[key] = folder / f"{entry.index}.{key}.mp4"
            video.write_mp4(self.clips[key], dataset.fps)
            pixels = np.concatenate([*map(some_pixels, video.glimpses(MOST_GLIMPSES))])
            self.pixels[key] = FeatureStatistics.of(pixels, len(entry))
        for name in dataset.depth:
            key = image_key(name)
            self.depth[key] = folder / f"{entry.index}.{key}.arrow"
            pixels = _write_depth(entry.depth(name), len(entry), self.depth[key])
            self.pixels[key] = FeatureStatistics.of(pixels, len(entry))


def _write_depth(maps: Iterator[Depth], count: int, path: Path) -> NDArray[np.float64]:
    """Gives some of the pixels."""
    pixels = []

    def sampled() -> Iterator[Depth]:
        for at, depth in enumerate(maps):
            if at % -(-count // MOST_GLIMPSES) == 0:
                pixels.append(some_pixels(depth))
            yield depth

    files, schema = depth_files(sampled()), pa.schema({"image": IMAGE})
    with path.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
        while images := [{"bytes": data} for data in itertools.islice(files, IMAGES_AT_ONCE)]:
            writer.write_batch(pa.record_batch([pa.array(images, IMAGE)], schema))
    return np.concatenate(pixels)
