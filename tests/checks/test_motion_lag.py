import pytest

from hflow import Episode, testing
from hflow.checks.motion_lag import motion_lag

CAMERA = "/camera/front/compressed"


def lag_of(tmp_path, *faults, duration_s=8, **rig):
    path = testing.make_episode(
        tmp_path / "e.mcap", duration_s=duration_s, size=(96, 72), faults=faults, **rig
    )
    with Episode.open(path) as episode:
        return motion_lag(episode)


@pytest.mark.parametrize("lag_s", [0, 0.2, -0.3])
def test_a_lag_is_measured_with_its_sign(tmp_path, lag_s):
    evidence = lag_of(tmp_path, testing.CameraLag(lag_s))
    assert evidence["motion_lag_ms"][CAMERA] == pytest.approx(1000 * lag_s + 12, abs=30)
    assert evidence["largest_motion_lag_ms"] == abs(evidence["motion_lag_ms"][CAMERA])


def test_made_up_timestamps_still_give_a_lag(tmp_path):
    evidence = lag_of(tmp_path, testing.CameraLag(0.2), metadata={"synthetic_timestamps": True})
    assert evidence["largest_motion_lag_ms"] == pytest.approx(212, abs=30)


@pytest.mark.parametrize("fault", [testing.Idle(0, 4), testing.Frozen(0, 4), testing.Black(0, 4)])
def test_no_lag_is_made_up_where_nothing_is_seen_to_move(tmp_path, fault):
    evidence = lag_of(tmp_path, fault, duration_s=4)
    assert evidence["motion_lag_ms"] == {CAMERA: None}
    assert evidence["largest_motion_lag_ms"] is None


@pytest.mark.parametrize("rig", [{"cameras": ()}, {"joint_hz": 0}])
def test_it_needs_a_camera_and_joints(tmp_path, rig):
    assert lag_of(tmp_path, duration_s=0.2, **rig).why_not
