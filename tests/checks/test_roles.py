"""State and action are checked and exported under any usual name, or under one that is given."""

import json

import h5py
import numpy as np
import pytest
from exporters.readers import export
from recordings.builder import COMPRESSED, JOINT_STATE, START, Channel, ros_schema
from recordings.tables import NAMES, ROWS, json_recording, swinging, write_table
from support import by_name, column, rows, steps_run

import hflow
from hflow.checks import joint_health, joint_tracking

SOUND, BROKEN = swinging(), swinging(nan_rows=range(10, 14))


def in_field(name, values=SOUND):
    return [{name: row} for row in values.tolist()]


@pytest.fixture
def health(tmp_path):
    def health(topics, check=joint_health, **roles):
        (path := tmp_path / "take.mcap").write_bytes(json_recording(topics).to_bytes())
        with hflow.Episode.open(path) as episode:
            return hflow.Pipeline("test", **roles).steps[check.name](episode)

    return health


@pytest.mark.parametrize(
    ("state", "action"),
    [
        ("/state", "/actions"),
        ("/follow", "/lead"),
        ("/puppet/joint_left", "/master/joint_left"),
        ("/obs/joint_pos", "/action"),
        ("/observations/robot_state", "/cmd/qpos"),
        ("/proprio", "/targetJointPositions"),
        ("/obs/eef_pose", "/action"),
        ("/observation/state/left_arm", "/action/left_arm"),
    ],
)
def test_usual_names_are_checked_and_paired(health, state, action):
    topics = {state: in_field("data", BROKEN), action: in_field("data")}
    found = health(topics)
    assert found["non_finite_samples"] == {state: 4, action: 0}
    assert (found["nan_commands"], found["state_missing"]) == ({action: 0}, False)
    assert health(topics, joint_tracking)["tracking_delay_ms"] == {action: 0}


@pytest.mark.parametrize(
    "messages",
    [
        BROKEN.tolist(),
        in_field("q", BROKEN),
        [dict(zip(NAMES, row, strict=True)) for row in BROKEN.tolist()],
        [{"position": row, "effort": [np.nan] * 3} for row in BROKEN.tolist()],
    ],
)
def test_positions_are_found_in_any_usual_message(health, messages):
    assert health({"/robot_state": messages})["non_finite_samples"] == {"/robot_state": 4}


@pytest.mark.parametrize(
    "topic",
    ["/battery_state", "/obs/joint_vel", "/simulator/state", "/obs/object", "/joint_current"],
)
def test_other_numbers_are_not_taken_for_the_state(health, topic):
    found = health({topic: in_field("data", BROKEN)})
    assert found["state_missing"] and found["non_finite_samples"] is None


def test_a_lead_is_a_command_only_beside_a_follower(health):
    assert health({"/lead/joints": in_field("data")})["unread_joints"] == {"/lead/joints": 0}


def test_a_part_of_the_state_that_is_no_joint_must_be_finite_but_may_leap(health):
    parts = {"joints": SOUND, "gripper": BROKEN, "torque": SOUND * np.nan}
    found = health({f"/state/{name}": in_field("data", values) for name, values in parts.items()})
    assert list(found["non_finite_samples"].values()) == [4, 0, 0]
    assert list(found["joint_jumps"]) == ["/state/joints"]


def test_both_roles_can_be_named_in_one_topic(health):
    topics = {
        "/rig": [
            {"now": a, "soon": b} for a, b in zip(BROKEN.tolist(), SOUND.tolist(), strict=True)
        ]
    }
    roles = {"state": "rig:now", "action": "/rig:soon"}
    assert health(topics, **roles)["non_finite_samples"] == {"/rig:now": 4, "/rig:soon": 0}
    assert health(topics, joint_tracking, **roles)["tracking_delay_ms"] == {"/rig:soon": 0}
    assert health(topics, state=["/rig:now", "/absent"])["state_missing"]
    assert not health(topics, state="none")["state_missing"]
    with pytest.raises(hflow.HflowError, match="/rig: no message has a number at 'nwo'"):
        health(topics, state="/rig:nwo")
    with pytest.raises(hflow.HflowError, match="state takes TOPIC"):
        hflow.Pipeline("test", state={"/rig": "now"})


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roles")
    write_table(folder / "in/short", {"state": SOUND, "actions": -SOUND})
    write_table(folder / "in/nan", {"follow": BROKEN, "lead": SOUND}, cameras=["top"])
    write_table(folder / "in/lost", {"state": 2 * SOUND}, cameras=["observation.images.top"])
    write_table(folder / "in/odd", {"theta": SOUND})
    joints, camera = {"/state": in_field("data")}, ros_schema(COMPRESSED)
    takes = {name: json_recording(joints) for name in ("silent", "undecoded", "spare")}
    takes["silent"].silent_channels = [Channel("/wrist/compressed", "cdr", camera)]
    takes["undecoded"].publish("/wrist", COMPRESSED, START, format="secret", data=b"\1\2\3\4")
    takes["spare"].with_jpegs(ROWS, "/wrist/compressed")
    takes["spare"].silent_channels = [Channel("/wrist/compressedDepth", "cdr", camera)]
    takes["spare"].silent_channels += [Channel("/tool", "cdr", ros_schema(JOINT_STATE))]
    for name, take in takes.items():
        (folder / f"in/{name}.mcap").write_bytes(take.to_bytes())
    workspace = hflow.Workspace(folder / "workspace")
    report = workspace.run(folder / "in", workers=0)
    sql = "SELECT episode_id FROM episodes WHERE regexp_matches(source_uri, '(short|lost)$')"
    return workspace, report, workspace.curate("all", sql)


def test_the_summary_counts_ok_episodes_that_were_not_fully_checked(ran):
    _, report, manifest = ran
    assert list(report.quarantined.values()) == [["non_finite_state"]]
    assert "no state was found in 1 episode (odd#episode_000000)" in str(report)
    assert "in 3 episodes (lost#episode_000000, silent.mcap, undecoded.mcap)" in str(report)
    (warning,) = manifest.warnings
    assert "a declared camera is missing, silent or undecoded in 1 episode (lost#" in warning


def test_the_line_that_the_summary_shows_adds_the_gate(ran):
    workspace, report, _ = ran
    pipeline, line = hflow.Pipeline("default"), str(report).split("add: ")[1].splitlines()[0]
    eval(line, {"pipeline": pipeline})
    condition = pipeline.gates["unusable_camera"]
    passing = rows(
        workspace, f"SELECT parse_filename(source_uri) AS name FROM episodes WHERE {condition}"
    )
    assert {row["name"] for row in passing} == {"short", "odd", "spare.mcap"}


def names_in(folder):
    features = json.loads((folder / "meta/info.json").read_text())["features"]
    return [features[key]["names"] for key in ("observation.state", "action")]


def test_columns_keep_their_names_in_an_export(ran, tmp_path):
    workspace, *_ = ran
    workspace.curate("short", "SELECT episode_id FROM episodes WHERE source_uri LIKE '%short'")
    _, (episode,) = export(workspace, tmp_path / "out", "lerobot", "short")
    assert names_in(tmp_path / "out") == [NAMES, NAMES]
    np.testing.assert_allclose(episode.action, -SOUND, atol=1e-6)


@pytest.mark.formats
def test_roles_named_once_reach_workers_and_exports_and_rerun_only_their_checks(
    workspace, tmp_path
):
    write_table(tmp_path / "in/good", {"theta": SOUND, "wish": -SOUND, "state": 0 * SOUND})
    write_table(tmp_path / "in/bad", {"theta": BROKEN, "wish": -SOUND, "state": 0 * SOUND})
    workspace.run(tmp_path / "in", hflow.Pipeline("rig"), workers=0)
    unnamed = workspace.curate("all", "FROM episodes")

    report = workspace.run(None, hflow.Pipeline("rig", state="theta", action="wish"), workers=1)
    joints = ("joint_health", "joint_limits", "joint_tracking", "motion_lag")
    readers = (*joints, "camera_freezes", "demonstration")
    assert steps_run(workspace, report) == dict.fromkeys(readers, 2)
    assert column(workspace, "status") == {"good": "ok", "bad": "quarantined"}
    named = workspace.curate("all")
    workspace.run(None, hflow.Pipeline("rig", defaults=False, state="wish"), workers=0)
    workspace.curate("other", "FROM episodes WHERE source_uri LIKE '%bad'")
    workspace.merge("both", [named.reference, "other"])

    _, (episode,) = export(workspace, tmp_path / "named", "lerobot", named.reference)
    np.testing.assert_allclose([episode.state, episode.action], [SOUND, -SOUND], atol=1e-6)
    assert names_in(tmp_path / "named") == [NAMES, NAMES]
    _, (episode, _) = export(workspace, tmp_path / "unnamed", "lerobot", unnamed.reference)
    assert not episode.state.any()
    _, (episode,) = export(
        workspace, tmp_path / "given", "lerobot", named.reference, state="/state"
    )
    assert not episode.state.any()
    with pytest.raises(hflow.HflowError, match="name different topics as the state"):
        export(workspace, tmp_path / "merged", "lerobot", "both")


@pytest.mark.formats
def test_joints_under_obs_are_the_state_of_an_hdf5_file(workspace, tmp_path):
    for name, position in (("good", SOUND), ("bad", BROKEN)):
        with h5py.File(tmp_path / f"{name}.hdf5", "w") as file:
            demo = file.create_group("data/demo_0")
            demo["actions"], demo["obs/actions"] = -SOUND, SOUND * 0
            demo["obs/joint_pos"], demo["obs/joint_vel"] = position, SOUND * np.nan
    workspace.run(list(tmp_path.glob("*.hdf5")), workers=0)
    found = by_name(workspace, "reasons, non_finite_samples")
    assert found["bad"]["reasons"] == ["non_finite_state"] and not found["good"]["reasons"]
    workspace.curate("all", "FROM episodes")
    _, (episode,) = export(workspace, tmp_path / "out", "hdf5")
    np.testing.assert_allclose([episode.state, episode.action], [SOUND, -SOUND], atol=1e-6)
