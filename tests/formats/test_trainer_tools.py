"""LeRobot and TFDS read our exports. Each starts once, since that takes them a while."""

import pickle
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from exporters import readers
from exporters.numbered import (
    COMMANDS,
    JOINTS,
    Numbered,
    assert_as_recorded,
    imported,
    ingested,
    numbers_in,
)
from formats.tools import offline, tool
from support import ROOT, needed

pytestmark = pytest.mark.formats

DATA = ROOT.parent / "shared/data"
PUBLIC = {"lerobot": DATA / "lerobot/v20_gr00t_sim", "rlds": DATA / "rlds/bridge_dataset"}
TASKS = ['fold the "blue" shirt', "把杯子放进水槽", "12"]
FRAMES = 40
SPLIT = """
    SELECT episode_id, if(success, 'train', 'test') AS split, if(success, 0.1, NULL) AS score
    FROM episodes"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The last episode failed, and its joints start late and have a gap."""
    sound = [Numbered(seed, FRAMES, task=TASKS[seed]).camera().joints() for seed in (0, 1)]
    times_ms = [ms for ms in range(300, 4000, 20) if not 1200 < ms < 2400]
    gapped = Numbered(2, FRAMES, task=TASKS[2], success="false").camera().joints(times_ms=times_ms)
    recordings = (each.joints(COMMANDS) for each in (*sound, gapped))
    workspace = ingested(tmp_path_factory.mktemp("trainers"), *recordings)
    workspace.curate("split", SPLIT)
    return workspace


def read_with(name, to, workspace, folder, variants):
    python, script = tool(name) / "python", f"read_with_{name.rstrip('04')}.py"
    for variant, options in variants.items():
        workspace.export("split", folder / variant, to=to, **{"gaps": "split", **options})
    if PUBLIC[to].exists():
        public = imported(folder / "workspace", PUBLIC[to])
        public.curate("some", "SELECT episode_id FROM episodes ORDER BY source_part LIMIT 2")
        public.export("some", folder / "public", to=to)
    folders = [path for path in folder.iterdir() if path.name != "workspace"]
    command = [python, Path(__file__).with_name(script), folder / "read", *folders]
    done = subprocess.run(command, env=offline(folder / "home"), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return pickle.loads((folder / "read").read_bytes())


@pytest.fixture(scope="module", params=["lerobot", "lerobot04"])
def lerobot(request, workspace, tmp_path_factory):
    variants = {
        "plain": {},
        "held": {"gaps": "hold", "fps": 7.5},
        "rolled": {"options": {"data_files_size_in_mb": 0.001, "video_files_size_in_mb": 0.001}},
        "blind": {"cameras": "none", "fps": 10, "extras": f"observation.speed={JOINTS}:velocity"},
    }
    folder = tmp_path_factory.mktemp("lerobot")
    return read_with(request.param, "lerobot", workspace, folder, variants)


@pytest.fixture(scope="module")
def tfds(workspace, tmp_path_factory):
    variants = {"plain": {}, "held": {"gaps": "hold", "images": "png"}}
    folder, options = tmp_path_factory.mktemp("tfds"), {"validation_split": "val"}
    workspace.curate("validated", SPLIT.replace("'test'", "'validation'"))
    workspace.export("validated", folder / "vla/1.0.0", to="rlds", gaps="split", options=options)
    return read_with("tfds", "rlds", workspace, folder, variants)


def public(read):
    return needed(read.get("public"), DATA)


def test_lerobot_reads_every_item_with_its_task_picture_and_state(lerobot):
    items = lerobot["plain"]["items"]
    for item in items:
        state, picture = item["observation.state"], item["observation.images.front"]
        seed = int(state[2])
        assert item["task"] == TASKS[seed]
        assert_as_recorded([picture], [state], [item["action"]], seed)
    numbers = numbers_in(item["observation.images.front"] for item in items)
    assert numbers == [*range(FRAMES), *range(FRAMES), *range(3, 13), *range(24, FRAMES)]
    assert lerobot["plain"]["start_of_the_last"]["action"][:, 0].tolist() == [-24, -25]
    assert lerobot["plain"]["stats"]["observation.images.front"]["mean"].shape == (3, 1, 1)


@pytest.mark.parametrize("name", ["rolled", "ours_first", "theirs_first"])
def test_lerobot_reads_files_that_rolled_over_or_were_merged_with_its_own(lerobot, name):
    ours = numbers_in(item["observation.images.front"] for item in lerobot["plain"]["items"])
    expected = {"rolled": ours, "ours_first": ours + ours[:12], "theirs_first": ours[:12] + ours}
    items = lerobot[name]["items"]
    assert numbers_in(item["observation.images.front"] for item in items) == expected[name]
    for item in items:
        state, picture = item["observation.state"], item["observation.images.front"]
        assert item["task"] == TASKS[int(state[2])]
        assert_as_recorded([picture], [state], [item["action"]], int(state[2]))


def test_lerobot_reads_a_fractional_rate_held_frames_and_a_set_with_no_camera(lerobot):
    held = [item for item in lerobot["held"]["items"] if item["held"]]
    assert {(item["task"], float(item["observation.state"][0])) for item in held} == {("12", 12)}
    assert len(lerobot["blind"]["items"]) >= 2 * FRAMES
    for item in lerobot["blind"]["items"]:
        np.testing.assert_array_equal(item["observation.speed"], 2 * item["observation.state"])


def test_lerobot_reads_a_public_set_after_a_round_trip(lerobot):
    items = public(lerobot)["items"]
    tables = [pq.read_table(path) for path in sorted(PUBLIC["lerobot"].rglob("*.parquet"))[:2]]
    tables.sort(key=lambda table: len(table) != sum(item["episode_index"] == 0 for item in items))
    for key in "observation.state", "action":
        recorded = np.float32([row for table in tables for row in table[key].to_pylist()])
        np.testing.assert_array_equal([item[key] for item in items], recorded)
    assert all(
        item["task"] in (PUBLIC["lerobot"] / "meta/tasks.jsonl").read_text() for item in items
    )
    assert all(item["task"] for item in items)


def test_tfds_reads_every_step_with_its_task_picture_and_state(tfds):
    lengths = {split: [len(e["steps"]) for e in each] for split, each in tfds["plain"].items()}
    assert lengths == {"train": [FRAMES, FRAMES], "test": [10, 16]}
    for step in (step for each in tfds["plain"].values() for e in each for step in e["steps"]):
        state, picture = step["observation"]["state"], step["observation"]["front"]
        seed = int(state[2])
        assert step["language_instruction"] == TASKS[seed]
        assert_as_recorded([picture], [state], [step["action"]], seed)
    first, failed = tfds["plain"]["train"][0], tfds["plain"]["test"][0]
    assert (first["success"], first["score"], first["fps"]) == (True, 0.1, 10)
    assert np.isnan(failed["score"])
    assert [step["reward"] for step in first["steps"]] == [0] * (FRAMES - 1) + [1]


def test_tfds_shuffles_and_takes_the_calls_of_openvlas_loader(tfds):
    read = tfds["vla"]
    lengths = {split: sorted(len(e["action"]) for e in read[split]) for split in ("all", "val")}
    assert lengths == {"all": [10, 16, FRAMES, FRAMES], "val": [10, 16]}
    assert read["shuffled"] == len(read["train"]) == 2
    for steps in read["train"]:
        pictures = list(map(readers.picture, steps["observation"]["front"]))
        state = steps["observation"]["state"]
        assert_as_recorded(pictures, state, steps["action"], int(state[0, 2]))


def test_tfds_reads_png_and_held_steps(tfds):
    (episode,) = tfds["held"]["test"]
    held = [step["observation"]["front"] for step in episode["steps"] if step["held"]]
    assert numbers_in(held) == list(range(13, 24))


def test_tfds_reads_a_public_set_after_a_round_trip(tfds):
    episodes = public(tfds)["train"]
    (shard,) = PUBLIC["rlds"].rglob("*-train.tfrecord-*")
    sources = {lists["steps/action"].tobytes(): lists for lists in readers.tfrecords(shard)}
    assert len(episodes) == 2
    for steps in (episode["steps"] for episode in episodes):
        source = sources[np.array([step["action"] for step in steps]).tobytes()]
        assert [step["reward"] for step in steps] == source["steps/reward"].tolist()
        assert steps[0]["language_instruction"] == source["steps/language_instruction"][0].decode()
        for step, file in zip(steps, source["steps/observation/image_0"], strict=True):
            error = step["observation"]["image_0"].astype(int) - readers.picture(file)
            assert np.abs(error).mean() < 6
            assert np.abs(error.mean((0, 1))).max() < 3
