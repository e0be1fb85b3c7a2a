"""Does a policy learn as well from `shuffled()` as from a true shuffle? It needs PyTorch.

    python benchmarks/training/shuffling.py PUSHT.zarr [--seeds 4]

The demonstrations are Diffusion Policy's Push-T, with a picture drawn from each state. The policy
sees that picture and where the agent is, and predicts eight actions. Its error is measured on
held-out episodes. Samples are decoded once and kept, so only their order differs between the rows.
"""

import argparse
import io
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import zarr
from mcap.writer import Writer
from PIL import Image, ImageDraw
from torch import nn

import hflow
from hflow.episode import cdr

FIELD_PX, SIDE_PX, PERIOD_NS, START_NS = 512, 48, 10**8, 1_800_000_000 * 10**9
BARS = [(-60, 0), (60, 0), (60, 30), (15, 30), (15, 120), (-15, 120), (-15, 30), (-60, 30)]
STEPS, BATCH, EPOCHS = 8, 32, 4
KEYS = "observation.images.top", "observation.state", "action"


def picture_of(state: np.ndarray) -> bytes:
    picture, file = Image.new("RGB", (FIELD_PX, FIELD_PX), "white"), io.BytesIO()
    cos, sin = np.cos(state[4]), np.sin(state[4])
    corners = np.array(BARS) @ [[cos, sin], [-sin, cos]] + state[2:4]
    ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), "grey")
    ImageDraw.Draw(picture).circle(state[:2].tolist(), 15, "blue")
    picture.reduce(8).save(file, "JPEG", quality=95)
    return file.getvalue()


def record(path: Path, states: np.ndarray, actions: np.ndarray) -> None:
    joints, names = cdr.JOINT_STATE, cdr.name_list(["x", "y"])
    kinds = {"/camera/top/compressed": cdr.COMPRESSED_IMAGE, "/state": joints, "/action": joints}
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start("ros2")
        channels = [
            writer.register_channel(
                topic, "cdr", writer.register_schema(k.name, k.encoding, k.data)
            )
            for topic, k in kinds.items()
        ]
        for row, (state, action) in enumerate(zip(states, actions, strict=True)):
            at, none = START_NS + row * PERIOD_NS, np.empty(0)
            numbers = (cdr.joint_state(at, names, [xy, none, none]) for xy in (state[:2], action))
            payloads = cdr.compressed_image(at, "jpeg", picture_of(state)), *numbers
            for channel, payload in zip(channels, payloads, strict=True):
                writer.add_message(channel, at, payload, at)
        writer.finish()


def datasets(source: Path, folder: Path) -> list:
    buffer = zarr.open(source, mode="r")
    ends = buffer["meta/episode_ends"][:-1]
    episodes = (np.split(buffer[f"data/{key}"][:], ends) for key in ("state", "action"))
    for number, (states, actions) in enumerate(zip(*episodes, strict=True)):
        record(folder / f"{number}.mcap", np.float64(states), np.float64(actions))
    workspace = hflow.Workspace(folder / "workspace")
    workspace.run(sorted(folder.glob("*.mcap")), hflow.Pipeline("plain", defaults=False))
    manifest = workspace.curate("all", "SELECT episode_id FROM episodes", split=(80, 0, 20))
    options = {"state": "/state", "action": "/action", "size": SIDE_PX, "action_steps": STEPS}
    return [manifest.dataset(split, **options) for split in ("train", "test")]


def tensors_of(dataset) -> list[torch.Tensor]:
    samples = list(dataset)
    pictures, state, action = (torch.tensor(np.array([s[key] for s in samples])) for key in KEYS)
    return [1 - pictures / 255, state / FIELD_PX - 0.5, (action - state[:, None]).flatten(1) / 50]


def error_after(order_of: Callable[[int], np.ndarray], train: list, test: list, seed: int) -> float:
    """The mean distance from the person's actions, in pixels of the field."""
    torch.manual_seed(seed)
    eyes = nn.Sequential(
        *(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten())
    )
    head = nn.Sequential(nn.LazyLinear(256), nn.ReLU(), nn.Linear(256, 2 * STEPS))

    def misses(pictures: torch.Tensor, state: torch.Tensor, moves: torch.Tensor) -> torch.Tensor:
        return head(torch.cat([eyes(pictures), 4 * state], dim=1)) - moves

    batches = [b for e in range(EPOCHS) for b in torch.tensor(order_of(e)).split(BATCH)]
    optimiser = torch.optim.Adam([*eyes.parameters(), *head.parameters()], lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for batch in batches:
        optimiser.zero_grad()
        misses(*(column[batch] for column in train)).square().mean().backward()
        optimiser.step()
        schedule.step()
    return 50 * misses(*test).view(-1, 2).norm(dim=1).mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HFLOW_CACHE"] = f"{folder}/cache"
        dataset, held_out = datasets(arguments.source, Path(folder))
        train, test, count = tensors_of(dataset), tensors_of(held_out), len(dataset)

        def streamed(mixing: int) -> Callable[[int, int], np.ndarray]:
            return lambda seed, epoch: np.array(
                [s["index"] for s in dataset.shuffled(seed=seed, epoch=epoch, mixing=mixing)]
            )

        orders = {
            "a true shuffle": lambda *seeds: np.random.default_rng(seeds).permutation(count),
            **{f"the stream, mixing={lanes}": streamed(lanes) for lanes in (256, 32)},
            "no shuffle": lambda *_: np.arange(count),
        }
        for name, order in orders.items():
            errors = [
                error_after(lambda epoch, s=seed, o=order: o(s, epoch), train, test, seed)
                for seed in range(arguments.seeds)
            ]
            print(f"{name:26}{np.mean(errors):.2f} px, from {min(errors):.2f} to {max(errors):.2f}")


if __name__ == "__main__":
    main()
