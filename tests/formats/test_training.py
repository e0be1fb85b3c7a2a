"""Training from a manifest, in an environment that has PyTorch, LeRobot 0.7 and hflow."""

import json
import pickle
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from align.annotated import FRAMES, annotated, subtask_of
from dataset.samples import FRONT_KEY, upright
from examples import examples_of
from exporters.numbered import DEPTH, numbers_in
from formats.tools import offline, tool
from recordings import scene
from support import ROOT

import hflow
from hflow import testing

pytestmark = pytest.mark.formats

EXAMPLES = [example.code for example in examples_of(ROOT / "docs/training.md")]


def run(folder, *command):
    environment = offline(folder / "home")
    environment["PATH"] = f"{tool('lerobot')}:{environment['PATH']}"
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    tool("lerobot")
    folder = tmp_path_factory.mktemp("beside")
    workspace, features = annotated(folder, count=3), hflow.Features(depth={"range": DEPTH})
    query = "SELECT episode_id FROM episodes"
    workspace.curate("whole", query, subtasks="subtask", features=features)
    workspace.export("whole", folder / "whole", to="lerobot")
    run(folder, "python", Path(__file__).with_name("beside_lerobot.py"), folder)
    return pickle.loads((folder / "found").read_bytes())


def test_lerobot_reads_the_depth_and_the_subtasks_of_an_export(found):
    items, _ = found["lerobot"]["plain"]
    numbers = numbers_in(np.uint8(upright(item[FRONT_KEY]) * 255) for item in items)
    assert numbers == [*range(FRAMES)] * 3
    assert [item["subtask"] or "" for item in items] == list(map(subtask_of, numbers))
    depth = [item["observation.images.range"][0] for item in items]
    np.testing.assert_array_equal(depth, list(map(scene.depth_map, numbers)))


@pytest.mark.parametrize("use", ["plain", "steps", "chosen"])
def test_lerobot_reads_from_a_manifest_what_it_reads_from_the_export(found, use):
    exported, direct = found["lerobot"][use]
    assert len(exported) == FRAMES * (2 if use == "chosen" else 3)
    for theirs, ours in zip(exported, direct, strict=True):
        assert ours.pop("subtask") == theirs.get("subtask")
        assert {k: (v.shape, v.dtype) for k, v in ours.items()} == {
            k: (v.shape, v.dtype) for k, v in theirs.items() if k != "subtask"
        }
        for key, value in ours.items():
            if key.endswith(("front", "wrist")):
                level = 1 if value.dtype == np.uint8 else 1 / 255
                assert np.abs(np.float32(value) - theirs[key]).mean() < 2 * level
            else:
                np.testing.assert_array_equal(value, theirs[key], key)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("delta_timestamps", "several steps of 'timestamp'"),
        ("storage_options", "cache_gb is 'lots'"),
        ("episodes", "numbers from 0 to 2"),
    ],
)
def test_an_option_of_lerobot_that_cannot_be_followed_is_named(found, option, message):
    assert message in (found["mistakes"][option] or "")


def indexes_of(batches):
    for indexes, pictures in batches:
        assert numbers_in(upright(pictures)) == [index % FRAMES for index in indexes]
    return [index for indexes, _ in batches for index in indexes]


def test_two_workers_give_each_sample_once_and_resume_exactly(found):
    ranks = [indexes_of(own) for own in found["workers"]["ranks"]]
    orders = {way: indexes_of(own) for way, own in found["workers"].items() if way != "ranks"}
    for order in orders["random"], orders["stream"], ranks[0] + ranks[1]:
        assert sorted(order) == list(range(3 * FRAMES)) != order
    assert len(ranks[0]) == len(ranks[1])
    assert orders["spawned"] == orders["stream"]
    assert orders["resumed"] == orders["stream"][24:]


def test_the_old_pyav_reads_frames_and_refuses_to_write_video(found):
    for frames in found["frames"]:
        assert numbers_in(frames) == list(range(FRAMES))
        assert max(map(scene.colour_error, frames)) < scene.TOLERANCE
    assert found["simulated"] == (48, 64, 3)
    assert all("needs PyAV 18" in (refusal or "") for refusal in found["refusals"])


@pytest.fixture(scope="module")
def kitchen(tmp_path_factory):
    """As the manual has it."""
    tool("lerobot")
    folder = tmp_path_factory.mktemp("kitchen")
    testing.make_corpus(folder / "recordings", size=(96, 72), fps=15)
    hflow.Workspace(folder / "workspace").run(folder / "recordings", workers=0)
    run(folder, "bash", "-ec", next(code for code in EXAMPLES if code.startswith("hflow curate")))
    return folder


def test_the_policy_in_the_manual_learns(kitchen):
    (kitchen / "train.py").write_text(next(c for c in EXAMPLES if c.startswith("# train.py")))
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", run(kitchen, "python", "train.py")))
    assert last < first / 2


def test_lerobot_train_reads_a_manifest(kitchen):
    command = next(code for code in EXAMPLES if code.startswith("lerobot-train"))
    small = {"pretrained_backbone_weights": "null", "dim_model": 32, "dim_feedforward": 32}
    small |= {"chunk_size": 5, "n_action_steps": 5, "device": "cpu"}
    options = " ".join(f"--policy.{name}={value}" for name, value in small.items())
    options += " --steps=3 --batch_size=4 --num_workers=2 --log_freq=1 --output_dir=trained"
    printed = run(kitchen, "bash", "-ec", f"{command} {options}")
    train = hflow.Workspace(kitchen / "workspace").manifest("training").dataset("train")
    assert f"dataset.num_frames={len(train)} " in printed and "loss:" in printed
    saved = kitchen / "trained/checkpoints/last/pretrained_model/config.json"
    assert json.loads(saved.read_text())["input_features"][FRONT_KEY]["shape"] == [3, 72, 96]


def test_lerobot_does_not_read_a_revoked_episode(tmp_path):
    tool("lerobot")
    workspace = annotated(tmp_path, count=3)
    first = workspace.curate("whole", "SELECT episode_id FROM episodes").rows()[0]
    program = f"""
import hflow.lerobot
from lerobot.datasets.lerobot_dataset import LeRobotDataset
for _ in range(2):
    dataset = LeRobotDataset("whole", {Path(workspace.uri).as_uri()!r})
    print("frames:", len(dataset), dataset[len(dataset) - 1]["episode_index"].item())
    hflow.Workspace({workspace.uri!r}).revoke({first.episode_id!r}, "withdrawn")"""
    printed = run(tmp_path, "python", "-c", program)
    assert f"frames: {3 * FRAMES} 2\nframes: {2 * FRAMES} 1\n" in printed
    assert "left out 1 revoked episode" in printed
