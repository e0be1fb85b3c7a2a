"""The workspaces that earlier releases wrote open whole, and give the answers that they gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from release.format_1 import MAKERS, contents, deliver, later_pipeline, pipeline
from support import CAMERA, JOINTS, column, record

import hflow
from hflow.catalog.tables import TABLES
from hflow.pipeline import first_release

HERE = Path(__file__).parent
STATUSES = {"first": "ok", "second": "quarantined", "frozen": "ok", "cut": "quarantined"}
MANIFESTS = {
    "format_1": ["training@1", "training@2"],
    "format_1_all_tables": ["balanced@1", "lifting@1", "merged@1", "pouring@1", "weighted@1"],
}

in_each = pytest.mark.parametrize(
    "folder", ["format_1", pytest.param("format_1_all_tables", marks=pytest.mark.slow)]
)
with_all_tables = pytest.mark.parametrize("folder", ["format_1_all_tables"])


@pytest.fixture
def folder():
    return "format_1"


@pytest.fixture
def workspace(folder, tmp_path):
    return hflow.Workspace(shutil.copytree(HERE / folder / "workspace", tmp_path / "moved"))


def in_any_order(rows):
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


def test_every_table_has_rows_in_a_committed_workspace():
    entries = (path for name in MAKERS for path in (HERE / name).glob("workspace/catalog/log/*"))
    files = (file for path in entries for file in json.loads(path.read_text())["adds"])
    assert {file["table"] for file in files if file["rows"]} == set(TABLES)


@in_each
def test_every_view_gives_the_rows_that_it_gave(workspace, folder):
    views = sorted((HERE / folder / "views").glob("*.jsonl"))
    assert views
    for view in views:
        rows = [json.loads(line) for line in view.read_text().splitlines()]
        columns = ", ".join(f'"{name}"' for name in rows[0]) if rows else "*"
        found = contents(workspace, f"SELECT {columns} FROM {view.stem}")
        assert in_any_order(found) == in_any_order(rows), view.stem


@in_each
def test_its_files_are_sound_and_its_manifests_rebuild(workspace, folder):
    assert workspace.doctor().succeeded
    for manifest in MANIFESTS[folder]:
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


@with_all_tables
def test_derived_series_can_be_read_and_revoked_episodes_cannot(workspace):
    with workspace.episode("kept") as episode:
        assert len(list(episode.frames(CAMERA))) == 29
        progress = episode.series("/derived/progress", "value")["progress"]
        assert (len(progress), progress[0], progress[-1]) == (len(episode.log_times(JOINTS)), 0, 1)
    for revoked in "withdrawn", "second":
        with pytest.raises(KeyError, match="is revoked"):
            workspace.episode(revoked)


@pytest.mark.slow
@with_all_tables
def test_merged_spans_train_with_their_features_and_without_what_is_hidden(workspace):
    manifest, kept = workspace.manifest("merged"), workspace.show("kept").episode_id
    with pytest.warns(UserWarning, match="1 revoked episode"):
        splits = [(row.episode_id, row.split) for row in manifest.rows()]
    assert (len(splits), len(set(splits)), len(dict(splits))) == (6, 3, 3)
    with pytest.warns(UserWarning, match="left out 1 revoked episode"):
        samples = list(manifest.dataset(redaction=hflow.Redaction(cover="screen")))
    assert {each["episode_id"] for each in samples} == {kept, workspace.show("first").episode_id}
    assert {each["subtask"] for each in samples} >= {"lift the jug", "pour the water"}
    sample = next(each for each in samples if each["episode_id"] == kept)
    picture = sample["observation.images.front"]
    assert (picture.shape, sample["progress"].shape) == ((3, 24, 32), ())
    box, region, rest = picture[:, :6, :6], picture[:, 10:, 18:], picture[:, 10:, :14]
    assert np.ptp([*box.flat, *region.flat]) < 16 < np.ptp(rest)  # both are one grey


@pytest.mark.slow
@with_all_tables
def test_an_increment_repeats_nothing_that_was_delivered(workspace, tmp_path):
    with pytest.raises(hflow.UsageError, match="nothing that is new or changed"):
        deliver(workspace, tmp_path / "increment", since="delivery-2")


@pytest.mark.slow
@with_all_tables
def test_work_can_go_on_and_a_person_stays_revoked(workspace, tmp_path):
    plan = workspace.plan(None, later_pipeline())
    assert plan.steps.keys() <= {step.name for step in hflow.checks.DEFAULT_CHECKS}
    new = record(tmp_path / "new.mcap", metadata={"operator": "operator-11"})
    workspace.run(new, later_pipeline(), workers=0)
    assert column(workspace, "reasons")["new"] == ["revoked"]
