import json
import math
from contextlib import ExitStack
from pathlib import Path

import duckdb
import numpy as np
import pytest
from foxglove_schemas_protobuf.JointStates_pb2 import JointStates
from mcap.writer import Writer
from mcap_protobuf.writer import Writer as ProtobufWriter

from hflow import Episode, testing
from hflow.checks import timing, topics
from hflow.checks.joints import DEFAULT_GATES, joint_health, joint_limits, joint_tracking, trim_idle
from hflow.checks.motion_lag import motion_lag
from hflow.errors import DecodeError, EpisodeError, NotFoundError, UsageError
from hflow.units import MILLISECOND, SECOND

DATA = Path(__file__).parents[3] / "shared/data"
STATES, COMMANDS = "/joint_states", "/joint_commands"
TIME_S = np.arange(300) / 100
SWING = np.sin(2 * TIME_S)
URDF = """<?xml version="1.0" encoding="utf-8"?><robot name="arm">
  <joint name="a" type="revolute"><limit lower="-0.5" upper="0.5" velocity="4"/></joint>
  <joint name="b" type="continuous"><limit lower="-0.1" upper="0.1" velocity="0"/></joint>
  <transmission><joint name="b"><limit velocity="0.1"/></joint></transmission>
</robot>"""
CHECKS = (
    *(timing.topic_rates, timing.clocks, topics.topic_coverage, motion_lag),
    *(joint_health, joint_limits, joint_tracking),
)


@pytest.fixture
def opened(tmp_path):
    """Open what a function writes to a fresh path."""
    with ExitStack() as stack:

        def opened(write):
            path = tmp_path / f"{len(list(tmp_path.iterdir()))}.mcap"
            write(path)
            return stack.enter_context(Episode.open(path))

        yield opened


@pytest.fixture
def simulated(opened):
    return lambda *faults, **rig: opened(
        lambda path: testing.make_episode(path, **{"cameras": (), **rig}, faults=faults)
    )


@pytest.fixture
def recorded(opened):
    """An episode of joint positions at 100 Hz, by topic and name, as JSON under a ROS name."""

    def write(path, positions, attached, described, times_ns):
        with path.open("wb") as file:
            writer = Writer(file)
            writer.start()
            schema = writer.register_schema("sensor_msgs/msg/JointState", "jsonschema", b"{}")
            for topic, joints in positions.items():
                channel = writer.register_channel(topic, "json", schema)
                for row, position in enumerate(np.column_stack(list(joints.values())).tolist()):
                    time_ns = SECOND + row * SECOND // 100 if times_ns is None else times_ns[row]
                    message = json.dumps({"name": list(joints), "position": position})
                    writer.add_message(channel, int(time_ns), message.encode(), 0)
            if attached:
                writer.add_attachment(0, 0, "arm.urdf", "text/xml", attached.encode())
            if described:
                channel = writer.register_channel("/robot_description", "json", 0)
                writer.add_message(channel, SECOND, json.dumps({"data": described}).encode(), 0)
            writer.finish()

    return lambda positions, attached=None, described=None, times_ns=None: opened(
        lambda path: write(path, positions, attached, described, times_ns)
    )


def named(evidence, name):
    return [interval.detail.split()[0] for interval in evidence.intervals if interval.name == name]


def passes_the_gate(evidence):
    gate = f"SELECT {DEFAULT_GATES['non_finite_state']} FROM (SELECT ? AS non_finite_samples)"
    worst = max((evidence["non_finite_samples"] or {}).values(), default=0)
    return duckdb.execute(gate, [worst]).fetchall()[0][0]


def with_nan(values, rows=slice(100, 110)):
    values = values.copy()
    values[rows] = math.nan
    return values


def test_a_sound_arm_has_no_findings(simulated):
    evidence = joint_health(simulated())
    assert not evidence.intervals
    assert passes_the_gate(evidence)
    assert evidence["idle_share"] < 0.1
    assert evidence["smoothness"] > 0.8


def test_a_nan_position_fails_the_gate_and_is_no_jump(simulated):
    evidence = joint_health(simulated(testing.NonFinite(1, 0.5)))
    assert evidence["non_finite_samples"] == {STATES: 50, COMMANDS: 0}
    assert [(each.name, each.detail) for each in evidence.intervals] == [("non_finite", "elbow")]
    assert not passes_the_gate(evidence)


@pytest.mark.parametrize(
    ("topic", "joints", "passes"),
    [
        (STATES, {"a": SWING, "passive": SWING * math.nan}, True),
        (STATES, {"a": SWING * math.nan, "b": SWING * math.nan}, False),
        (STATES, {"a": SWING, "b": SWING + math.inf}, False),
        (COMMANDS, {"a": with_nan(SWING)}, True),
        (COMMANDS, {"a": SWING * math.nan}, True),
        (COMMANDS, {"a": np.where(TIME_S == 1, math.inf, SWING)}, False),
    ],
)
def test_nan_may_mean_passive_or_not_commanded(recorded, topic, joints, passes):
    assert passes_the_gate(joint_health(recorded({topic: joints}))) is passes


def test_innocent_nans_are_still_counted(recorded):
    positions = {STATES: {"a": SWING, "b": SWING * math.nan}, COMMANDS: {"a": with_nan(SWING)}}
    evidence = joint_health(recorded(positions))
    assert (evidence["unread_joints"], evidence["nan_commands"]) == ({STATES: 1}, {COMMANDS: 10})


@pytest.mark.parametrize("size_rad", [0.15, -1, 4])
def test_a_jump_is_found_and_named(simulated, size_rad):
    evidence = joint_health(simulated(testing.JointJump(1.2, size_rad)))
    assert named(evidence, "joint_jump") == ["elbow"]
    assert evidence["largest_jump_rad"][STATES] == pytest.approx(abs(size_rad), abs=0.03)


@pytest.mark.parametrize("full_turn", [math.tau, 360, 4096])
def test_wrapping_is_no_jump_in_any_unit_and_a_slip_is(recorded, full_turn):
    turns = TIME_S * 0.7
    for slip, jumps in ((0, 0), (0.1, 1)):
        position = (turns + slip * (TIME_S > 1)) % 1 * full_turn
        assert joint_health(recorded({STATES: {"a": position}}))["joint_jumps"][STATES] == jumps


@pytest.mark.parametrize(
    "joints",
    [
        {"gripper": (TIME_S > 1) * 0.08},
        {"a": (TIME_S > 1) * 1.0},
        {"a": SWING[np.arange(300) // 10 * 10]},
        {"a": np.round(2048 + 600 * np.sin(np.clip(TIME_S, 0, math.pi / 2)))},
        {"a": np.clip(SWING, -0.5, 0.5)},
        {"a": SWING * 0},
    ],
    ids=["gripper", "switch", "held", "ticks at rest", "end stops", "fixed"],
)
def test_ordinary_readings_neither_jump_nor_stick(recorded, joints):
    evidence = joint_health(recorded({STATES: joints}))
    assert evidence["joint_jumps"] == evidence["longest_stuck_s"] == {STATES: 0}


def held(values, rows):
    """As a sensor gives them that is read only once in so many rows."""
    return values[np.arange(len(values)) // rows * rows]


def findings_of(recorded, state, command=None):
    commands = {} if command is None else {COMMANDS: {"a": command}}
    evidence = joint_health(recorded({STATES: {"a": state}, **commands}))
    return {each.name for each in evidence.intervals if each.topic == STATES}


@pytest.mark.parametrize("is_commanded", [False, True])
def test_a_slow_sensor_has_the_time_between_its_readings_for_a_step(recorded, is_commanded):
    creeping = 1 + TIME_S / 50
    brisk = creeping + np.clip(TIME_S - 1, 0, 0.1)
    assert not findings_of(recorded, held(brisk, 10), brisk if is_commanded else None)
    slipped = held(creeping + 0.3 * (TIME_S >= 1), 10)
    assert findings_of(recorded, slipped, creeping if is_commanded else None) == {"joint_jump"}


def test_a_dead_zone_is_no_jump_and_a_reading_that_drops_to_zero_is(recorded):
    position = 0.3 + 0.3 * SWING
    assert not findings_of(recorded, np.where(position < 0.1, 0, position))
    assert findings_of(recorded, np.where(abs(TIME_S - 1) < 0.05, 0, position)) == {"joint_jump"}


def test_following_a_command_is_no_jump_unless_no_motor_could(recorded):
    def stepped(size_rad, at_s):
        return 1 + TIME_S / 50 + size_rad * (at_s < TIME_S)

    assert not findings_of(recorded, stepped(0.05, 1.1), stepped(0.05, 1))
    assert findings_of(recorded, stepped(0.05, 1.1), stepped(-0.05, 1)) == {"joint_jump"}
    assert findings_of(recorded, stepped(0.5, 1.1), stepped(0.5, 1)) == {"joint_jump"}


def test_a_slow_sensor_that_keeps_its_command_waiting_is_stuck(recorded):
    command = 1 + TIME_S / 10
    state = held(np.where(abs(TIME_S - 1.5) < 0.5, command[100], command), 10)
    assert findings_of(recorded, state, command) == {"stuck_joint"}


def test_a_command_may_set_off_abruptly_but_not_slip(recorded):
    setting_off = np.where(TIME_S > 1, np.minimum(0.1 + 2 * (TIME_S - 1), 0.4), 0)
    for command, jumps in ((setting_off, 0), (SWING + 0.3 * (TIME_S > 1), 1)):
        assert joint_health(recorded({COMMANDS: {"a": command}}))["joint_jumps"][COMMANDS] == jumps


@pytest.mark.parametrize(("rows", "copy"), [(0, "state in the same row"), (1, "next state")])
def test_commands_that_copy_the_state_have_no_tracking(recorded, rows, copy):
    command = np.roll(SWING, -rows).astype(np.float32)
    evidence = joint_tracking(recorded({STATES: {"a": SWING}, COMMANDS: {"a": command}}))
    assert evidence["action_copy"] == {COMMANDS: copy}
    assert evidence["tracking_error_rad"] == evidence["tracking_delay_ms"] == {COMMANDS: None}


def test_coupled_joints_that_fall_short_are_not_swapped(recorded):
    commands, states = {"a": SWING, "b": SWING * 0.8}, {"a": SWING * 0.8, "b": SWING * 0.64}
    assert "swapped_joints" not in joint_tracking(recorded({STATES: states, COMMANDS: commands}))


def test_a_gap_is_no_jump(simulated):
    assert joint_health(simulated(testing.Gap(1, 0.6)))["joint_jumps"][STATES] == 0


def test_a_stuck_sensor_is_told_from_a_resting_arm(simulated):
    stuck, idle = (joint_health(simulated(f(1, 1))) for f in (testing.StuckJoint, testing.Idle))
    assert named(stuck, "stuck_joint") == ["elbow"]
    assert stuck["longest_stuck_s"][STATES] == pytest.approx(1, abs=0.02)
    assert idle["longest_stuck_s"][STATES] == 0
    assert idle["idle_share"] == pytest.approx(1 / 3, abs=0.1)


def test_one_resting_arm_does_not_make_the_episode_idle(recorded):
    episode = recorded({"/left": {"a": SWING}, "/right": {"a": SWING * 0}})
    assert joint_health(episode)["idle_share"] < 0.05


def test_shaking_lowers_smoothness_and_a_coarse_clock_does_not(recorded):
    shaking = recorded({STATES: {"a": SWING + 0.1 * np.sin(35 * TIME_S)}})
    coarse = recorded({STATES: {"a": SWING}}, times_ns=np.arange(300) // 10 * 100 * MILLISECOND)
    assert joint_health(shaking)["smoothness"] < 0.5
    assert joint_health(coarse)["smoothness"] > 0.9


def test_foxglove_joint_states_are_found(opened):
    def write(path):
        with ProtobufWriter(str(path)) as writer:
            for row, position in enumerate(with_nan(SWING)):
                message = JointStates(joints=[{"name": "a", "position": position}, {"name": "b"}])
                writer.write_message("/arm", message, log_time=row * 10 * MILLISECOND)

    assert joint_health(opened(write))["non_finite_samples"] == {"/arm": 10}


def test_any_series_can_be_named_as_joints(simulated):
    episode = simulated()
    episode = episode.add_series("/arm", episode.log_times(STATES), {"a": with_nan(SWING)})
    assert joint_health(episode, topics={"/arm": "value"})["non_finite_samples"] == {"/arm": 10}
    with pytest.raises(NotFoundError, match="value"):
        joint_health(episode, topics={"/arm": "valeu"})


def test_given_limits_give_ratios_and_intervals(recorded):
    evidence = joint_limits(
        recorded({STATES: {"a": SWING, "b": SWING / 4}}),
        position={"*": (-2, 2)},
        velocity={"*": 1},
        acceleration={"b": 2},
    )
    ratios = [evidence[name][STATES] for name in joint_limits.measures]
    assert ratios == pytest.approx([0.5, 2, 0.5], rel=0.01)
    assert {(i.name, i.detail[0]) for i in evidence.intervals} == {("velocity_limit", "a")}


def test_a_urdf_is_read_from_a_path_an_attachment_or_a_topic(recorded, tmp_path):
    joints, path = {STATES: {"a": SWING, "b": SWING * 3}}, tmp_path / "arm.urdf"
    path.write_text(URDF)
    for evidence in (
        joint_limits(recorded(joints), urdf=path),
        joint_limits(recorded(joints, attached=URDF)),
        joint_limits(recorded(joints, described=URDF)),
    ):
        assert evidence["position_limit_ratio"][STATES] == pytest.approx(2, rel=0.01)
        assert evidence["velocity_limit_ratio"][STATES] == pytest.approx(0.5, rel=0.01)
    widened = joint_limits(recorded(joints), urdf=path, position={"a": (-1, 1)})
    assert not widened.intervals


@pytest.mark.parametrize("urdf", ["<robot", '<!DOCTYPE r [<!ENTITY a "b">]><robot>&a;</robot>'])
def test_a_bad_urdf_raises_only_if_the_user_gave_it(recorded, tmp_path, urdf):
    episode, path = recorded({STATES: {"a": SWING}}, attached=urdf), tmp_path / "arm.urdf"
    path.write_text(urdf)
    assert "URDF cannot be read" in joint_limits(episode).why_not
    with pytest.raises(DecodeError):
        joint_limits(episode, urdf=path)


def test_limits_must_exist_and_make_sense(simulated):
    episode = simulated()
    assert joint_limits(episode).why_not
    for wrong in ({"position": {"elbow": (1, -1)}}, {"velocity": {"*": 0}}, {"velocity": 3}):
        with pytest.raises(UsageError):
            joint_limits(episode, **wrong)


def test_the_servo_delay_is_measured_and_leaves_little_error(simulated):
    evidence = joint_tracking(simulated())
    assert evidence["tracking_delay_ms"] == {COMMANDS: pytest.approx(40, abs=1)}
    assert evidence["tracking_error_rad"][COMMANDS] < 0.001


def test_a_slipped_joint_shows_as_error_and_not_as_delay(simulated):
    evidence = joint_tracking(simulated(testing.JointJump(1.5, 0.5)))
    assert evidence["tracking_delay_ms"] == {COMMANDS: pytest.approx(40, abs=1)}
    assert evidence["tracking_error_rad"][COMMANDS] == pytest.approx(0.35, abs=0.02)
    assert named(evidence, "tracking_error") == ["elbow"]


def test_each_leader_is_paired_with_its_own_arm(recorded):
    delays_s = {"left_master": 0, "left": 0.05, "right_master": 1, "right": 1.2}
    arms = {f"/robot_state/{a}/joint": {"a": np.sin(2 * (TIME_S - s))} for a, s in delays_s.items()}
    assert list(joint_tracking(recorded(arms))["tracking_delay_ms"].values()) == [50, 200]


def test_an_unclear_pair_is_measured_only_when_given(recorded):
    episode = recorded({"/cmd": {"a": SWING}, "/one": {"a": SWING}, "/two": {"a": SWING + 0.01}})
    assert joint_tracking(episode).why_not
    assert joint_tracking(episode, pairs={"/cmd": "/two"})["tracking_delay_ms"] == {"/cmd": 0}


def test_idle_ends_are_trimmed_to_a_margin(simulated):
    episode = simulated(testing.Idle(0, 2), testing.Idle(4, 2), duration_s=6)
    trimmed = trim_idle(episode, margin_s=0.3)
    assert (trimmed.start_ns - episode.start_ns) / SECOND == pytest.approx(1.8, abs=0.15)
    assert (trimmed.end_ns - episode.start_ns) / SECOND == pytest.approx(4.35, abs=0.15)


def test_nothing_is_trimmed_without_joints_or_motion(simulated):
    for episode in (
        simulated(testing.Idle(0, 3)),
        simulated(duration_s=0.2, cameras=("front",), size=(32, 32), joint_hz=0),
    ):
        assert trim_idle(episode) is episode


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [0, 1, 2, 7, 40])
@pytest.mark.parametrize(
    "times_ns",
    [None, np.zeros(40), np.arange(40) * 10**7 + (np.arange(40) > 4) * 10**18],
    ids=["even", "all at once", "decades apart"],
)
def test_odd_episodes_raise_nothing(recorded, count, times_ns):
    wild = np.random.default_rng(0).choice([0, 1, 1e300, math.nan, math.inf, -5], count)
    joints = {"a": SWING[:count], "b": wild}
    episode = recorded({STATES: joints, COMMANDS: joints}, URDF, times_ns=times_ns)
    for check in CHECKS:
        assert set(check(episode).names) <= set(check.measures)
    trim_idle(episode)


@pytest.mark.usefixtures("public_data")
@pytest.mark.slow
def test_sample_recordings_raise_nothing_and_only_nan_joints_fail_the_gate():
    failed = []
    for path in [*DATA.glob("cases/*.mcap"), *DATA.glob("mcap/*.mcap")]:
        try:
            episode = Episode.open(path, salvage=True)
        except EpisodeError:
            continue
        with episode:
            results = {check.name: check(episode) for check in CHECKS}
            trim_idle(episode)
        failed += [] if passes_the_gate(results["joint_health"]) else [path.stem]
    assert failed == ["joint_nan"]
