"""Run in LeRobot's environment, which has hflow too: read a manifest, and pickle what was found.

python beside_lerobot.py FOLDER, which holds `workspace`, `in` and the export `whole`
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets.language_render import active_at
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader

import hflow
import hflow.lerobot
from hflow import testing

FRONT = "observation.images.front"
BATCH = 8
MISTAKES = {
    "delta_timestamps": {"timestamp": [0, 0.1]},
    "storage_options": {"cache_gb": "lots"},
    "episodes": [3],
}


def items_of(dataset):
    for item in map(dataset.__getitem__, range(len(dataset))):
        active = active_at(
            float(item["timestamp"]), persistent=item.pop("language_persistent"), style="subtask"
        )
        yield {key: np.asarray(value) for key, value in item.items()} | {
            "subtask": active and active["content"]
        }


def through_lerobot(folder):
    """Of the export and of the manifest."""
    steps = {"action": [0, 0.1, 0.2], FRONT: [-0.2, 0], "observation.images.wrist": [0]}
    uses = {
        "plain": {},
        "steps": {"delta_timestamps": steps, "return_uint8": True, "depth_output_unit": "m"},
        "chosen": {"episodes": [2, 0], "image_transforms": lambda picture: 1 - picture},
    }
    places = [("local/whole", folder / "whole"), ("whole", (folder / "workspace").as_uri())]
    return {
        use: [list(items_of(LeRobotDataset(*place, **options))) for place in places]
        for use, options in uses.items()
    }


def batches_of(dataset, **options):
    return [
        (batch["index"].tolist(), batch[FRONT].numpy())
        for batch in DataLoader(dataset, BATCH, num_workers=2, **options)
    ]


def through_workers(dataset):
    resumed = dataset.shuffled(seed=1, start=3 * BATCH, batch_size=BATCH)
    return {
        "random": batches_of(dataset, shuffle=True, generator=torch.Generator().manual_seed(0)),
        "stream": batches_of(dataset.shuffled(seed=1)),
        "spawned": batches_of(dataset.shuffled(seed=1), multiprocessing_context="spawn"),
        "resumed": batches_of(resumed),
        "ranks": [batches_of(dataset.shuffled(rank=rank, ranks=2)) for rank in (0, 1)],
    }


def refusal(work, *arguments, **options):
    try:
        work(*arguments, **options)
    except hflow.HflowError as error:
        return str(error)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    workspace = hflow.Workspace(folder / "workspace")
    manifest = workspace.curate("again", "SELECT episode_id FROM episodes")
    with manifest.rows()[0].open() as episode, hflow.Episode.open(folder / "in/0.mcap") as source:
        frames = [[f.array for f in own.frames(own.cameras[1])] for own in (episode, source)]
    found = {
        "frames": frames,
        "lerobot": through_lerobot(folder),
        "workers": through_workers(manifest.dataset()),
        "simulated": testing.SimulatedCamera(testing.SimulatedArm(), size=(64, 48)).read().shape,
        "mistakes": {
            name: refusal(LeRobotDataset, "whole", (folder / "workspace").as_uri(), **{name: value})
            for name, value in MISTAKES.items()
        },
        "refusals": [
            refusal(workspace.run, folder / "in"),
            refusal(hflow.import_episodes, folder / "whole", folder / "imported"),
            refusal(hflow.Recorder, folder / "recorded"),
            refusal(workspace.export, "again", folder / "out", to="lerobot"),
        ],
    }
    (folder / "found").write_bytes(pickle.dumps(found))
