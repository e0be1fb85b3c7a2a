"""The evidence on one demonstration."""

import numpy as np
import pytest
from quality.takes import path_of, write
from recordings.builder import START

import hflow
from hflow.checks import demonstration
from hflow.errors import PipelineError

INTERVALS = {
    "pause": ("arm_pause", 1, 3),
    "tremor": ("arm_tremor", 2.5, 4.25),
    "retry": ("gripper_retry", 2.3, 3.1),
    "detour": ("arm_detour", 2.3, 5.9),
}


def evidence_of(folder, topics, **options):
    with hflow.Episode.open(write(folder / "take.mcap", topics, **options)) as episode:
        return demonstration(episode)


def test_a_sound_take_has_nothing_marked(tmp_path):
    found = evidence_of(tmp_path, {"/joint_states": path_of(0)})
    assert (found.intervals, found["pause_share"], found["gripper_retries"]) == ([], 0, 0)
    assert found["path_efficiency"] > 0.95 and found["tremor_ratio"] < 0.1


@pytest.mark.parametrize("flaw", INTERVALS)
def test_a_flaw_is_marked_where_it_is(tmp_path, flaw):
    (interval,) = evidence_of(tmp_path, {"/joint_states": path_of(0, flaw)}).intervals
    name, *seconds = INTERVALS[flaw]
    assert interval.name == name
    found_s = [(interval.start_ns - START) / 1e9, (interval.end_ns - START) / 1e9]
    assert found_s == pytest.approx(seconds, abs=0.35)


@pytest.mark.parametrize("flaw", INTERVALS)
def test_units_poses_and_deltas_give_the_same(tmp_path, flaw):
    rows = path_of(1, flaw)
    deltas = np.column_stack([np.diff(rows[:, :3], axis=0, prepend=rows[:1, :3]), rows[:, 3]])
    usual = evidence_of(tmp_path, {"/joint_states": rows})
    for topics in {"/eef_pose": rows * [300, 300, 300, 255]}, {"/action/delta": deltas}:
        other = evidence_of(tmp_path, topics)
        assert other.intervals == usual.intervals
        for name in usual.names:
            assert other[name] == pytest.approx(usual[name], abs=1e-6)


def test_commands_at_their_bound_are_saturated(tmp_path):
    rows = path_of(0)
    wanted = np.column_stack([np.diff(rows[:, :3], axis=0, append=rows[-1:, :3]) * 120, rows[:, 3]])
    free, clipped = (
        evidence_of(tmp_path, {"/joint_states": rows, "/action": commands})
        for commands in (wanted, wanted.clip(-1, 1))
    )
    assert free["saturated_share"] == 0 and clipped["saturated_share"] > 0.6
    assert {interval.name for interval in clipped.intervals} == {"saturated_command"}


@pytest.mark.parametrize(
    ("rows", "why"),
    [(path_of(0)[:10], "under a second"), (np.full((40, 4), 0.1), "does not move")],
)
def test_too_little_is_not_measured(tmp_path, rows, why):
    assert why in evidence_of(tmp_path, {"/joint_states": rows}).why_not


def test_a_trajectory_must_fit_its_columns():
    with pytest.raises(PipelineError, match="finite number for every column"):
        hflow.Evidence().add_trajectory(["x"], [[0, 1], [1, 2]], [[1, 1], [0, 0]])


def test_readings_that_have_all_but_died_away_are_no_motion(tmp_path):
    found = evidence_of(tmp_path, {"/joint_states": path_of(0) * 1e-161})
    assert found.why_not == "the arm does not move"


def test_an_arm_whose_names_are_a_grippers_is_not_said_to_be_still(tmp_path):
    names = ["hand_x", "hand_y", "hand_z", "gripper"]
    found = evidence_of(tmp_path, {"/joint_states": path_of(0)}, names=names)
    assert "taken for a gripper" in found.why_not
