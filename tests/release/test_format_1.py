"""A workspace that the first release wrote opens whole, and gives the answers that it gave."""

import json
import shutil
from pathlib import Path

import pytest
from release.format_1 import contents, pipeline
from support import CAMERA, JOINTS, column, record

import hflow
from hflow.pipeline import first_release

FOLDER = Path(__file__).with_name("format_1")
STATUSES = {"first": "ok", "second": "quarantined", "frozen": "ok", "cut": "quarantined"}


@pytest.fixture
def workspace(tmp_path):
    return hflow.Workspace(shutil.copytree(FOLDER / "workspace", tmp_path / "moved"))


def in_any_order(rows):
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


def test_every_view_gives_the_rows_that_it_gave(workspace):
    views = sorted((FOLDER / "views").glob("*.jsonl"))
    assert views
    for view in views:
        rows = [json.loads(line) for line in view.read_text().splitlines()]
        columns = ", ".join(f'"{name}"' for name in rows[0]) if rows else "*"
        found = contents(workspace, f"SELECT {columns} FROM {view.stem}")
        assert in_any_order(found) == in_any_order(rows), view.stem


def test_its_files_are_sound_and_its_manifests_rebuild(workspace):
    assert workspace.doctor().succeeded
    for manifest in "training@1", "training@2":
        assert workspace.verify(manifest).succeeded
        assert workspace.rebuild(manifest).succeeded


def test_its_episodes_and_clips_can_be_read_and_exported(workspace, tmp_path):
    with workspace.episode("first") as episode:
        assert len(list(episode.frames(CAMERA))) == len(episode.signals(CAMERA)) == 29
        assert episode.metadata["site"] == "north"
    clips = workspace.manifest("training").rows()
    assert [clip.split for clip in clips] == ["test", "train"]
    with clips[1].open() as after_the_pause:
        assert len(after_the_pause.series(JOINTS, "position")) == 37
    assert workspace.export("training@1", tmp_path / "set", to="lerobot").episodes == 2


def test_work_in_it_can_go_on(workspace, tmp_path):
    before = workspace.manifest("training").commit
    workspace.run(record(tmp_path / "new.mcap"), hflow.Pipeline("kitchen"), workers=0)
    assert column(workspace, "status")["new"] == "ok"
    then = contents(workspace, "SELECT source_uri, status FROM episodes", as_of=before)
    assert {Path(row["source_uri"]).stem: row["status"] for row in then} == STATUSES


def test_its_results_are_still_current_but_for_built_in_checks_that_have_improved(workspace):
    plan = workspace.plan(None, pipeline(2))
    assert plan.steps.keys() <= {step.name for step in hflow.checks.DEFAULT_CHECKS}
    released = plan.steps.keys() & first_release.DEFAULT_CHECKS.keys()
    assert all(why.startswith("version ") for name in released for why in plan.steps[name])
    assert (plan.gate_changes, plan.outdated) == ([], [])


def test_curating_before_a_run_names_the_checks_that_have_improved(workspace):
    warnings = workspace.curate("early", "SELECT episode_id FROM episodes").warnings
    assert any("hflow 0.1.0 made the last run" in each for each in warnings)
