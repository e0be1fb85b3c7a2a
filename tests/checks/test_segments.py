"""Segments end at gripper events and in pauses."""

import numpy as np
import pytest
from recordings.builder import JOINT_STATE, MILLISECOND, START, Recording

import hflow
from hflow import checks

SECONDS = np.arange(0, 12, 0.02)


def proposed(tmp_path, gripper, name="gripper", **parameters):
    """The arm swings, and rests from 7 s to 8 s."""
    swung_s = SECONDS - np.clip(SECONDS - 7, 0, 1)
    noise = np.random.default_rng(0).normal(0, 1e-3, (len(SECONDS), 3))
    positions = np.column_stack([np.sin(swung_s), np.cos(swung_s), gripper]) + noise
    recording = Recording()
    for at, position in enumerate(positions):
        fields = {"position": position, "velocity": np.empty(0), "effort": np.empty(0)}
        names = ["shoulder", "elbow", name]
        recording.publish(
            "/joint_states", JOINT_STATE, START + 20 * at * MILLISECOND, name=names, **fields
        )
    (tmp_path / "arm.mcap").write_bytes(recording.to_bytes())
    with hflow.Episode.open(tmp_path / "arm.mcap") as episode:
        found = checks.segments(episode, **parameters).intervals
        assert [each.start_ns for each in found] == [START, *(each.end_ns for each in found[:-1])]
    return [(pytest.approx((each.end_ns - START) / 1e9, abs=0.15), each.detail) for each in found]


def test_segments_cover_the_episode_and_say_what_ends_them(tmp_path):
    gripper = np.interp(SECONDS, [2.8, 3, 9.8, 10], [0.08, 0, 0, 0.08])
    assert proposed(tmp_path, gripper) == [
        (3, "until gripper falls"),
        (7.5, "until a pause"),
        (10, "until gripper rises"),
        (12, "until the end"),
    ]


def test_a_gripper_at_rest_ends_none(tmp_path):
    for level in 0, 0.08:
        assert [why for _, why in proposed(tmp_path, level + 0 * SECONDS)] == [
            "until a pause",
            "until the end",
        ]


def test_a_named_grippers_event_beats_a_pause_beside_it(tmp_path):
    found = proposed(tmp_path, SECONDS > 7.2, "motor_6", grippers=["*_6"])
    assert found == [(7.2, "until motor_6 rises"), (12, "until the end")]
