"""Run in LeRobot's environment: read every item of some datasets, and pickle them.

The one called "plain" is also merged, in both orders, with a set that LeRobot records like it.

python read_with_lerobot.py RESULT FOLDER...
"""

import pickle
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
from lerobot.datasets.aggregate import aggregate_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def plain(value):
    return value.numpy() if hasattr(value, "numpy") else value


def read(folder):
    dataset = LeRobotDataset("local/export", root=folder, video_backend="pyav")
    items = []
    for at in range(len(dataset)):
        item = dataset[at]
        for key in dataset.meta.camera_keys:
            stride = max(item[key].shape[2] // 96, 1)
            item[key] = (item[key][:, ::stride, ::stride].permute(1, 2, 0) * 255).round().byte()
        items.append({key: plain(value) for key, value in item.items()})
    ahead = {"action": [0, 1 / dataset.fps]} if "action" in dataset.features else None
    last = dataset.num_episodes - 1
    alone = LeRobotDataset(
        "local/export", root=folder, episodes=[last], delta_timestamps=ahead, video_backend="pyav"
    )
    return {
        "items": items,
        "stats": dataset.meta.stats,
        "start_of_the_last": {key: plain(value) for key, value in alone[0].items()},
    }


def in_h264():
    if version("lerobot").startswith("0.4"):
        return {"vcodec": "h264"}
    from lerobot.configs.video import RGBEncoderConfig

    return {"rgb_encoder": RGBEncoderConfig(vcodec="h264")}


def record_like(folder, root):
    """Its first twelve frames as two episodes, in H.264."""
    model = LeRobotDataset("local/export", root=folder, video_backend="pyav")
    features = {
        key: {name: feature[name] for name in ("dtype", "shape", "names")}
        for key, feature in model.features.items()
        if key.startswith(("observation", "action"))
    }
    recorded = LeRobotDataset.create(
        "local/recorded", model.fps, features, root, model.meta.robot_type, **in_h264()
    )
    for at, item in enumerate(read(folder)["items"][:12], 1):
        recorded.add_frame({key: np.array(item[key]) for key in features} | {"task": item["task"]})
        if at % 6 == 0:
            recorded.save_episode()
    recorded.finalize()
    return root


def merged(root, *parts):
    aggregate_datasets(["local/first", "local/second"], "local/merged", list(parts), root)
    return read(root)


result, *folders = map(Path, sys.argv[1:])
found = {folder.name: read(folder) for folder in folders}
ours = result.with_name("plain")
theirs = record_like(ours, result.with_name("recorded"))
found["ours_first"] = merged(result.with_name("ours_first"), ours, theirs)
found["theirs_first"] = merged(result.with_name("theirs_first"), theirs, ours)
result.write_bytes(pickle.dumps(found))
