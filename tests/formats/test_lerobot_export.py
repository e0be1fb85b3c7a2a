"""What a LeRobot export has beyond its rows: splits, statistics, subtasks and GR00T's files."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from align.annotated import FRAMES, annotated, subtask_of
from exporters.numbered import DEPTH, imported
from exporters.readers import export
from recordings import scene

import hflow
from hflow import checks
from hflow.errors import UsageError

pytestmark = pytest.mark.slow

WORDS = list(map(subtask_of, range(FRAMES)))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = annotated(tmp_path_factory.mktemp("lerobot"))
    split = "if(task = 'task 0', 'test', 'train') AS split"
    workspace.curate("split", f"SELECT episode_id, {split} FROM episodes")
    return workspace


def seeds_in_statistics(folder):
    stats = json.loads((folder / "meta/stats.json").read_text())["observation.state"]
    return stats["min"][2], stats["max"][2], *stats["count"]


def test_several_splits_are_warned_of_and_one_can_go_alone(workspace, tmp_path):
    report, _ = export(workspace, tmp_path / "all", "lerobot", "split")
    assert "would train on test too" in str(report) and "--split train" in str(report)
    assert seeds_in_statistics(tmp_path / "all") == (0, 1, 2 * FRAMES)
    report, (episode,) = export(workspace, tmp_path / "test", "lerobot", "split", split="test")
    assert (episode.split, episode.tasks[0], report.warnings) == ("test", "task 0", [])
    assert episode.columns["index"].tolist() == [*range(FRAMES)]


def test_statistics_can_come_from_the_training_split_alone(workspace, tmp_path):
    options = {"statistics_from": "train"}
    export(workspace, tmp_path / "out", "lerobot", "split", options=options)
    assert seeds_in_statistics(tmp_path / "out") == (1, 1, FRAMES)
    with pytest.raises(UsageError, match="no split of this export"):
        export(workspace, tmp_path / "test", "lerobot", "split", split="test", options=options)
    with pytest.raises(UsageError, match="pools the statistics"):
        export(workspace, tmp_path / "v2", "lerobot", "split", options=options | {"version": 2.1})


@pytest.mark.parametrize("options", [{}, {"subtasks_as": "index"}, {"version": "v2.1"}], ids=str)
def test_subtasks_and_depth_survive_a_round_trip(workspace, tmp_path, options):
    workspace.export("all", tmp_path / "first", to="lerobot", depth=DEPTH, options=options)
    pipeline = hflow.Pipeline("plain", defaults=False)
    pipeline.add(checks.text_spans)
    again = imported(tmp_path / "again", tmp_path / "first", pipeline)
    again.curate("all", "SELECT episode_id FROM episodes", subtasks="subtask")
    _, episodes = export(again, tmp_path / "second", "hdf5", depth="/observation/images/depth")
    assert [each.subtasks for each in episodes] == [WORDS] * 2
    np.testing.assert_array_equal(episodes[0].depth["depth"][7], scene.depth_map(7))


def test_a_gr00t_set_keeps_its_modality_rewards_and_annotations(public_data, tmp_path):
    source = public_data / "lerobot/v20_gr00t_sim"
    workspace, options = imported(tmp_path / "workspace", source), {"version": "2.1"}
    report, episodes = export(workspace, tmp_path / "out", "lerobot", options=options)

    def meta(folder, name):
        return (folder / "meta" / name).read_text()

    def words(folder, numbers):
        tasks = [json.loads(line)["task"] for line in meta(folder, "tasks.jsonl").splitlines()]
        return [tasks[number] for number in numbers]

    theirs, ours = (json.loads(meta(each, "modality.json")) for each in (source, tmp_path / "out"))
    assert ours == theirs and not report.warnings
    tables = list(map(pq.read_table, sorted(source.rglob("*.parquet"))))
    for each in episodes:
        table = tables[
            int(workspace.show(each.facts["source_episode_id"]).metadata["episode_index"])
        ]
        assert each.columns["next.done"].dtype == bool
        for key in "next.reward", "next.done":
            np.testing.assert_allclose(each.columns[key], table[key].to_numpy(), rtol=1e-6)
        for key in "annotation.human.validity", "annotation.human.action.task_description":
            assert words(tmp_path / "out", each.columns[key]) == words(
                source, table[key].to_pylist()
            )

    some = hflow.Features(state={"topic": "/observation/state", "joints": ["motor_3", "motor_1"]})
    report = workspace.export("all", tmp_path / "some", to="lerobot", features=some)
    assert json.loads(meta(tmp_path / "some", "modality.json"))["state"] == {}
    assert "lacks state.left_arm" in report.warnings[0]
