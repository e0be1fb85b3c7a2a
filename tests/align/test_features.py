"""One description of features serves steps and every export."""

import json
import shutil

import h5py
import numpy as np
import pytest
from align.annotated import FRAMES, subtask_of
from exporters.numbered import COMMANDS, DEPTH, FRONT, JOINTS, NAMES, Numbered, ingested, numbers_in
from exporters.readers import FORMATS, export
from recordings import scene
from recordings.builder import JOINT_STATE, MILLISECOND, START
from support import cli

import hflow
from hflow.errors import HflowError, UsageError

pytestmark = pytest.mark.slow

YAML = f"""
fps: 5
size: 61x40
language: subtask
cameras:
  top: {FRONT}
depth:
  range: {{topic: {DEPTH}, size: [16, 8]}}
state:
  - topic: {JOINTS}
    joints: {{frame: clock, spare: null}}
    scale: 2
  - {{topic: {JOINTS}, joints: ["s*"]}}
action: none
"""


def moving(topic, names, positions, recording=None, period_ms=20):
    recording = recording or Numbered()
    for at, position in enumerate(positions):
        fields = {"position": np.float64(position), "velocity": np.empty(0), "effort": np.empty(0)}
        time_ns = START + at * period_ms * MILLISECOND
        recording.publish(topic, JOINT_STATE, time_ns, name=names, **fields)
    return recording


@pytest.mark.parametrize("to", FORMATS)
def test_a_file_chooses_renames_scales_and_resizes(original, tmp_path, out, to):
    (tmp_path / "features.yaml").write_text(YAML)
    _, episodes = export(original, out, to, features=tmp_path / "features.yaml")
    numbers = [*range(0, FRAMES, 2)]
    for each in episodes:
        seed = each.state[0, 2]
        assert each.state.tolist() == [[2 * number, 0, seed] for number in numbers]
        assert "action" not in each.columns and [*each.cameras] == ["top"]
        assert each.cameras["top"][0].shape == (40, 62 if to == "lerobot" else 61, 3)
        assert numbers_in(each.cameras["top"]) == numbers
        assert each.tasks == [subtask_of(number) or f"task {seed:g}" for number in numbers]
        assert each.depth["range"][3].shape == (8, 16)
        assert np.isin(each.depth["range"][3], scene.depth_map(6)).all()


def test_features_are_pinned_with_a_manifest_and_options_go_on_top(original, tmp_path, out):
    workspace = hflow.Workspace(shutil.copytree(original.uri, tmp_path / "workspace"))
    joints = {"topic": JOINTS, "joints": {"b": "seed", "a": "clock"}}
    file = hflow.Features(fps=5, cameras="none", state=joints).save(tmp_path / "features.json")
    assert hflow.Features.of(file).to_dict() == {"cameras": "none", "state": joints, "fps": 5}
    query = "SELECT episode_id FROM episodes"
    cli("curate", "slow", "--sql", query, "--features", file, "-w", workspace.uri)
    file.unlink()
    cli("export", "slow", out, "--to=lerobot", "--fps=10", "-w", workspace.uri)
    info = json.loads((out / "meta/info.json").read_text())
    assert (info["fps"], info["features"]["observation.state"]["names"]) == (10, ["b", "a"])
    assert workspace.rebuild("slow").succeeded
    assert workspace.curate("slow", if_changed=True).version == 1
    other = hflow.Features(
        fps=5, cameras="none", state=joints | {"joints": {"a": "clock", "b": "seed"}}
    )
    assert workspace.curate("slow", query, features=other, if_changed=True).version == 2
    workspace.merge("both", ["slow", "all"])
    with pytest.raises(UsageError, match="different features"):
        workspace.export("both", tmp_path / "both", to="hdf5")


def test_robots_are_mapped_onto_one_layout(tmp_path, out):
    small = Numbered(0, embodiment="small").camera().joints()
    large = Numbered(1, embodiment="large").camera("/head", size=(128, 96)).joints("/arm")
    workspace = ingested(tmp_path, small, large)
    with pytest.raises(HflowError, match="--features"):
        workspace.export("all", out, to="hdf5")
    features = hflow.Features(
        size=(96, 64),
        action="none",
        embodiments={
            "small": {
                "cameras": {"main": FRONT},
                "state": {"topic": JOINTS, "joints": {"frame": "clock", "kind": None}},
            },
            "large": {
                "cameras": {"main": "/head"},
                "state": {"topic": "/arm", "joints": {"frame": "clock", "kind": "seed"}},
            },
        },
    )
    report, episodes = export(workspace, out, "hdf5", features=features)
    assert {e.facts["embodiment"]: e.state[0, 1] for e in episodes} == {"small": 0, "large": 1}
    assert all(numbers_in(each.cameras["main"]) == [*each.state[:, 0]] for each in episodes)
    assert not any("camera" in warning for warning in report.warnings)


def test_a_step_gets_the_rows_of_an_export_from_a_source_or_a_canonical_file(original, out):
    features = hflow.Features(fps=7, action={"topic": COMMANDS, "as": "delta"})
    _, (exported, _) = export(original, out, "hdf5", features=features)
    name = exported.facts["source_episode_id"]
    for episode in original.episode(name), hflow.Episode.open(original.show(name).source_uri):
        with episode:
            rows = features.align(episode)
            assert rows.names == {"state": NAMES, "action": NAMES} and rows.fps == 7
            np.testing.assert_array_equal(rows.times_ns, exported.columns["timestamp_ns"])
            np.testing.assert_array_equal(np.float32(rows["action"]), exported.action)
            assert numbers_in(rows.frames("wrist")) == numbers_in(exported.cameras["wrist"])


def test_nothing_is_interpolated_across_a_gap_and_previous_never_looks_ahead(tmp_path):
    times_ms = [ms for ms in range(0, 2400, 20) if not 600 < ms < 1500]
    (tmp_path / "gap.mcap").write_bytes(Numbered().camera().joints(times_ms=times_ms).to_bytes())
    extras = {way: {"topic": JOINTS, "method": way} for way in ("linear", "previous")}
    with hflow.Episode.open(tmp_path / "gap.mcap") as episode:
        with pytest.raises(UsageError, match=r"gap of 0\.9 s"):
            hflow.Features().align(episode)
        rows = hflow.Features(fps=30, gaps="hold", extras=extras).align(episode)
    clock = (rows.times_ns - START) / 1e8
    within = (clock > 6.3) & (clock < 14.7)
    assert rows.held[within].all() and (rows["linear"][within, 0] == 6).all()
    np.testing.assert_allclose(rows["linear"][~rows.held, 0], clock[~rows.held], atol=1e-6)
    assert (rows["previous"][:, 0] <= clock + 1e-9).all()


def test_angles_that_wrap_go_the_short_way(tmp_path):
    angles = [[(170 + 2 * at + 180) % 360 - 180] for at in range(40)]
    (tmp_path / "turn.mcap").write_bytes(moving(JOINTS, ["yaw"], angles).to_bytes())
    action = {"topic": JOINTS, "as": "delta", "full_turn": 360}
    with hflow.Episode.open(tmp_path / "turn.mcap") as episode:
        rows = hflow.Features(fps=25, state=JOINTS, action=action).align(episode)
    assert rows["action"].ravel().tolist() == [4] * 19 + [2]


def test_baked_in_deltas_are_warned_of_at_another_rate_and_can_be_summed(tmp_path):
    steps = np.random.default_rng(0).normal(size=(120, 2))
    state = moving(JOINTS, ["a", "b"], np.cumsum(steps, axis=0) - steps)
    workspace = ingested(tmp_path, moving("/action", ["a", "b"], steps, state))

    def exported(name, **options):
        report, (episode,) = export(workspace, tmp_path / name, "rlds", **options)
        return [each for each in report.warnings if "add up" in each], episode.action.sum(0)

    assert not exported("same")[0]
    assert exported("half", fps=25)[0]
    for fps in 25, 7, 80:
        summed = hflow.Features(fps=fps, action={"topic": "/action", "as": "sum"})
        warnings, motion = exported(f"sum{fps}", features=summed)
        assert not warnings
        np.testing.assert_allclose(motion, steps.sum(0), atol=1e-4)


def test_a_gripper_that_is_left_out_by_default_is_warned_of(tmp_path):
    arm = moving("/observation/state", ["elbow"], np.ones((40, 1)))
    workspace = ingested(tmp_path, moving("/gripper", ["width"], np.ones((40, 1)), arm))
    report = workspace.export("all", tmp_path / "found", to="rlds")
    assert any("has no gripper" in each and "--state /gripper" in each for each in report.warnings)
    report = workspace.export("all", tmp_path / "named", to="rlds", state="/observation/state")
    assert not any("gripper" in each for each in report.warnings)


def test_depth_in_metres_becomes_millimetres_and_is_offered_when_left_out(tmp_path, out):
    workspace = ingested(tmp_path, Numbered(frames=6).camera().depth(metres=True))
    assert f"--depth {DEPTH}" in str(workspace.export("all", tmp_path / "plain", to="hdf5"))
    _, (episode,) = export(workspace, out, "hdf5", depth=DEPTH)
    np.testing.assert_array_equal(episode.depth["depth"], [*map(scene.depth_map, range(6))])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stat: /a", "no key 'stat'. Did you mean 'state'"),
        ("state: {topic: /a, joint: [x]}", "Did you mean 'joints'"),
        ("state: {joints: [x]}", "state needs a topic"),
        ("state: {topic: /a, joints: [x, x]}", "twice"),
        ("state: {topic: /a, as: relative}", "relative to itself"),
        ("action: {topic: /a, as: deltas}", "use absolute, delta"),
        ("action: {topic: /a, as: sum, method: linear}", "cannot be interpolated"),
        ("fps: 12,5", "give a number"),
        ("size: 0x4", "320x240"),
        ("size: 99999x99999", "16,384"),
        ("fps: 5\nfps: 6", "twice"),
        ("- /a", "names with their values"),
        ("extras: {state: /a}", "name of its own"),
        ("cameras: {a/b: /a}", "a name takes"),
        ("embodiments: {ur5: {fps: 5}}", "robot ur5"),
        (
            "embodiments: {a: {state: {topic: /a, joints: [x, y]}}, "
            "b: {state: {topic: /b, joints: [y, x]}}}",
            "orders",
        ),
        ("state: [", "line 1"),
        ("", "empty"),
    ],
)
def test_a_doubtful_description_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "features.yaml").write_text(text)
    with pytest.raises(UsageError, match=rf"features\.yaml: .*{cause}"):
        hflow.Features.of(tmp_path / "features.yaml")


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ({"state": {"topic": JOINTS, "joints": ["clok"]}}, "Did you mean 'clock'"),
        ({"action": {"topic": COMMANDS, "joints": {"x": "clock"}, "as": "relative"}}, "no joint"),
        ({"depth": FRONT}, "no depth camera"),
        ({"state": [{"topic": JOINTS, "joints": "clock"}] * 2}, "chosen twice"),
        ({"state": [JOINTS, {"topic": JOINTS, "as": "delta"}]}, "chosen twice"),
        (
            {
                "state": {"topic": JOINTS, "as": "delta"},
                "action": {"topic": COMMANDS, "as": "relative"},
            },
            "holds no position",
        ),
    ],
)
def test_features_that_do_not_fit_the_episodes_are_refused(original, out, features, cause):
    with pytest.raises(UsageError, match=cause):
        original.export("all", out, to="hdf5", features=hflow.Features(**features))
    assert not out.exists()


def test_a_misspelt_robot_is_warned_of(original, out):
    robots = {"Arm-7": {"state": {"topic": JOINTS, "scale": 2}}}
    report = original.export(
        "all", out, to="hdf5", features={"cameras": "none", "embodiments": robots}
    )
    assert any("Arm-7" in each and "'arm-7'" in each for each in report.warnings)


def test_a_joint_that_is_turned_around_has_its_effort_turned_too(tmp_path, out):
    recording, fields = Numbered(), dict.fromkeys(("position", "velocity", "effort"), np.ones(1))
    for at in range(5):
        recording.publish(JOINTS, JOINT_STATE, START + at * 20 * MILLISECOND, name=["a"], **fields)
    features = {"state": {"topic": JOINTS, "scale": -2}}
    ingested(tmp_path, recording).export("all", out, to="hdf5", features=features)
    with h5py.File(next(out.glob("*.hdf5"))) as file:
        found = [file["observations"][key][0, 0] for key in ("qpos", "qvel", "effort")]
    assert found == [-2, -2, -1]
