"""Run in LeRobot's environment: read every item of some datasets, and pickle them.

python read_with_lerobot.py RESULT FOLDER...
"""

import pickle
import sys
from pathlib import Path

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


result, *folders = sys.argv[1:]
Path(result).write_bytes(pickle.dumps({Path(folder).name: read(folder) for folder in folders}))
