"""A transform sees what sidecars, paths and labels say of the fields that it declares."""

import json
from pathlib import Path

import numpy as np
import pytest
from run.test_scheduled import Scheduled
from support import CAMERA, column, files_in, record, steps_run

import hflow
from hflow.errors import PipelineError

slow = pytest.mark.slow


def build(fields=("hide",), meanwhile=lambda: None):
    """It whitens the pictures, and reads the field only when it comes to them."""
    pipeline, pending = hflow.Pipeline("test", defaults=False), [meanwhile]

    @pipeline.transform(version=1, fields=fields)
    def cover(episode):
        tidied = episode.set_metadata(tidied=True)

        def paint(frame):
            while pending:
                pending.pop()()
            is_hidden = tidied.metadata.get("hide") == "true"
            return np.full_like(frame.array, 255) if is_hidden else frame.array

        return tidied.map_frames(paint)

    @pipeline.check(version=1)
    def whiteness(episode):
        return {"white": bool(next(episode.frames(CAMERA)).array.min() > 240)}

    return pipeline


@pytest.fixture
def takes(tmp_path):
    for seed, name in enumerate("ab"):
        record(tmp_path / "takes" / f"{name}.mcap", seed=seed, duration_s=1)
    sidecar(tmp_path / "takes", "a", hide=True)
    return tmp_path / "takes"


def sidecar(folder, name, **fields):
    (folder / f"{name}.json").write_text(json.dumps(fields))


@slow
def test_a_changed_sidecar_ingests_that_episode_again_and_no_other(takes, workspace):
    assert not workspace.run(takes, build(), workers=0).warnings
    assert column(workspace, "white") == {"a": True, "b": False}

    sidecar(takes, "a", hide=True, weather="rain")
    sidecar(takes, "b", hide=True)
    assert workspace.plan(takes, build()).steps == {
        "ingest": {"metadata changed: hide": 1},
        "whiteness": {"follows ingest": 1},
    }
    report = workspace.run(takes, build(), workers=0)
    assert steps_run(workspace, report) == {"ingest": 1, "whiteness": 1}
    assert column(workspace, "white") == {"a": True, "b": True}

    (takes / "a.json").unlink()
    workspace.run(takes, build(), workers=0)
    assert column(workspace, "white") == {"a": False, "b": True}
    assert "hide" not in column(workspace, "metadata")["a"]
    assert workspace.run(takes, build(), workers=0).run_id is None


def test_a_recording_waits_for_its_broken_sidecar(takes, workspace):
    (takes / "a.json").write_text('{"hide": tru')
    report = workspace.run(takes, build(), workers=0)
    assert "a.json" in report.errors[0]
    assert column(workspace, "white") == {"b": False}

    sidecar(takes, "a", hide=True)
    assert workspace.run(takes, build(), workers=0).succeeded
    assert column(workspace, "white") == {"a": True, "b": False}


@slow
def test_a_label_beats_the_sidecar_and_leaves_the_episode_pending_until_a_run(takes, workspace):
    workspace.run(takes, build(), workers=0)
    workspace.label("a", {"hide": "false"})
    assert column(workspace, "status") == {"a": "pending", "b": "ok"}
    assert workspace.plan(takes, build()).steps == {
        "ingest": {"metadata changed: hide": 1},
        "whiteness": {"follows ingest": 1},
    }
    assert workspace.run(takes, build(), workers=0).statuses == {"ok": 2}
    assert column(workspace, "white") == {"a": False, "b": False}


@slow
def test_going_back_a_version_does_not_bring_back_a_file_of_the_old_value(takes, workspace):
    workspace.run(takes, build(), workers=0)
    workspace.run(takes, hflow.Pipeline("test", defaults=False), workers=0)
    workspace.label("b", {"hide": "true"})
    assert workspace.run(takes, build(), workers=0).processed == 1
    assert column(workspace, "white") == {"a": True, "b": True}


@slow
@pytest.mark.parametrize("is_forced", [False, True])
def test_a_label_that_comes_during_the_ingest_is_obeyed(takes, workspace, is_forced):
    if is_forced:
        workspace.run(takes / "b.mcap", build(), workers=0)
    racing = build(meanwhile=lambda: workspace.label("b", {"hide": "true"}))
    options = {"steps": ["ingest"], "force": True} if is_forced else {}
    assert workspace.run(takes / "b.mcap", racing, workers=0, **options).statuses == {"ok": 1}
    assert column(workspace, "white") == {"b": True}


@slow
def test_a_lost_file_is_made_again_with_the_value_of_its_time(takes, workspace):
    workspace.run(takes, build(), workers=0)
    manifest = workspace.curate("set", "SELECT episode_id FROM episodes")
    files = {Path(row.uri): Path(row.uri).read_bytes() for row in manifest.rows()}
    sidecar(takes, "a", hide=False)
    workspace.label("b", {"hide": "true"})
    workspace.run(takes, build(), workers=0)
    for path in files:
        path.unlink()
    assert "declares fields=['hide']" in str(workspace.rebuild("set", pipeline=build(fields=())))
    assert workspace.rebuild("set", pipeline=build()).succeeded
    assert {path: path.read_bytes() for path in files} == files


@slow
def test_a_declared_value_is_in_no_canonical_file_and_no_delivery(takes, workspace, tmp_path):
    sidecar(takes, "a", hide=True, wearer="Zebedee Quirk")
    workspace.run(takes, build(["hide", "wearer"]), workers=0)
    with hflow.Episode.open(column(workspace, "uri")["a"]) as stored:
        assert stored.metadata["tidied"] == "true" and not {"hide", "wearer"} & {*stored.metadata}
        assert "Zebedee" not in repr(stored.metadata_records)
    workspace.curate("set", "SELECT episode_id FROM episodes")
    workspace.export("set", tmp_path / "out", to="mcap", name_fields=["wearer"])
    assert not [path for path, data in files_in(tmp_path / "out").items() if b"Zebedee" in data]


@slow
def test_scheduled_tasks_do_the_same(takes, workspace):
    assert not Scheduled(workspace, takes, build()).all_tasks().warnings
    sidecar(takes, "b", hide=True)
    scheduled = Scheduled(workspace, takes, build())
    assert column(workspace, "status") == {"a": "ok", "b": "pending"}
    assert scheduled.all_tasks().processed == 1
    assert column(workspace, "white") == {"a": True, "b": True}
    (warning,) = Scheduled(workspace, takes, build(fields=())).all_tasks().warnings
    assert "transform cover reads the field 'hide'" in warning


@slow
def test_a_trial_takes_the_field_from_a_sidecar_or_the_path(takes, tmp_path):
    assert hflow.test(takes / "a.mcap", build())["white"]
    path = record(tmp_path / "true" / "c.mcap", duration_s=1)
    assert hflow.test(path, build(), path_pattern="{hide}/*")["white"]
    assert "fields=" in hflow.test(takes / "a.mcap", build(fields=())).warnings[0]


@slow
def test_an_undeclared_field_warns_in_every_run_plan_and_lineage(takes, workspace):
    pipeline = build(fields=())
    (warning,) = workspace.run(takes, pipeline, workers=0).warnings
    for part in ("transform cover", "'hide'", "1 episode", "a.mcap", 'fields=["hide"]'):
        assert part in warning
    assert workspace.run(takes, pipeline, workers=0).warnings == [warning]
    assert workspace.plan(takes, pipeline).warnings == [warning]
    assert (workspace.show("a").warnings, workspace.show("b").warnings) == ([warning], [])

    workspace.label("b", {"hide": "true"})
    assert column(workspace, "status") == {"a": "ok", "b": "ok"}
    assert "2 episodes" in workspace.plan(takes, pipeline).warnings[0]
    assert not workspace.run(takes, build(), workers=0).warnings


@slow
@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda metadata: metadata["hide"], "reads the field 'hide'"),
        (lambda metadata: metadata["task"], "reads the field 'task'"),
        (lambda metadata: dict(metadata).get("hide"), "reads all metadata at once"),
        (lambda metadata: (metadata["operator"], metadata.get("weather")), None),
    ],
)
def test_only_a_value_that_the_transform_missed_warns(tmp_path, pipeline, read, expected):
    path = record(tmp_path / "a.mcap", duration_s=1, metadata={"task": "fold", "operator": "ada"})
    sidecar(tmp_path, "a", hide=True, task="wipe", operator="ada")

    @pipeline.transform(version=1)
    def look(episode):
        read(episode.metadata)
        return episode.trim(start_s=0.1)

    warnings = hflow.test(path, pipeline).warnings
    assert any(expected in warning for warning in warnings) if expected else not warnings


@pytest.mark.parametrize(
    ("kind", "fields", "complaint"),
    [
        ("check", ["hide"], "only a transform"),
        ("transform", "hide", "a list of names"),
        ("transform", ["Blur Faces"], "'blur_faces'"),
    ],
)
def test_a_wrong_declaration_is_refused(pipeline, kind, fields, complaint):
    with pytest.raises(PipelineError, match=complaint):
        getattr(pipeline, kind)(version=1, fields=fields, name="cover")(lambda episode: episode)
