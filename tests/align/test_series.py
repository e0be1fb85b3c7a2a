"""Series that steps derive: versioned, read like topics, pinned and exported."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from align.annotated import pipeline, reward_of, span_query
from exporters.numbered import JOINTS
from exporters.readers import export
from support import cli, rows, steps_run

import hflow
from hflow.errors import HflowError, UsageError

pytestmark = pytest.mark.slow

REWARD = "/derived/reward"


@pytest.fixture
def workspace(original, tmp_path):
    return hflow.Workspace(shutil.copytree(original.uri, tmp_path / "workspace"))


def test_a_series_reads_like_a_topic_in_an_episode_a_window_and_a_later_step(workspace):
    later = pipeline()

    @later.enrich(version=1, uses=["rewards"])
    def best(episode, rewards):
        assert rewards.series["reward"].names == ("reward",)
        return {"best": episode.series(REWARD, "value")["reward"].max()}

    assert workspace.run(None, later, workers=0).succeeded
    assert workspace.show("0.mcap")["best"] == pytest.approx(reward_of(39.8))
    assert (
        f"series {REWARD}: 200 samples of reward"
        in cli("show", "0.mcap", "-w", workspace.uri).stdout
    )
    with workspace.episode("0.mcap") as episode:
        assert episode.topics[REWARD].count == 200
    with workspace.manifest("all").rows()[0].open(1, 1.1, topics=[REWARD]) as window:
        assert [*window.topics] == [REWARD]
        np.testing.assert_allclose(
            window.series(REWARD, "value")["reward"], reward_of(np.arange(10, 11, 0.2))
        )


def test_a_new_version_reruns_that_step_alone_and_old_manifests_keep_the_old(workspace, tmp_path):
    files = rows(workspace, "SELECT sha256 FROM episodes ORDER BY 1")
    report = workspace.run(None, pipeline(version=2), workers=0)
    assert set(steps_run(workspace, report)) == {"rewards"}
    assert rows(workspace, "SELECT sha256 FROM episodes ORDER BY 1") == files
    old, new = workspace.manifest("all"), workspace.curate("all", if_changed=True)
    for factor, manifest in enumerate((old, new), 1):
        out = tmp_path / str(factor)
        _, episodes = export(workspace, out, "hdf5", manifest.reference, action=REWARD)
        np.testing.assert_allclose(episodes[0].action.ravel(), factor * reward_of(range(40)))
    assert "hflow_series" in str(workspace.diff(old.reference, new.reference))
    assert workspace.rebuild(old.reference).succeeded


def test_a_delivery_holds_the_series_of_its_span(workspace, out):
    workspace.curate("span", span_query(1000, 2000), spans=True)
    workspace.export("span", out, to="mcap")
    with hflow.Episode.open(next((out / "episodes").iterdir())) as episode:
        clock = episode.series(JOINTS, "position")["clock"]
        np.testing.assert_allclose(episode.series(REWARD, "value")["reward"], reward_of(clock))
    assert len(clock) == 50 and hflow.verify(out).succeeded


def test_a_changed_or_lost_series_is_named_and_never_used(workspace, out):
    ((uri,),) = workspace.sql("SELECT DISTINCT uri FROM series").fetchall()
    Path(uri).chmod(0o600)
    Path(uri).write_bytes(Path(uri).read_bytes()[:-1] + b"!")
    with pytest.raises(HflowError, match=f"{uri}: it has changed"):
        workspace.export("all", out, to="hdf5", extras=f"reward={REWARD}")
    Path(uri).unlink()
    assert [each.uri for each in workspace.rebuild("all").problems] == [uri]
    assert not workspace.doctor().succeeded
    workspace.run(steps=["rewards"], force=True, pipeline=pipeline(), workers=0)
    assert workspace.verify("all").succeeded


def test_two_steps_cannot_derive_one_series(workspace):
    both = pipeline()
    both.enrich(version=1, name="again")(
        lambda episode: hflow.Evidence().add_series("reward", [episode.start_ns], [1])
    )
    workspace.run(None, both, workers=0)
    with pytest.raises(UsageError, match="steps again and rewards both write /derived/reward"):
        workspace.curate("all")


@pytest.mark.parametrize(
    ("times", "values", "cause"),
    [
        (lambda times: times - times[0], np.ones(200), "Give log times inside the episode"),
        (lambda times: times / 1e9, np.ones(200), "integer nanoseconds"),
        (lambda times: times[::-1], np.ones(200), "ascending"),
        (lambda times: times, np.ones((3, 200)), "200 numbers, one for each time"),
    ],
)
def test_a_series_that_does_not_fit_fails_its_step(original, times, values, cause):
    made = hflow.Pipeline("plain", defaults=False)
    made.enrich(version=1, name="odd")(
        lambda episode: hflow.Evidence().add_series("odd", times(episode.log_times(JOINTS)), values)
    )
    (failure,) = hflow.test(original.show("0.mcap").source_uri, made).failures
    assert cause in failure["error"]


def test_a_series_never_mixes_with_a_delivered_one_of_its_name(original, out):
    original.export("all", out, to="mcap")
    (failure,) = hflow.test(next((out / "episodes").iterdir()), pipeline()).failures
    assert f"has a topic {REWARD} already" in failure["error"]


def test_a_merge_has_each_span_once_and_says_whose_series_and_subtasks_won(workspace):
    workspace.curate("old", span_query(1000, 2000), spans=True)
    workspace.run(None, pipeline(version=2), workers=0)
    workspace.curate("new", span_query(1000, 2000), spans=True, subtasks="subtask")
    merged = workspace.merge("both", ["new", "old"])
    (row,) = merged.rows()
    assert row.columns == workspace.manifest("new").rows()[0].columns
    for warning in "derived series of 1 episode", "subtasks of 1 episode", "old@1 pins no subtasks":
        assert warning in str(merged)
