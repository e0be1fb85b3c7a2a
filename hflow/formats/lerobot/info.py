"""meta/info.json, which lists a LeRobot dataset's features and sizes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from hflow.align.parts import Size
from hflow.dataset.keys import image_key, vector_key
from hflow.exporters.aligned_dataset import require_distinct
from hflow.formats.lerobot.rolling_files import FILES_PER_CHUNK
from hflow.formats.lerobot.v3_files import whole

INDEXES = ("frame_index", "episode_index", "index", "task_index")
AXES = ["height", "width", "channels"]

Feature = dict[str, Any]


def features_of(
    vectors: Mapping[str, Sequence[str]],
    cameras: Mapping[str, Size],
    depth: Mapping[str, Size],
    fps: float,
    others: Mapping[str, Feature],
) -> dict[str, Feature]:
    features = [
        *((vector_key(name), feature("float32", columns)) for name, columns in vectors.items()),
        *((image_key(name), _video(*size, fps)) for name, size in cameras.items()),
        *((image_key(name), _depth(*size)) for name, size in depth.items()),
        *others.items(),
        ("timestamp", feature("float32")),
        *((name, feature("int64")) for name in INDEXES),
    ]
    require_distinct(["task", *(key for key, _ in features)])
    return dict(features)


def feature(dtype: str, names: Sequence[str] | None = None) -> Feature:
    return {"dtype": dtype, "shape": [len(names) if names else 1], "names": names and [*names]}


def totals_of(
    facts: pa.Table, splits: Mapping[str, range], frames: int, tasks: int, fps: float
) -> dict[str, Any]:
    has_robots = "embodiment" in facts.column_names
    robots = facts["embodiment"].unique().drop_null().to_pylist() if has_robots else []
    return {
        "robot_type": str(robots[0]) if len(robots) == 1 else None,
        "total_episodes": sum(map(len, splits.values())),
        "total_frames": frames,
        "total_tasks": tasks,
        "chunks_size": FILES_PER_CHUNK,
        "fps": whole(fps),
        "splits": {name: f"{each.start}:{each.stop}" for name, each in splits.items()},
    }


def write_json(path: Path, values: Any) -> None:
    path.write_bytes(json.dumps(values, indent=2).encode())


def _video(width: int, height: int, fps: float) -> Feature:
    video = {"height": height, "width": width, "codec": "h264", "pix_fmt": "yuv420p"}
    stated = {**video, "fps": whole(fps), "channels": 3, "is_depth_map": False}
    return {
        "dtype": "video",
        "shape": [height, width, 3],
        "names": AXES,
        "info": {**{f"video.{name}": value for name, value in stated.items()}, "has_audio": False},
    }


def _depth(width: int, height: int) -> Feature:
    """As images, since LeRobot's depth video has 12 bits and no value for a missing reading."""
    info = {"is_depth_map": True, "depth_unit": "mm"}
    return {"dtype": "image", "shape": [height, width, 1], "names": AXES, "info": info}
