"""What a later release may change, made here by patching this one. None of it costs a user work."""

import shutil
from dataclasses import field, make_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from support import CAMERA, by_name, cli, column, files_in, record, rows, steps_run

import hflow
from hflow import checks, testing
from hflow.catalog import corrections, outdated
from hflow.catalog.sql import View
from hflow.errors import UsageError
from hflow.video import settings, signals

pytestmark = pytest.mark.slow

PIPELINE = """
import hflow
pipeline = hflow.Pipeline("test")

@pipeline.label(version=1)
def costly(episode):
    return {"paid": 1}
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A pipeline's file and a workspace, with a manifest. The source of `gone` has been removed."""
    folder = tmp_path_factory.mktemp("made")
    record(folder / "recordings" / "here.mcap", seed=1, metadata={"task": "fold"})
    record(folder / "recordings" / "gone.mcap", seed=2, metadata={"task": "wipe"})
    record(folder / "recordings" / "frozen.mcap", seed=3, faults=[testing.Frozen()])
    (folder / "pipeline.py").write_text(PIPELINE)
    workspace = hflow.Workspace(folder / "workspace")
    workspace.run(folder / "recordings", folder / "pipeline.py", workers=0)
    workspace.curate("pinned", "SELECT episode_id FROM episodes")
    for name in ("gone", "frozen"):
        (folder / "recordings" / f"{name}.mcap").unlink()
    return folder


@pytest.fixture
def workspace(made, tmp_path):
    shutil.copy(made / "pipeline.py", tmp_path)
    return hflow.Workspace(shutil.copytree(made / "workspace", tmp_path / "workspace"))


def run(workspace, *sources, **options):
    """What ran."""
    report = workspace.run(*sources, workers=0, **options)
    assert report.succeeded, report
    return steps_run(workspace, report)


def canonical_files(workspace):
    return {path.name for path in Path(workspace.uri, "objects").rglob("*.mcap")}


def names_in(cause):
    return {Path(source).stem for source in cause.episodes.values()}


def ship(monkeypatch, step, **gates):
    """A release with this among its default checks."""
    others = [each for each in checks.DEFAULT_CHECKS if each.name != step.name]
    monkeypatch.setattr(checks, "DEFAULT_CHECKS", (*others, step))
    monkeypatch.setattr(checks, "DEFAULT_GATES", checks.DEFAULT_GATES | gates)


def ship_camera_glare(monkeypatch):
    def camera_glare(episode):
        return {"glare": 0.5}

    camera_glare.__module__ = "hflow.checks.cameras"
    ship(
        monkeypatch,
        hflow.step("check", version=1, measures=["glare"])(camera_glare),
        glaring="glare < 1",
    )


def ship_a_bumped_check(monkeypatch):
    def outcome_label(episode, *, strict=False):
        return {"outcome_missing": True}

    outcome_label.__module__ = "hflow.checks.outcome"
    ship(monkeypatch, replace(checks.outcome_label, function=outcome_label, version=2))


def ship_a_correction(monkeypatch, **how):
    version = corrections.INGEST_VERSION + 1
    episodes = View("SELECT episode_id FROM stored.current_topics", ("stored.current_topics",))
    correction = corrections.Correction("test", version, "it was misread", episodes, **how)
    monkeypatch.setattr(corrections, "INGEST_VERSION", version)
    monkeypatch.setattr(corrections, "CORRECTIONS", (*corrections.CORRECTIONS, correction))


def ship_a_signal(monkeypatch):
    """It is the brightness again, so that its source can be told by how close it comes."""
    released, measure = signals.Signals, signals.SignalMeter.signals
    later = make_dataclass(
        "Signals", [("glow", object, field(default=None))], bases=(released,), frozen=True
    )

    def with_glow(meter):
        found = measure(meter)
        return replace(found, glow=found.brightness)

    monkeypatch.setattr(signals, "Signals", later)
    monkeypatch.setattr(signals.SignalMeter, "signals", with_glow)
    monkeypatch.setattr(signals, "NAMES", (*signals.NAMES, "glow"))
    monkeypatch.setattr(signals, "VERSION", signals.VERSION + 1)


def retune(monkeypatch):
    monkeypatch.setitem(settings.PRESETS, "fast", ("ultrafast", 30.0, "psy=0"))


@pytest.mark.parametrize("change", [ship_a_correction, ship_a_signal, retune])
def test_a_change_to_ingest_redoes_nothing_unasked(workspace, monkeypatch, change):
    before = by_name(workspace), rows(workspace, "FROM measurements ORDER BY ALL")
    change(monkeypatch)
    assert run(workspace) == {}
    assert (by_name(workspace), rows(workspace, "FROM measurements ORDER BY ALL")) == before


def test_results_carry_over_when_a_refresh_gives_the_same_bytes(workspace, monkeypatch):
    before = by_name(workspace)
    ship_a_correction(monkeypatch)
    assert names_in(*workspace.plan().outdated) == {"here", "gone", "frozen"}
    assert set(workspace.plan(refresh=True).steps["costly"]) == {
        "follows ingest, if its file changes, unless quarantined"
    }
    assert run(workspace, refresh=True) == {"ingest": 1}
    assert names_in(*workspace.plan().outdated) == {"gone", "frozen"}
    assert run(workspace, steps=["ingest"], force=True) == {"ingest": 1}
    assert by_name(workspace) == before


def test_nothing_carries_over_to_other_bytes(workspace, monkeypatch):
    before = column(workspace, "sha256")
    ship_a_correction(monkeypatch)
    retune(monkeypatch)
    ran = run(workspace, refresh=True)
    assert ran == dict.fromkeys(["ingest", "costly", *hflow.Pipeline("all").steps], 1)
    after = column(workspace, "sha256")
    assert {name for name in after if after[name] != before[name]} == {"here"}
    assert len(rows(workspace, "FROM measurements WHERE name = 'paid'")) == 2


def test_a_refresh_that_fails_costs_nothing_and_is_finished_by_the_next_run(workspace, monkeypatch):
    before = by_name(workspace)
    ship_a_correction(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr("hflow.run.ingest.write_canonical", None)
        assert len(workspace.run(refresh=True, workers=0).failures) == 1
    assert by_name(workspace) == before
    assert run(workspace) == {"ingest": 1}


def test_a_result_on_a_file_that_was_replaced_meanwhile_is_made_again(
    workspace, monkeypatch, tmp_path
):
    def pipeline(while_measuring):
        made = hflow.Pipeline("test")

        @made.label(version=1)
        def slow(episode):
            while_measuring()
            return {"read": episode.uri}

        return made

    def refresh():
        retune(monkeypatch)
        run(workspace, None, pipeline(lambda: None), steps=["ingest"], force=True)

    workspace.reject("gone", "so that one episode is labelled")
    workspace.run(None, pipeline(refresh), workers=0)
    read = rows(workspace, "SELECT text FROM measurement_history WHERE name = 'read'")
    assert read == [{"text": column(workspace, "uri")["here"]}]


def test_files_are_examined_a_few_at_a_time_and_once_each(workspace, monkeypatch):
    touched, opened = column(workspace, "uri")["here"], []
    ship_a_correction(monkeypatch, shows_in=lambda file: opened.append(file) or file.uri == touched)
    monkeypatch.setattr(outdated, "MOST_EXAMINED", 2)
    assert "perhaps 1 not yet examined" in str(workspace.run(workers=0))
    for _ in range(2):
        (cause,) = workspace.run(workers=0).outdated
        assert (names_in(cause), cause.unexamined, len(opened)) == ({"here"}, 0, 3)


def test_a_lost_file_is_rebuilt_with_the_settings_that_made_it(workspace, monkeypatch, tmp_path):
    retune(monkeypatch)
    run(workspace, record(tmp_path / "new.mcap", seed=4))
    workspace.curate("both", "SELECT episode_id FROM episodes")
    monkeypatch.undo()
    monkeypatch.setitem(settings.PRESETS, "fast", ("veryfast", 26.0, "psy=0"))
    lost = [uri for name, uri in column(workspace, "uri").items() if name in ("here", "new")]
    for uri in lost:
        Path(uri).unlink()
    assert sorted(workspace.rebuild("both").restored) == sorted(lost)


def test_a_new_signal_is_taken_without_storing_video(workspace, monkeypatch):
    before, files = by_name(workspace, "* EXCLUDE (tags)"), canonical_files(workspace)
    with workspace.episode("frozen") as episode:
        stored = episode.signals(CAMERA).columns()
    ship_a_signal(monkeypatch)
    with workspace.episode("here") as episode:
        assert len(episode.signals(CAMERA).glow) == 45
    assert names_in(*workspace.plan().outdated) == {"here", "gone", "frozen"}

    assert run(workspace, refresh=True) == dict.fromkeys(
        ["ingest", *hflow.Pipeline("all").steps], 3
    )
    assert (by_name(workspace, "* EXCLUDE (tags)"), canonical_files(workspace)) == (before, files)
    tagged = {name for name, tags in column(workspace, "tags").items() if tags}
    assert tagged == {"gone", "frozen"} and not workspace.plan().outdated
    monkeypatch.setattr("av.CodecContext", None)  # every decoder is made through it
    with workspace.episode("here") as here, workspace.episode("frozen") as frozen:
        assert np.array_equal(here.signals(CAMERA).glow, here.signals(CAMERA).brightness)
        now = frozen.signals(CAMERA).columns()
    np.testing.assert_allclose(now.pop("glow"), stored["brightness"], atol=2)
    np.testing.assert_equal(now, stored)
    monkeypatch.undo()
    with workspace.episode("here") as episode:
        assert episode.signals(CAMERA).columns().keys() == stored.keys()


def test_a_bumped_check_runs_again_and_its_old_results_count_until_then(
    workspace, monkeypatch, made
):
    statuses = column(workspace, "status")
    ship_a_bumped_check(monkeypatch)
    assert run(workspace, made / "recordings") == {"outcome_label": 1}
    assert column(workspace, "status") == statuses
    assert column(workspace, "outcome_missing") == {"here": True, "gone": False, "frozen": False}
    versions = (
        "SELECT list(version ORDER BY version) FROM measurements WHERE step = 'outcome_label'"
    )
    assert workspace.sql(versions).fetchall() == [(["1", "1", "2"],)]
    assert run(workspace) == {"outcome_label": 2}
    monkeypatch.undo()
    assert run(workspace) == {}


def test_a_bumped_check_waits_for_a_refresh_where_a_users_step_uses_it(workspace, monkeypatch):
    def pipeline():
        made = hflow.Pipeline("test")
        made.label(version=1, name="echo", uses=["outcome_label"])(
            lambda episode, outcome_label: {"echoed": outcome_label["outcome_missing"]}
        )
        return made

    run(workspace, None, pipeline())
    ship_a_bumped_check(monkeypatch)
    assert run(workspace, None, pipeline()) == {"outcome_label": 1}  # the quarantined one
    assert names_in(*workspace.plan(None, pipeline()).outdated) == {"here", "gone"}
    assert run(workspace, None, pipeline(), refresh=True) == {"outcome_label": 2, "echo": 2}
    assert column(workspace, "echoed") == {"here": True, "gone": True, "frozen": None}


def test_an_added_check_leaves_no_episode_pending(workspace, monkeypatch, made, tmp_path):
    statuses = column(workspace, "status")
    ship_camera_glare(monkeypatch)
    assert run(workspace, made / "recordings") == {"camera_glare": 3}
    assert column(workspace, "status") == statuses
    monkeypatch.undo()
    assert run(workspace) == {}
    (tmp_path / "pipeline.py").write_text(f'{PIPELINE}\npipeline.remove("clocks")')
    with pytest.raises(UsageError, match="has changed since"):
        workspace.run()


@pytest.mark.parametrize(
    ("own", "found"),
    [
        (
            'pipeline.label(version=1, name="camera_glare")(lambda episode: {"mine": 7})',
            {"mine": 7},
        ),
        (
            'pipeline.label(version=1, name="wobble")(lambda episode: {"glare": 7})\n'
            'pipeline.gate("calm", "glare > 5")',
            {"glare": 7, "camera_glare_glare": 0.5},
        ),
        (
            'pipeline.check(version=1, name="wobble", measures=["Glare"])'
            '(lambda episode: {"Glare": "no"})',
            {"Glare": "no", "camera_glare_glare": 0.5},
        ),
        ('pipeline.gate("glaring", "duration_s > 1")', {"glare": 0.5}),
    ],
    ids=["step", "measurement", "declared_measurement", "gate"],
)
@pytest.mark.parametrize("has_run", [True, False])
def test_the_users_name_wins(workspace, monkeypatch, tmp_path, own, found, has_run):
    statuses, file = column(workspace, "status"), tmp_path / "pipeline.py"
    file.write_text(f"{PIPELINE}\n{own}")
    if has_run:
        run(workspace, None, file)
    ship_camera_glare(monkeypatch)
    ran = run(workspace, None, None if has_run else file)
    assert not has_run or ran.keys() <= {"camera_glare"}
    assert column(workspace, "status") == statuses
    assert by_name(workspace, ", ".join(found))["here"] == found
    assert {name: workspace.show("here")[name] for name in found} == found


@pytest.mark.parametrize("is_labelled_first", [True, False])
def test_a_users_field_keeps_its_column(workspace, monkeypatch, is_labelled_first):
    if is_labelled_first:
        workspace.label("here", {"glare": "mild"})
    ship_camera_glare(monkeypatch)
    run(workspace)
    workspace.label("here", {"glare": "mild"})
    assert by_name(workspace, "glare, status")["here"] == {"glare": "mild", "status": "ok"}


def test_a_change_that_needs_lost_sources_is_announced_first(workspace, made, tmp_path):
    file, before = tmp_path / "pipeline.py", files_in(workspace.uri)
    file.write_text(f"{PIPELINE}\npipeline.encoding = hflow.Encoding(crf=30)")
    warning = "leave 2 episodes pending and without a file"
    assert warning in workspace.plan(made / "recordings", file).warnings[0]

    def stop(said):
        assert warning in said
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workspace.run(None, file, on_warning=stop)
    assert files_in(workspace.uri) == before
    said = cli("run", made / "recordings", "-w", workspace.uri, "-p", file, "-j", 0).stderr
    assert said.index(warning) < said.index("checks 1/1")
