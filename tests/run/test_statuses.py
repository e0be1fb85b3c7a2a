"""`ok` means checked."""

import numpy as np
import pytest
from support import by_name, column, record, rows, steps_run

import hflow
from hflow import testing

VALUES = {
    "yes": {"elsewhere": {"/c": "it's"}, "x": 1, "t": {"/a": 1, "/b": 1}, "limit": 0},
    "no": {"x": -1, "t": {"/a": 1, "/b": -1}, "limit": 0},
    "nan": {"x": np.nan, "t": {"/a": 1, "/b": np.inf}, "limit": 0},
    "absent": {"limit": 0},
}


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """Episodes with `VALUES`, and a function that gives their statuses under a gate."""
    folder = tmp_path_factory.mktemp("judged")
    for name in [*VALUES, "crash"]:
        record(folder / "in" / f"{name}.mcap", cameras=(), duration_s=0.2, metadata={"task": name})
    workspace = hflow.Workspace(folder / "workspace")

    def judge(condition, **options):
        pipeline = hflow.Pipeline("test", defaults=False)
        pipeline.label(version=1, name="values")(lambda episode: VALUES[episode.metadata["task"]])
        pipeline.gate("mine", condition, **options)
        workspace.run(folder / "in", pipeline, workers=0)
        query = (
            "SELECT task, status, reasons, verdict FROM episodes JOIN verdicts USING (episode_id)"
        )
        found = rows(workspace, f"{query} WHERE gate = 'mine'")
        verdicts = {"ok": "passed", "quarantined": "failed", "pending": "pending"}
        for row in found:
            assert row["verdict"] == verdicts[row["status"]]
            assert row["reasons"] == (["mine"] if row["status"] == "quarantined" else [])
        return {row["task"]: row["status"] for row in found}

    return judge


@pytest.mark.parametrize(
    ("condition", "policy", "unmeasurable"),
    [
        ("x > 0", "pending", "pending"),
        ("x > 0", "pass", "ok"),
        ("X > 0 -- a comment", "fail", "quarantined"),
        ("t > 0", "pending", "pending"),
        ('t > "limit"', "pending", "pending"),
        ("t BETWEEN 0 AND 2 AND elsewhere = 'it''s'", "pending", "pending"),
        ('t > "limit" AND messages > 0', "pass", "ok"),
    ],
)
def test_only_true_passes_and_a_crash_never_does(judged, condition, policy, unmeasurable):
    assert judged(condition, if_unmeasurable=policy) == {
        "yes": "ok",
        "no": "quarantined",
        "nan": unmeasurable,
        "absent": unmeasurable,
        "crash": "pending",
    }


def test_a_condition_that_cannot_be_evaluated_does_not_pass(judged):
    assert judged("('not' || x)::DOUBLE < 1", if_unmeasurable="pass")["yes"] == "pending"


def test_a_gate_on_the_duration(originals, workspace, pipeline):
    pipeline.gate("short", "duration_s > 3.5")
    workspace.run(originals, pipeline, workers=0)
    assert column(workspace, "reasons") == {"a": ["short"], "b": [], "cut": ["truncated", "short"]}


def test_a_critical_check_is_a_gate(originals, workspace, pipeline):
    @pipeline.check(version=1, critical=True)
    def long_enough(episode):
        return hflow.Evidence(verdict=episode.duration_s > 3.5, length_s=episode.duration_s)

    workspace.run(originals, pipeline, workers=0)
    assert column(workspace, "reasons") == {
        "a": ["long_enough"],
        "b": [],
        "cut": ["truncated", "long_enough"],
    }


@pytest.mark.parametrize(("kind", "status"), [("check", "pending"), ("enrich", "ok")])
def test_a_crash_leaves_its_traceback_and_stops_nothing_else(
    originals, workspace, pipeline, kind, status
):
    @getattr(pipeline, kind)(version=1)
    def fragile(episode):
        return {"inverse": 1 / (episode.metadata["task"] != "fold")}

    getattr(pipeline, kind)(version=1, name="later", uses=["fragile"])(lambda e, fragile: {"y": 1})
    getattr(pipeline, kind)(version=1, name="other")(lambda episode: {"z": 1})
    report = workspace.run(originals, pipeline, workers=0)
    assert not report.succeeded
    found = by_name(workspace, "status, y, z")
    assert found["a"] == {"status": status, "y": None, "z": 1}
    assert found["b"] == {"status": "ok", "y": 1, "z": 1}
    (failed,) = rows(workspace, "FROM step_runs WHERE outcome = 'failed'")
    assert failed["error"] == "ZeroDivisionError: division by zero"
    assert "in fragile" in failed["traceback"]


def test_labels_and_enrichments_skip_quarantined_episodes_unless_asked(
    originals, workspace, pipeline
):
    pipeline.label(version=1, name="kind")(lambda episode: {"kind": episode.metadata["task"]})
    pipeline.label(version=1, name="asked", on_quarantined=True)(lambda episode: {})
    pipeline.enrich(version=1, name="extra")(lambda episode: {})
    pipeline.gate("wiping", "kind <> 'wipe'")
    report = workspace.run(originals, pipeline, workers=0)
    assert steps_run(workspace, report) == {"ingest": 3, "asked": 3, "kind": 2, "extra": 1}
    assert workspace.run(originals, pipeline).run_id is None
    pipeline.remove("truncated")
    assert steps_run(workspace, workspace.run(None, pipeline, workers=0)) == {"kind": 1, "extra": 1}


def test_the_default_pipeline_quarantines_what_is_plainly_broken(tmp_path, workspace):
    faults = {
        "frozen_video": testing.Frozen(),
        "black_video": testing.Black(),
        "non_finite_state": testing.NonFinite(),
        "corrupt_frame": testing.CorruptFrame(),
        "clock_step": testing.ClockStep(),
        "bad_crc": testing.BadCrc(),
    }
    for reason, fault in faults.items():
        record(tmp_path / "in" / f"{reason}.mcap", faults=[fault])
    record(tmp_path / "in" / "idle.mcap", faults=[testing.Idle(0, 3), testing.Blurred()])
    record(tmp_path / "in" / "blind.mcap", cameras=())
    record(tmp_path / "in" / "armless.mcap", joint_hz=0)
    assert workspace.run(tmp_path / "in", workers=0).succeeded
    found = by_name(workspace, "status, reasons")
    for reason in faults:
        assert found.pop(reason) == {"status": "quarantined", "reasons": [reason]}
    assert {row["status"] for row in found.values()} == {"ok"}


def test_an_unreadable_file_is_never_ok(tmp_path, workspace, pipeline):
    (tmp_path / "text.mcap").write_text("hello")
    pipeline.remove("not_mcap")
    workspace.run(tmp_path / "text.mcap", pipeline, workers=0)
    assert by_name(workspace, "status, uri") == {"text": {"status": "pending", "uri": None}}


def test_damage_that_breaks_a_transform_still_quarantines(originals, workspace, pipeline):
    pipeline.transform(version=1, name="needs_topic")(lambda e: e.series("/lost") and e)
    assert workspace.run(originals / "cut.mcap", pipeline, workers=0).succeeded
    assert column(workspace, "reasons") == {"cut": ["truncated"]}
