"""The view `dataset_faults`, on small LeRobot datasets."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import rows

import hflow
import hflow.testing

NAMES, ROWS = ["pan", "lift", "elbow"], np.arange(90)


def sound(number):
    """A state, the action that it trails, and their times."""
    angles = ROWS[:, None] / [11, 17, 23] + number
    return {"state": np.sin(angles), "action": np.sin(angles + 0.13), "times": ROWS / 30}


def write(folder, robot, episodes):
    vector = {"dtype": "float32", "shape": [3], "names": NAMES}
    info = {
        "codebase_version": "v2.1",
        "robot_type": robot,
        "fps": 30,
        "chunks_size": 1000,
        "data_path": "data/episode_{episode_index:06d}.parquet",
        "features": {"observation.state": vector, "action": vector},
    }
    for part in ("meta", "data"):
        (folder / part).mkdir(parents=True)
    (folder / "meta/info.json").write_text(json.dumps(info))
    (folder / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": "wave"}))
    listed = ({"episode_index": at, "tasks": ["wave"], "length": 90} for at in range(len(episodes)))
    (folder / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, listed)))
    for at, episode in enumerate(episodes):
        columns = {"observation.state": episode["state"], "action": episode["action"]}
        table = {name: values.tolist() for name, values in columns.items()}
        table["timestamp"] = episode["times"].astype(np.float32)
        table["episode_index"] = np.full(len(ROWS), at)
        pq.write_table(pa.table(table), folder / f"data/episode_{at:06d}.parquet")


def scaled(episode, factor):
    return {"state": episode["state"] * factor, "action": episode["action"] * factor}


CHANGES = {
    "sound": lambda episode, at: {},
    "sound in degrees": lambda episode, at: scaled(episode, 57.3),
    "resting once": lambda episode, at: scaled(episode, [1, at > 0, 1]),
    "copied": lambda episode, at: {"action": np.roll(episode["state"], -1, axis=0)},
    "swapped": lambda episode, at: {"action": episode["action"][:, [2, 1, 0]]} if at else {},
    "constant": lambda episode, at: scaled(episode, [1, 0, 1]),
    "slow": lambda episode, at: {"times": ROWS / 22},
    "repeating": lambda episode, at: {"state": episode["state"][ROWS // 2 * 2]},
    "mixed": lambda episode, at: {} if at else {"state": episode["state"] * 57.3},
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Each change is a robot of its own."""
    folder, pipeline = tmp_path_factory.mktemp("faults"), hflow.Pipeline("test", defaults=False)
    for check in (hflow.checks.joint_health, hflow.checks.joint_tracking, hflow.checks.topic_rates):
        pipeline.add(check)
    for number, (robot, change) in enumerate(CHANGES.items()):
        episodes = [sound(3 * number + at) for at in range(3)]
        write(folder / "in" / robot, robot, [e | change(e, at) for at, e in enumerate(episodes)])
    workspace = hflow.Workspace(folder / "workspace")
    workspace.run(folder / "in", pipeline, workers=0)
    return workspace


@pytest.mark.slow
def test_each_fault_is_put_in_words_and_sound_robots_have_none(workspace):
    state, action = "/observation/state", "/action"
    expected = {
        ("copied", action): ("action_copies_state", 3, "copy of the next state"),
        ("swapped", action): ("swapped_dimensions", 2, "the command for pan moves elbow"),
        ("constant", state): ("constant_dimensions", 3, "lift never changes"),
        ("constant", action): ("constant_dimensions", 3, "lift never changes"),
        ("slow", state): ("wrong_rate", 3, "is 30 Hz, but rows come about 22 times"),
        ("slow", action): ("wrong_rate", 3, "is 30 Hz, but rows come about 22 times"),
        ("repeating", state): ("wrong_rate", 3, "only about 15 times"),
        ("mixed", state): ("mixed_units", 1, "57 times larger"),
    }
    found = rows(workspace, "FROM dataset_faults")
    assert sorted((row["embodiment"], row["topic"]) for row in found) == sorted(expected)
    for row in found:
        fault, episodes, words = expected[row["embodiment"], row["topic"]]
        assert (row["fault"], row["episodes"]) == (fault, episodes)
        assert words in row["detail"]


@pytest.mark.slow
def test_the_example_has_the_fault_and_nothing_is_quarantined(workspace):
    query = """SELECT episode_index FROM dataset_faults
        JOIN episodes ON episode_id = example_episode_id WHERE fault = 'mixed_units'"""
    assert workspace.sql(query).fetchall() == [("0",)]
    assert workspace.sql("SELECT DISTINCT status FROM episodes").fetchall() == [("ok",)]


def test_a_cameras_rate_is_not_held_against_quicker_joints(tmp_path):
    (tmp_path / "in").mkdir()
    hflow.testing.make_episode(
        tmp_path / "in/a.mcap", duration_s=1, cameras=("front",), size=(32, 32), fps=30
    )
    (tmp_path / "in/a.json").write_text('{"fps": 30}')
    workspace = hflow.Workspace(tmp_path / "workspace")
    workspace.run(tmp_path / "in", workers=0)
    assert not rows(workspace, "FROM dataset_faults")
