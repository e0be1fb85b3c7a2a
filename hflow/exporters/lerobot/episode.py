"""One episode's videos and frames, and its row of the episodes table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hflow.exporters.aligned.dataset import Dataset
from hflow.exporters.aligned.entry import HELD, Entry
from hflow.exporters.aligned.facts import Fact
from hflow.exporters.aligned.footage import Footage
from hflow.exporters.lerobot import meta
from hflow.exporters.lerobot.statistics import Summary

MOST_GLIMPSES, GLIMPSE_SIDE_PX = 16, 48


@dataclass(frozen=True)
class Draft:
    """An episode whose videos are written. Its frames wait for their tasks' numbers."""

    index: int
    columns: dict[str, NDArray[Any]]
    tasks: list[str]
    facts: dict[str, Fact]
    pixels: dict[str, Summary]


def write_videos(folder: Path, dataset: Dataset, entry: Entry) -> Draft:
    pixels = {}
    for name, footage in entry.cameras.items():
        key = meta.video_key(name)
        path = _vacant(folder, meta.VIDEO_PATH.format(video_key=key, **meta.place_of(entry.index)))
        footage.write_mp4(path, dataset.fps)
        pixels[key] = Summary.of(_some_pixels(footage), len(entry))
    counting = np.arange(len(entry), dtype=np.int64)
    columns = {
        **{meta.vector_key(name): values for name, values in entry.vectors.items()},
        **({HELD: entry.take.held} if dataset.marks_held else {}),
        "timestamp": (counting / dataset.fps).astype(np.float32),
        "frame_index": counting,
        "episode_index": np.full_like(counting, entry.index),
        "index": counting + entry.first_frame,
    }
    return Draft(entry.index, columns, entry.tasks, entry.facts, pixels)


def write_frames(folder: Path, draft: Draft, task_numbers: dict[str, int]) -> dict[str, Summary]:
    """Gives a summary of every feature."""
    numbers = [task_numbers.setdefault(task, len(task_numbers)) for task in draft.tasks]
    columns = draft.columns | {"task_index": np.array(numbers, np.int64)}
    table = pa.table({key: _as_arrow(values) for key, values in columns.items()})
    with _vacant(folder, meta.DATA_PATH.format(**meta.place_of(draft.index))).open("wb") as file:
        pq.write_table(table, file, compression="snappy", use_dictionary=False)
    return {key: Summary.of(values, len(values)) for key, values in columns.items()} | draft.pixels


def row_of(draft: Draft, summaries: dict[str, Summary], fps: float) -> dict[str, Any]:
    first, length = int(draft.columns["index"][0]), len(draft.tasks)
    place = meta.place_of(draft.index)
    video = {**place, "from_timestamp": 0.0, "to_timestamp": length / fps}
    return {
        "episode_index": draft.index,
        "tasks": list(dict.fromkeys(draft.tasks)),
        "length": length,
        **{f"data/{name}": number for name, number in place.items()},
        "dataset_from_index": first,
        "dataset_to_index": first + length,
        **{f"videos/{key}/{n}": value for key in draft.pixels for n, value in video.items()},
        **{
            f"stats/{key}/{name}": value
            for key, summary in summaries.items()
            for name, value in summary.stated(key in draft.pixels).items()
        },
        **{f"meta/episodes/{name}": 0 for name in place},
        **draft.facts,
    }


def _some_pixels(footage: Footage) -> NDArray[np.float64]:
    rows = []
    for picture in footage.glimpses(MOST_GLIMPSES):
        stride = max(min(picture.shape[:2]) // GLIMPSE_SIDE_PX, 1)
        rows.append(picture[::stride, ::stride].reshape(-1, 3))
    return np.concatenate(rows) / 255


def _as_arrow(values: NDArray[Any]) -> pa.Array:
    """LeRobot wants a feature of one number as a scalar."""
    flat = pa.array(values.ravel())
    return (
        flat
        if len(flat) == len(values)
        else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
    )


def _vacant(folder: Path, name: str) -> Path:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name
