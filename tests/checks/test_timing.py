from dataclasses import dataclass

import pytest

from hflow import Episode, testing
from hflow.checks.timing import clocks, topic_rates
from hflow.testing.episode import START_NS
from hflow.units import MILLISECOND, SECOND

STATES, COMMANDS = "/joint_states", "/joint_commands"


@dataclass(frozen=True)
class Retimed(testing.Fault):
    """Moves the states' stamps and log times, each by a function of the message."""

    stamp: object = lambda message: 0
    log: object = lambda message: 0

    def _on_messages(self, messages):
        for message in messages:
            if message.topic == STATES:
                message.stamp_error_ns += self.stamp(message)
                message.log_error_ns += self.log(message)
            yield message


IN_BURSTS = Retimed(log=lambda message: -message.arrival_ns % (50 * MILLISECOND))


@pytest.fixture
def run(tmp_path):
    def run(check, *faults, **rig):
        path = testing.make_episode(tmp_path / "e.mcap", cameras=(), faults=faults, **rig)
        with Episode.open(path) as episode:
            return check(episode)

    return run


def test_a_sound_stream_has_its_rate_and_no_gaps(run):
    evidence = run(topic_rates)
    assert evidence["rate_hz"][STATES] == pytest.approx(100, rel=0.001)
    assert evidence["longest_gap_ms"][STATES] == pytest.approx(10, abs=0.3)
    assert 0.05 < evidence["jitter_ms"][STATES] < 0.2
    assert evidence["gaps"] == {STATES: 0, COMMANDS: 0}


def test_a_gap_of_three_periods_is_found_where_it_is(run):
    evidence = run(topic_rates, testing.Gap(1, 0.02))
    (gap,) = evidence.intervals
    assert evidence["gaps"] == {STATES: 1, COMMANDS: 0}
    assert gap.start_ns < START_NS + SECOND < gap.end_ns < gap.start_ns + 31 * MILLISECOND


def test_stamps_tell_lost_messages_from_delivery_in_bursts(run):
    assert run(topic_rates, IN_BURSTS)["gaps"][STATES] == 0
    assert run(topic_rates, IN_BURSTS, testing.Gap(1.01, 0.02))["gaps"][STATES] == 1


def test_too_many_gaps_are_joined_and_none_is_left_unmarked(run):
    starts_s = [n / 10 for n in range(1, 121)]
    evidence = run(topic_rates, *(testing.Gap(at, 0.03) for at in starts_s), duration_s=13)
    assert (evidence["gaps"][STATES], len(evidence.intervals)) == (120, 100)
    for at in starts_s:
        middle_ns = START_NS + (at + 0.015) * SECOND
        assert any(gap.start_ns < middle_ns < gap.end_ns for gap in evidence.intervals)
    assert any("close together" in gap.detail for gap in evidence.intervals)


def test_a_clock_that_is_set_by_decades_changes_no_rate_or_drift(run):
    decades = testing.ClockStep(1.5, 1e9)
    assert run(topic_rates, decades, start_ns=SECOND)["rate_hz"][STATES] == pytest.approx(
        100, rel=0.001
    )
    assert run(clocks, decades, start_ns=SECOND)["clock_jump_ms"][STATES] == 0


def test_sound_clocks_agree(run):
    evidence = run(clocks)
    assert evidence["clock_offset_ms"][STATES] == pytest.approx(1.1, abs=0.1)
    assert evidence["clock_drift_ppm"][STATES] < 20
    assert evidence["stream_offset_ms"] < 0.1
    assert not evidence.intervals


@pytest.mark.parametrize("ppm", [200, -1000, 50_000])
def test_drift_is_measured_and_is_no_jump(run, ppm):
    evidence = run(clocks, testing.ClockDrift(ppm))
    assert evidence["clock_drift_ppm"][STATES] == pytest.approx(abs(ppm), rel=0.1)
    assert evidence["stream_drift_ppm"] == pytest.approx(abs(ppm), rel=0.1)
    assert evidence["clock_jump_ms"][STATES] == 0


def test_an_offset_shows_against_the_log_and_between_streams(run):
    evidence = run(clocks, Retimed(stamp=lambda message: 80 * MILLISECOND))
    assert evidence["clock_offset_ms"][STATES] == pytest.approx(79, abs=0.5)
    assert evidence["stream_offset_ms"] == pytest.approx(80, abs=0.5)


@pytest.mark.parametrize("jump_ms", [50, -50])
def test_a_jump_is_found_and_is_neither_drift_nor_a_gap(run, jump_ms):
    jump = Retimed(stamp=lambda message: (message.sequence >= 150) * jump_ms * MILLISECOND)
    evidence = run(clocks, jump)
    assert evidence["clock_jump_ms"][STATES] == pytest.approx(50, abs=0.5)
    assert evidence["clock_drift_ppm"][STATES] < 50
    assert evidence["backward_stamps"][STATES] == (jump_ms < 0)
    (interval,) = (each for each in evidence.intervals if each.name == "clock_jump")
    assert interval.start_ns <= START_NS + 1.502 * SECOND <= interval.end_ns + 10 * MILLISECOND
    assert run(topic_rates, jump)["gaps"][STATES] == 0


def test_a_repeated_stamp_is_counted(run):
    repeat = Retimed(stamp=lambda message: -10 * MILLISECOND * (message.sequence == 7))
    assert run(clocks, repeat)["repeated_stamps"] == {STATES: 1, COMMANDS: 0}


@pytest.mark.parametrize(
    "stamp",
    [lambda m: -START_NS - m.capture_ns, lambda m: m.arrival_ns - m.capture_ns],
    ids=["zero", "same as the log"],
)
def test_stamps_that_say_nothing_give_no_offset(run, stamp):
    evidence = run(clocks, Retimed(stamp=stamp))
    assert evidence["clock_offset_ms"][STATES] is evidence["clock_drift_ppm"][STATES] is None
    assert evidence["stream_offset_ms"] is None


def test_made_up_timestamps_give_only_a_rate(run):
    made_up = {"synthetic_timestamps": True}
    assert "made up" in run(clocks, metadata=made_up).why_not
    evidence = run(topic_rates, metadata=made_up)
    assert evidence["rate_hz"][STATES] == pytest.approx(100, rel=0.001)
    assert evidence["jitter_ms"][STATES] is evidence["gaps"][STATES] is None
