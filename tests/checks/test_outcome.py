import pytest

from hflow import Episode, testing
from hflow.checks.outcome import outcome_label


@pytest.mark.parametrize(
    ("success", "missing"), [(True, False), (False, False), (None, True), ("unsure", True)]
)
def test_only_success_and_failure_are_outcomes(tmp_path, success, missing):
    path = testing.make_episode(
        tmp_path / "e.mcap", duration_s=0.2, cameras=(), metadata={"success": success}
    )
    with Episode.open(path) as episode:
        assert outcome_label(episode)["outcome_missing"] is missing
