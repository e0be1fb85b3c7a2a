"""A rerun does only what changed, and `plan` says so beforehand."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from support import by_name, column, files_in, rows, steps_run, write_pipeline

import hflow
from hflow.errors import UsageError

pytestmark = pytest.mark.slow


def build(length=1, scale=1, least=0.0, trim=None):
    pipeline = hflow.Pipeline("test", defaults=False)
    if trim:
        pipeline.transform(version=trim, name="tidy")(lambda episode: episode.trim(start_s=1))

    @pipeline.check(version=1, uses=["measure"], measures=["doubled_s"])
    def double(episode, measure):
        return {"doubled_s": 2 * measure["length_s"]}

    @pipeline.check(version=length, parameters={"scale": scale}, measures=["length_s"])
    def measure(episode, *, scale):
        return {"length_s": round(episode.duration_s) * scale * length}

    pipeline.check(version=1, name="other", measures=["one"])(lambda episode: {"one": 1})
    pipeline.gate("short", f"length_s > {least}")
    return pipeline


@pytest.fixture
def done(recordings, workspace):
    (recordings / "cut.mcap").unlink()
    workspace.run(recordings, build(), workers=0)
    return workspace


def rerun(workspace, pipeline, **options):
    """What ran, having checked that the plan foretold it."""
    before = files_in(workspace.uri)
    plan = workspace.plan(None, pipeline, **options)
    assert files_in(workspace.uri) == before
    report = workspace.run(None, pipeline, workers=0, **options)
    assert report.succeeded
    assert steps_run(workspace, report) == {step: why.total() for step, why in plan.steps.items()}
    assert before.items() <= files_in(workspace.uri).items()
    return {step: set(why) for step, why in plan.steps.items()}


def test_a_second_run_writes_nothing(done, recordings):
    before = files_in(done.uri)
    report = done.run(recordings, build())
    assert (report.run_id, report.processed, report.statuses) == (None, 0, Counter(ok=2))
    assert files_in(done.uri) == before


def test_a_bump_reruns_the_step_and_what_uses_it_and_going_back_is_free(done, recordings):
    shutil.rmtree(recordings)
    assert rerun(done, build(length=2)) == {
        "measure": {"version 1 to 2"},
        "double": {"its inputs changed"},
    }
    assert column(done, "doubled_s") == {"a": 12, "b": 16}
    assert rerun(done, build()) == {}
    assert column(done, "doubled_s") == {"a": 6, "b": 8}
    assert rerun(done, build(scale=3))["measure"] == {"parameters changed"}


def test_a_changed_transform_makes_new_files_and_keeps_the_old(done):
    old = column(done, "uri")
    assert rerun(done, build(trim=1))["ingest"] == {"transforms or encoding changed"}
    assert column(done, "length_s") == {"a": 2, "b": 3}
    assert rerun(done, build()) == {}
    assert column(done, "uri") == old


def test_a_changed_gate_opens_no_recording_and_the_plan_previews_it(done, recordings):
    shutil.rmtree(recordings)
    shutil.rmtree(Path(done.uri) / "objects")
    (change,) = done.plan(None, build(least=3.5)).status_changes
    assert (change.before, change.after, change.episodes) == ("ok", "quarantined", 1)
    assert change.hours == pytest.approx(3 / 3600, rel=0.02)
    assert rerun(done, build(least=3.5)) == {}
    assert column(done, "reasons") == {"a": ["short"], "b": []}


def test_force_and_step_rerun_on_purpose(done):
    assert rerun(done, build(), steps=["double"]) == {}
    assert rerun(done, build(), steps=["double"], force=True) == {"double": {"forced"}}
    assert rerun(done, build(), steps=["measure"], force=True) == {
        "measure": {"forced"},
        "double": {"follows measure"},
    }
    assert set(rerun(done, build(), force=True)) == {"ingest", "measure", "double", "other"}
    assert len(rows(done, "FROM measurements WHERE name = 'doubled_s'")) == 2
    assert column(done, "doubled_s") == {"a": 6, "b": 8}
    with pytest.raises(UsageError, match="Did you mean 'double'"):
        done.run(None, build(), steps=["duble"])


def test_the_latest_forced_result_wins_even_where_it_measures_less(originals, workspace, pipeline):
    answers = iter([{"x": 1, "y": 1}, {"x": 2}])
    pipeline.check(version=1, name="fickle")(lambda episode: next(answers))
    for force in (False, True):
        workspace.run(originals / "a.mcap", pipeline, workers=0, steps=["fickle"], force=force)
    assert by_name(workspace, "x, y") == {"a": {"x": 2, "y": None}}


def test_episodes_are_pending_until_a_gated_step_has_run_in_its_new_version(done, recordings):
    report = done.run(recordings / "a.mcap", build(length=2), workers=0)
    assert report.pending_elsewhere == 1
    assert by_name(done, "status, length_s")["b"] == {"status": "pending", "length_s": None}
    done.run(None, build(length=2), workers=0, steps=["measure"])
    assert by_name(done, "status, doubled_s")["b"] == {"status": "ok", "doubled_s": None}


def test_going_back_does_not_revive_evidence_on_a_file_that_was_made_again(done):
    done.run(None, build(length=2), workers=0, force=True)
    assert set(rerun(done, build())) == {"measure", "double"}


def reading_task(version):
    pipeline = hflow.Pipeline("test", defaults=False)
    pipeline.label(version=version, name="seen")(lambda e: {"seen": e.metadata["task"]})
    pipeline.gate("bad", "seen <> 'bad'")
    return pipeline


@pytest.mark.parametrize("by", ["person", "sidecar"])
def test_going_back_does_not_revive_evidence_on_old_metadata(recordings, workspace, by):
    for version in (1, 2):
        workspace.run(recordings, reading_task(version), workers=0)
    if by == "person":
        workspace.label("b", {"task": "bad"})
    else:
        (recordings / "b.json").write_text('{"task": "bad"}')
    workspace.run(recordings, reading_task(2), workers=0)
    workspace.run(recordings / "a.mcap", reading_task(1), workers=0)
    assert column(workspace, "status")["b"] == "pending"


def test_a_corrected_sidecar_ends_a_quarantine_in_one_run(recordings, workspace):
    for task, status in (("bad", "quarantined"), ("good", "ok")):
        (recordings / "a.json").write_text(f'{{"task": "{task}"}}')
        workspace.run(recordings / "a.mcap", reading_task(1), workers=0)
        assert column(workspace, "status") == {"a": status}


def test_a_failed_step_is_tried_again_by_the_next_run(originals, workspace, pipeline):
    answers = iter([None, {"x": 1}])
    pipeline.check(version=1, name="flaky")(lambda episode: next(answers))
    workspace.run(originals / "a.mcap", pipeline, workers=0)
    assert rerun(workspace, pipeline) == {"flaky": {"failed last time"}}
    assert column(workspace, "status") == {"a": "ok"}


def test_a_source_that_is_gone_fails_only_what_needs_it(done, recordings):
    (recordings / "a.mcap").unlink()
    report = done.run(None, build(trim=1), workers=0)
    assert ["is gone" in failure.error for failure in report.failures] == [True]
    assert by_name(done, "status, task")["a"] == {"status": "pending", "task": "fold"}
    assert column(done, "status")["b"] == "ok"


def test_kept_sources_stand_in_for_lost_ones(done, recordings):
    done.run(recordings, build(), keep_sources=True)
    shutil.rmtree(recordings)
    assert "ingest" in rerun(done, build(trim=1))


def test_bumping_every_default_check_decodes_no_video(recordings, workspace):
    workspace.run(recordings, hflow.Pipeline("test"), workers=0)
    before, objects = by_name(workspace), files_in(Path(workspace.uri) / "objects")
    bumped = hflow.Pipeline("test")
    for step in bumped.steps.values():
        bumped.add(replace(step, version="next"))
    shutil.rmtree(recordings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("av.CodecContext", None)  # every decoder is made through it
        assert set(rerun(workspace, bumped)) == set(bumped.steps)
    assert files_in(Path(workspace.uri) / "objects") == objects
    assert by_name(workspace) == before


STEP = '''
    @pipeline.check(version=1)
    def count(episode):
        """{doc}"""
        return {{"count": {value}}}  # {doc}
'''


def test_changed_code_under_the_same_version_gets_a_warning(originals, workspace, tmp_path):
    file = write_pipeline(tmp_path / "p.py", STEP.format(doc="One.", value=1))
    workspace.run(originals, file, workers=0)
    write_pipeline(file, STEP.format(doc="Reworded.", value=1))
    assert workspace.plan(None, file).warnings == []
    write_pipeline(file, STEP.format(doc="Reworded.", value=2))
    for _ in range(2):
        report = workspace.run(None, file, workers=0)
        assert report.processed == 0
        assert "the code of count changed but its version did not" in report.warnings[0]
    assert '"count": 1' in workspace.show("a").step_runs[-1]["code"]


def test_the_active_pipeline_is_used_or_the_run_is_refused(originals, workspace, tmp_path):
    file = write_pipeline(tmp_path / "p.py", 'pipeline.gate("few", "messages > 400")')
    workspace.run(originals / "a.mcap", file, workers=0)
    workspace.run(originals / "b.mcap", workers=0)
    assert column(workspace, "reasons") == {"a": ["few"], "b": []}
    with pytest.raises(UsageError, match="--activate"):
        workspace.run(None, hflow.Pipeline("another"))
    write_pipeline(file, "")
    with pytest.raises(UsageError, match="has changed since"):
        workspace.run(originals)
    file.unlink()
    with pytest.raises(UsageError, match="Give it with -p"):
        workspace.run(originals)
    workspace.run(None, hflow.Pipeline("another", defaults=False), activate=True, workers=0)
    assert column(workspace, "status") == {"a": "ok", "b": "ok"}
