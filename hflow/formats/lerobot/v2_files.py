"""The files of LeRobot v2.1, in which each episode has a table and videos of its own."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from hflow.exporters.aligned_dataset import AlignedDataset
from hflow.formats.lerobot.pending import PendingEpisode
from hflow.formats.lerobot.rolling_files import FILES_PER_CHUNK, table_writer
from hflow.formats.lerobot.v3_files import Statistics

DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
MOMENTS = ("min", "max", "mean", "std", "count")


class V2Files:
    def __init__(self, folder: Path, dataset: AlignedDataset) -> None:
        self._folder, self._dataset = folder, dataset

    def add(self, episode: PendingEpisode, frames: pa.Table, statistics: Statistics) -> None:
        place = {"episode_chunk": episode.index // FILES_PER_CHUNK, "episode_index": episode.index}
        with (
            self._path(DATA_PATH.format(**place)).open("wb") as file,
            table_writer(file, frames.schema) as writer,
        ):
            writer.write_table(frames)
        for key, clip in episode.clips.items():
            clip.rename(self._path(VIDEO_PATH.format(video_key=key, **place)))
        tasks = list(dict.fromkeys(episode.tasks))
        row = {"episode_index": episode.index, "tasks": tasks, "length": len(episode)}
        self._append("episodes", [row | episode.facts])
        moments = {key: {name: own[name] for name in MOMENTS} for key, own in statistics.items()}
        self._append("episodes_stats", [{"episode_index": episode.index, "stats": moments}])

    def add_words(self, name: str, words: Sequence[str]) -> None:
        self._append(f"{name}s", ({f"{name}_index": n, name: text} for n, text in enumerate(words)))

    def info(self) -> dict[str, Any]:
        episodes, cameras = self._dataset.episodes, len(self._dataset.cameras)
        return {
            "total_videos": episodes * cameras,
            "total_chunks": -(-episodes // FILES_PER_CHUNK),
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if cameras else None,
        }

    def _append(self, name: str, rows: Iterable[dict[str, Any]]) -> None:
        with self._path(f"meta/{name}.jsonl").open("a", encoding="ascii", newline="\n") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)

    def _path(self, name: str) -> Path:
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path
