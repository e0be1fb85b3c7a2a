"""Where a LeRobot dataset keeps things, and the folder `meta` that describes it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hflow.exporters.aligned.dataset import Dataset, require_distinct
from hflow.exporters.aligned.entry import HELD
from hflow.exporters.aligned.streams import STATE

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
EPISODES_PATH = "meta/episodes/chunk-000/file-000.parquet"
FILES_PER_CHUNK = 1000
INDEXES = ("frame_index", "episode_index", "index", "task_index")
PANDAS_TYPES = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}


def vector_key(name: str) -> str:
    return "observation.state" if name == STATE else name


def video_key(camera: str) -> str:
    return f"observation.images.{camera}"


def place_of(episode: int) -> dict[str, int]:
    """Each episode has files of its own, so videos need not be joined."""
    return dict(zip(("chunk_index", "file_index"), divmod(episode, FILES_PER_CHUNK), strict=True))


def features_of(dataset: Dataset) -> dict[str, dict[str, Any]]:
    features = [
        *((vector_key(n), _feature("float32", columns)) for n, columns in dataset.vectors.items()),
        *((video_key(name), _video(*size, dataset.fps)) for name, size in dataset.cameras.items()),
        *[(HELD, _feature("bool"))] * dataset.marks_held,
        ("timestamp", _feature("float32")),
        *((name, _feature("int64")) for name in INDEXES),
    ]
    require_distinct(["task", *(key for key, _ in features)])
    return dict(features)


def write_info(folder: Path, dataset: Dataset, tasks: int) -> None:
    has_robots = "embodiment" in dataset.facts.column_names
    robots = dataset.facts["embodiment"].unique().drop_null().to_pylist() if has_robots else []
    info = {
        "codebase_version": "v3.0",
        "robot_type": str(robots[0]) if len(robots) == 1 else None,
        "total_episodes": dataset.episodes,
        "total_frames": dataset.frames,
        "total_tasks": tasks,
        "chunks_size": FILES_PER_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "fps": _whole(dataset.fps),
        "splits": {name: f"{each.start}:{each.stop}" for name, each in dataset.splits.items()},
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH if dataset.cameras else None,
        "features": features_of(dataset),
    }
    write_json(folder / "meta/info.json", info)


def write_tasks(folder: Path, tasks: Sequence[str]) -> None:
    """The text has to be a pandas index, or LeRobot gives each task's number in its place."""
    columns = [
        {"name": n, "field_name": n, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for n, (kind, dtype) in PANDAS_TYPES.items()
    ]
    pandas = json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": columns})
    table = pa.table({"task_index": range(len(tasks)), "task": tasks}, metadata={"pandas": pandas})
    with (folder / "meta/tasks.parquet").open("wb") as file:
        pq.write_table(table, file)


def write_json(path: Path, values: Any) -> None:
    path.write_bytes(json.dumps(values, indent=2).encode())


def _feature(dtype: str, names: list[str] | None = None) -> dict[str, Any]:
    return {"dtype": dtype, "shape": [len(names) if names else 1], "names": names}


def _video(width: int, height: int, fps: float) -> dict[str, Any]:
    width, height = width + width % 2, height + height % 2
    video = {"height": height, "width": width, "codec": "h264", "pix_fmt": "yuv420p"}
    stated = {**video, "fps": _whole(fps), "channels": 3, "is_depth_map": False}
    return {
        "dtype": "video",
        "shape": [height, width, 3],
        "names": ["height", "width", "channels"],
        "info": {**{f"video.{name}": value for name, value in stated.items()}, "has_audio": False},
    }


def _whole(fps: float) -> float:
    return int(fps) if fps == int(fps) else fps
