"""The files of LeRobot v3.0, in which many episodes share each table and each camera's video."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hflow.dataset.keys import image_key
from hflow.exporters.aligned_dataset import AlignedDataset
from hflow.formats.lerobot import LeRobotExporter
from hflow.formats.lerobot.pending import PendingEpisode
from hflow.formats.lerobot.rolling_files import RollingTables, RollingVideos

EPISODES_AT_ONCE = 1000
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"

Statistics = dict[str, dict[str, Any]]


class V3Files:
    """Takes episodes in order."""

    def __init__(
        self, folder: Path, dataset: AlignedDataset, options: LeRobotExporter, closer: ExitStack
    ) -> None:
        self._folder, self._dataset, self._options = folder, dataset, options
        self._frames = RollingTables(folder, DATA_PATH, options.data_files_size_in_mb)
        self._episodes = RollingTables(folder, EPISODES_PATH, options.data_files_size_in_mb)
        self._videos = {
            key: RollingVideos(
                folder, VIDEO_PATH.replace("{video_key}", key), options.video_files_size_in_mb
            )
            for key in map(image_key, dataset.cameras)
        }
        self._waiting: list[dict[str, Any]] = []
        self._schema: pa.Schema | None = None
        closer.callback(self._frames.close)
        closer.callback(self._episodes.close)
        for videos in self._videos.values():
            closer.callback(videos.close)

    def add(self, episode: PendingEpisode, frames: pa.Table, statistics: Statistics) -> None:
        first = int(episode.columns["index"][0])
        self._waiting.append(
            {
                "episode_index": episode.index,
                "tasks": list(dict.fromkeys(episode.tasks)),
                "length": len(episode),
                **{f"data/{name}": n for name, n in self._frames.room_for(frames).items()},
                "dataset_from_index": first,
                "dataset_to_index": first + len(episode),
                **self._add_videos(episode),
                **{f"stats/{k}/{n}": v for k, own in statistics.items() for n, v in own.items()},
                "meta/episodes/chunk_index": 0,
                "meta/episodes/file_index": 0,
                **episode.facts,
            }
        )
        self._frames.append(frames)
        if len(self._waiting) == EPISODES_AT_ONCE or episode.index == self._dataset.episodes - 1:
            self._list_episodes()

    def add_words(self, name: str, words: Sequence[str]) -> None:
        write_words(self._folder, name, words)

    def info(self) -> dict[str, Any]:
        sizes = ("data_files_size_in_mb", "video_files_size_in_mb")
        return {
            **{name: whole(getattr(self._options, name)) for name in sizes},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if self._videos else None,
        }

    def _add_videos(self, episode: PendingEpisode) -> dict[str, Any]:
        """Says where each went, as columns of the episodes table."""
        fps, is_last = self._dataset.fps, episode.index == self._dataset.episodes - 1
        columns: dict[str, Any] = {}
        for key, clip in episode.clips.items():
            place, first = self._videos[key].append(clip, fps, is_last=is_last)
            clip.unlink()
            span = {"from_timestamp": first / fps, "to_timestamp": (first + len(episode)) / fps}
            columns |= {f"videos/{key}/{name}": value for name, value in {**place, **span}.items()}
        return columns

    def _list_episodes(self) -> None:
        if self._schema is None:
            schemas = [pa.Table.from_pylist(self._waiting[:1]).schema, self._dataset.facts.schema]
            self._schema = pa.unify_schemas(schemas)
        table, self._waiting = pa.Table.from_pylist(self._waiting, self._schema), []
        for name, number in self._episodes.room_for(table).items():
            at = self._schema.get_field_index(f"meta/episodes/{name}")
            table = table.set_column(at, self._schema.field(at), pa.repeat(number, len(table)))
        self._episodes.append(table)


def write_words(folder: Path, name: str, words: Sequence[str]) -> None:
    """The text has to be a pandas index, or LeRobot gives each task's number in its place."""
    types = {f"{name}_index": ("int64", "int64"), name: ("unicode", "object")}
    columns = [
        {"name": n, "field_name": n, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for n, (kind, dtype) in types.items()
    ]
    pandas = json.dumps({"index_columns": [name], "column_indexes": [], "columns": columns})
    table = pa.table([range(len(words)), words], list(types), metadata={"pandas": pandas})
    with (folder / f"meta/{name}s.parquet").open("wb") as file:
        pq.write_table(table, file)


def whole(number: float) -> float:
    return int(number) if number == int(number) else number
