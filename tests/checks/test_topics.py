import numpy as np
import pytest

from hflow import Episode, testing
from hflow.checks import topic_coverage
from hflow.checks.cadence import periodic_topics
from hflow.errors import UsageError
from hflow.units import SECOND

STATES, COMMANDS = "/joint_states", "/joint_commands"


def coverage(tmp_path, *faults, **parameters):
    with Episode.open(testing.make_episode(tmp_path / "e.mcap", cameras=(), faults=faults)) as e:
        return topic_coverage(e, **parameters)


def test_a_sound_episode_is_covered(tmp_path):
    evidence = coverage(tmp_path)
    assert evidence["silent_topics"] == 0
    assert evidence["late_start_s"] == evidence["early_end_s"] == {STATES: 0, COMMANDS: 0}
    assert not evidence.intervals


def test_a_late_start_and_an_early_end_are_measured(tmp_path):
    evidence = coverage(tmp_path, testing.Gap(0, 0.5), testing.Gap(2, 1, COMMANDS))
    assert evidence["late_start_s"][STATES] == pytest.approx(0.5, abs=0.02)
    assert evidence["early_end_s"][COMMANDS] == pytest.approx(1, abs=0.02)
    found = {(interval.name, interval.topic) for interval in evidence.intervals}
    assert found == {("late_start", STATES), ("early_end", COMMANDS)}


def test_a_silent_channel_is_named_and_does_not_meet_a_requirement(tmp_path):
    evidence = coverage(tmp_path, testing.Gap(0, 3), required={STATES: None})
    assert evidence["silent_topics"] == evidence["missing_topics"] == 1
    assert {interval.topic for interval in evidence.intervals} == {STATES}


def test_required_topics_may_be_patterns_with_rates(tmp_path):
    evidence = coverage(tmp_path, required={"/joint_*": 100, COMMANDS: 200, "/imu": None})
    found = {(interval.name, interval.topic) for interval in evidence.intervals}
    assert found == {("slow_topic", COMMANDS), ("missing_topic", "/imu")}
    assert evidence["slow_topics"] == evidence["missing_topics"] == 1


def test_a_list_of_required_topics_is_told_the_right_form(tmp_path):
    with pytest.raises(UsageError, match="least rate"):
        coverage(tmp_path, required=["/imu"])


def test_events_are_not_periodic_and_bursts_are(tmp_path):
    events = np.random.default_rng(0).integers(0, 3 * SECOND, 100)
    bursts = np.arange(100) // 4 * SECOND // 10
    with Episode.open(testing.make_episode(tmp_path / "e.mcap", cameras=())) as episode:
        for topic, times in (("/events", events), ("/bursts", bursts)):
            episode = episode.add_series(topic, episode.start_ns + times, {"x": times})
        assert set(periodic_topics(episode)) == {STATES, COMMANDS, "/bursts"}
