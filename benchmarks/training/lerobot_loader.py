"""LeRobot's half of race.py, which runs this in LeRobot's environment. It does not import hflow.

    python benchmarks/training/lerobot_loader.py EXPORT OUT

It saves some of the export's samples in OUT, as INDEX.npz. It then times random access to a copy
whose video has LeRobot's default encoding, and writes the results to OUT/figures.json.
"""

import json
import shutil
import sys
from pathlib import Path

import av
import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from sampling import STEPS, random_rate, some_indexes, video_mb

COMPARED = 24
DEFAULT_CODEC, DEFAULT_OPTIONS = "libsvtav1", {"crf": "30", "g": "2", "preset": "12"}
"""LeRobot 0.7.1 records with these: AV1, with a keyframe every second frame."""


def open_dataset(root: Path, fps: int) -> LeRobotDataset:
    return LeRobotDataset(
        "benchmark/corpus",
        root=root,
        delta_timestamps={"action": (np.arange(STEPS) / fps).tolist()},
        video_backend="torchcodec",
        return_uint8=True,
    )


def save_samples(dataset: LeRobotDataset, out: Path) -> None:
    keys = ["action", "action_is_pad", "observation.state", *dataset.meta.camera_keys]
    for index in some_indexes(dataset, COMPARED):
        sample = dataset[index]
        np.savez(out / str(index), **{key: np.asarray(sample[key]) for key in keys})


def encode_again(source: Path, target: Path, fps: int) -> None:
    with av.open(source) as reading, av.open(target, "w") as writing:
        before = reading.streams.video[0]
        after = writing.add_stream(DEFAULT_CODEC, fps, options=dict(DEFAULT_OPTIONS))
        after.width, after.height, after.pix_fmt = before.width, before.height, "yuv420p"
        for frame in reading.decode(before):
            frame.pict_type = av.video.frame.PictureType.NONE  # the encoder places the keyframes
            writing.mux(after.encode(frame))
        writing.mux(after.encode(None))


def main(export: Path, out: Path) -> None:
    torch.set_num_threads(1)
    fps = json.loads((export / "meta/info.json").read_text())["fps"]
    copy = shutil.copytree(export, out / "av1")
    save_samples(open_dataset(export, fps), out)
    for video in export.glob("videos/**/*.mp4"):
        encode_again(video, copy / video.relative_to(export), fps)
    dataset = open_dataset(copy, fps)
    figures = {"rate": random_rate(dataset), "mb": video_mb(copy), "length": len(dataset)}
    (out / "figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
