"""Which sample goes with which frame, and what the report says of it."""

import json

import numpy as np
import pytest
from exporters.numbered import (
    COMMANDS,
    FRONT,
    JOINTS,
    WRIST,
    Numbered,
    assert_as_recorded,
    ingested,
    numbers_in,
)
from exporters.readers import FORMATS, export

import hflow

pytestmark = pytest.mark.slow


def aligned(tmp_path, recording, **options):
    workspace = ingested(tmp_path, recording)
    report, (episode,) = export(workspace, tmp_path / "out", "lerobot", action="none", **options)
    return report, episode


@pytest.fixture(scope="module")
def gapped(tmp_path_factory):
    """The joints are silent between 1.2 s and 2.4 s."""
    times_ms = [ms for ms in range(0, 4000, 20) if not 1200 < ms < 2400]
    recording = Numbered(frames=40).camera().joints(times_ms=times_ms).joints(COMMANDS)
    pipeline = hflow.Pipeline("gaps", defaults=False)

    @pipeline.check(version=1)
    def silence(episode):
        evidence = hflow.Evidence()
        evidence.add_interval(
            "gap", episode.start_ns + 1_210_000_000, episode.start_ns + 2_390_000_000
        )
        return evidence

    return ingested(tmp_path_factory.mktemp("gapped"), recording, pipeline=pipeline)


def test_each_frame_takes_the_nearest_sample_and_the_worst_error_is_reported(tmp_path):
    times_ms = np.arange(3, 2400, 30)
    report, episode = aligned(tmp_path, Numbered().camera().joints(times_ms=times_ms.tolist()))
    distances = np.abs(times_ms[:, None] - np.arange(24) * 100)
    np.testing.assert_allclose(episode.state[:, 0], times_ms[distances.argmin(0)] / 100, rtol=1e-6)
    assert report.worst_alignment_ms == distances.min(0).max() == 13
    assert f"Worst alignment error: 13.0 ms ({JOINTS} in " in str(report)
    line = json.loads((tmp_path / "out/hflow_episodes.jsonl").read_text())
    assert line["alignment_ms"] == {FRONT: 0, JOINTS: 13}


def test_jitter_and_a_camera_out_of_phase_cost_no_frame(tmp_path):
    recording = Numbered().camera(late_ms=lambda n: n * 7 % 13).joints()
    report, episode = aligned(tmp_path, recording.camera(WRIST, late_ms=lambda n: 45 + n * 5 % 11))
    assert numbers_in(episode.cameras["front"]) == numbers_in(episode.cameras["wrist"])
    assert numbers_in(episode.cameras["front"]) == list(range(24))
    assert "Video: 48 frames copied, 0 encoded again" in report.notes


def test_frames_logged_in_bursts_get_the_state_of_their_own_moment(tmp_path):
    _, episode = aligned(tmp_path, Numbered().camera(late_ms=lambda n: 100 * (1 - n % 2)).joints())
    assert episode.state[:, 0].tolist() == numbers_in(episode.cameras["front"]) == list(range(24))


def test_a_lost_frame_is_repeated_with_a_warning_and_shifts_nothing(tmp_path):
    kept = [number for number in range(40) if number != 15]
    report, episode = aligned(tmp_path, Numbered(frames=40).camera(numbers=kept).joints())
    assert numbers_in(episode.cameras["front"]) == sorted([*kept, 14])
    assert episode.state[:, 0].tolist() == list(range(40))
    assert report.warnings == [f"{FRONT} has no new sample for 1 frame, so the last one repeats"]
    assert "Video: 30 frames copied, 10 encoded again" in report.notes


def test_ends_that_not_all_streams_cover_are_left_out_and_reported(tmp_path):
    recording = Numbered().camera().joints(times_ms=range(700, 2001, 20))
    report, episode = aligned(tmp_path, recording)
    assert episode.state[:, 0].tolist() == numbers_in(episode.cameras["front"]) == [*range(7, 21)]
    assert "Left out: 10 frames that other streams do not cover" in report.notes
    assert "loses 1.0 s" in report.warnings[0]


def test_joints_are_matched_by_name_across_publishers_and_episodes(tmp_path, out):
    apart = Numbered(1).camera().joints(names=["seed"]).joints(names=["noise", "clock"])
    recordings = (each.joints(COMMANDS) for each in (apart, Numbered().camera().joints()))
    _, episodes = export(ingested(tmp_path, *recordings), out, "lerobot")
    names = json.loads((out / "meta/info.json").read_text())["features"]["observation.state"][
        "names"
    ]
    order = [names.index(name) for name in ("clock", "noise", "seed")]
    for each in episodes:
        seed = int(each.tasks[0][-1])
        assert_as_recorded(each.cameras["front"], each.state[:, order], each.action, seed)


@pytest.mark.parametrize(("fps", "said"), [(5, "Passed over"), (4, "Passed over"), (20, "repeats")])
def test_another_rate_keeps_frames_with_their_moments(sound, out, fps, said):
    report, episodes = export(sound, out, "lerobot", fps=fps, cameras=FRONT)
    for episode in episodes:
        moments = np.arange(len(episode.tasks)) * 10 / fps
        np.testing.assert_allclose(episode.state[:, 0], moments, atol=0.11)
        np.testing.assert_allclose(numbers_in(episode.cameras["front"]), moments, atol=0.5)
        assert moments[-1] >= 22
    assert said in str(report)
    assert "Left out" not in str(report)


def test_a_gap_refuses_the_export(gapped, out):
    with pytest.raises(hflow.HflowError, match=rf"{JOINTS} has a gap: \w+ \(1.2 s, from 1.2 s\)"):
        gapped.export("all", out, to="lerobot")
    assert not out.exists()


@pytest.mark.parametrize("to", FORMATS)
def test_a_gap_can_split_the_episode(gapped, out, to):
    report, episodes = export(gapped, out, to, gaps="split")
    assert [numbers_in(e.cameras["front"]) for e in episodes] == [[*range(13)], [*range(24, 40)]]
    for each in episodes:
        assert_as_recorded(each.cameras["front"], each.state, each.action, 0)
        assert not np.any(each.columns.get("is_terminal"))
    assert "episodes are split at 1 gap of up to 1.2 s" in report.warnings


@pytest.mark.parametrize("to", FORMATS)
def test_a_gap_can_be_held_and_its_frames_are_marked(gapped, out, to):
    report, (episode,) = export(gapped, out, to, gaps="hold")
    assert np.flatnonzero(episode.columns["held"]).tolist() == list(range(13, 24))
    assert episode.state[:, 0].tolist() == [*range(13), *[12] * 11, *range(24, 40)]
    assert report.worst_alignment_ms == 1100
    assert "samples are held over 1 gap" in str(report)


@pytest.mark.parametrize("to", FORMATS)
def test_clips_become_episodes(gapped, out, to):
    gapped.curate("clips", "SELECT episode_id FROM episodes", clips_s=1)
    report, episodes = export(gapped, out, to, "clips")
    assert [numbers_in(e.cameras["front"]) for e in episodes] == [[*range(13)], [*range(24, 40)]]
    for each in episodes:
        assert_as_recorded(each.cameras["front"], each.state, each.action, 0)
    assert report.warnings == []
    assert to != "lerobot" or "Video: 23 frames copied, 6 encoded again" in report.notes


def test_a_held_gap_in_the_camera_keeps_the_time_running(tmp_path):
    recording = Numbered(frames=40).camera(numbers=[*range(12), *range(22, 40)]).joints()
    _, episode = aligned(tmp_path, recording, gaps="hold")
    assert numbers_in(episode.cameras["front"]) == [*range(12), *[11] * 10, *range(22, 40)]
    assert episode.state[:, 0].tolist() == list(range(40))
    assert np.flatnonzero(episode.columns["held"]).tolist() == list(range(12, 22))
