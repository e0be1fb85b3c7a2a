"""Choosing streams, refusals, names, and what an export leaves on disk."""

import json
import resource
import shutil
import signal
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from exporters.numbered import (
    COMMANDS,
    FRONT,
    JOINTS,
    WRIST,
    Numbered,
    assert_as_recorded,
    imported,
    ingested,
)
from exporters.readers import FORMATS, export
from support import cli, files_in

import hflow

pytestmark = pytest.mark.slow

DURATION = attrgetter("duration_s")


def test_the_command_shows_progress_and_reports(sound, out):
    choices = ["--camera", f"top={WRIST}", "--state", f"{JOINTS}:velocity", "--action", "none"]
    done = cli("export", "split", out, "--to", "lerobot", "-w", sound.uri, *choices)
    assert "3 episodes, 75 frames" in done.stdout
    assert f"Not chosen: {FRONT}, {COMMANDS}" in done.stdout
    assert "writing 3/3" in done.stderr
    described = json.loads((out / "hflow_export.json").read_text())
    assert described["cameras"] == {"top": WRIST}
    assert described["vectors"] == {"state": [f"{JOINTS}:velocity"]}
    assert described["splits"] == {"train": 2, "test": 1}


def test_an_ambiguous_state_has_to_be_named(tmp_path, out):
    workspace = ingested(tmp_path, Numbered().joints("/left/joints").joints("/right/joints"))
    with pytest.raises(hflow.HflowError, match="--state /left/joints --state /right/joints"):
        workspace.export("all", out, to="lerobot")
    report = workspace.export("all", out, to="lerobot", state=["/right/joints", "/left/joints"])
    names = json.loads((out / "meta/info.json").read_text())["features"]["observation.state"][
        "names"
    ]
    assert names[::3] == ["right.joints.clock", "left.joints.clock"]
    assert "no action was found" in report.warnings[0]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"to": "lerobots"}, "Did you mean 'lerobot'"),
        ({"state": "/joint_state"}, f"Did you mean '{JOINTS}'"),
        ({"state": f"{JOINTS}:positions"}, "position"),
        ({"state": f"{JOINTS}:effort"}, "has no numbers at"),
        ({"state": FRONT}, "is a camera"),
        ({"cameras": JOINTS}, "no colour camera"),
        ({"cameras": f"../up={FRONT}"}, "a name takes"),
        ({"cameras": [f"a={FRONT}", f"a={WRIST}"]}, "same name"),
        ({"extras": JOINTS}, "needs a name"),
        ({"extras": f"index={JOINTS}"}, "stored as index"),
        ({"extras": f"observations={JOINTS}", "to": "hdf5"}, "stored as observations"),
        ({"extras": f"a..b={JOINTS}", "to": "hdf5"}, "a name takes"),
        ({"cameras": f"state={FRONT}", "to": "rlds"}, "stored as observation/state"),
        ({"cameras": "none", "state": "none", "action": "none"}, "gives no camera, state or"),
        ({"fps": 0}, "--fps is 0"),
        ({"gaps": "fill"}, "refuse, split, hold"),
        ({"images": "png"}, "no meaning with --to lerobot"),
        ({"images": "png", "to": "hdf5"}, "use raw or jpeg"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(sound, tmp_path, options, said):
    with pytest.raises(hflow.errors.UsageError, match=said):
        sound.export("all", tmp_path / "out", keep_names=True, **{"to": "lerobot", **options})
    assert not list(tmp_path.iterdir())


def test_episodes_that_differ_are_all_named_before_anything_is_written(tmp_path, out):
    recordings = [
        Numbered(0).camera().joints(),
        Numbered(1).camera(size=(64, 48)).joints(),
        Numbered(2).camera().joints(names=["clock"]),
        Numbered(3).joints(),
        Numbered(4).camera().joints(times_ms=range(5000, 6000, 20)),
        Numbered(5).camera().camera(WRIST).joints(),
    ]
    workspace = ingested(tmp_path, *recordings)
    sql = "SELECT episode_id, if(task = 'task 0', 'train', 'test') AS split FROM episodes"
    workspace.curate("mixed", sql)
    with pytest.raises(hflow.HflowError, match="because of 4 episodes") as refusal:
        workspace.export("mixed", out, to="rlds")
    for reason in "is 64x48", "lacks noise, seed", f"there is no {FRONT}", "never run together":
        assert reason in str(refusal.value)
    workspace.curate("mixed", f"{sql} WHERE task IN ('task 0', 'task 5')")
    assert f"left out: {WRIST}" in workspace.export("mixed", out, to="rlds").warnings[0]


@pytest.mark.parametrize("to", FORMATS)
def test_any_name_of_a_split_stays_inside_the_folder(sound, out, to):
    cases = "WHEN 'task 0' THEN '../Day 1' WHEN 'task 1' THEN 'all'"
    sound.curate("odd", f"SELECT episode_id, CASE task {cases} END AS split FROM episodes")
    _, episodes = export(sound, out, to, "odd", cameras="none")
    assert {each.split for each in episodes} == {"day_1", "set_all", "unassigned"}


def test_an_imported_sets_splits_marks_and_rewards_are_not_lost_in_silence(sound, tmp_path, out):
    export(sound, tmp_path / "first", "rlds", "split", cameras="none", fps=10, gaps="hold")
    workspace = imported(tmp_path / "workspace", tmp_path / "first")
    mixed, unmarked = export(workspace, tmp_path / "second", "rlds")[0].warnings
    assert "`source_split AS split`" in mixed and "--extra was_held=/held:value" in unmarked
    workspace.curate("all", "SELECT episode_id, source_split AS split FROM episodes")
    report, episodes = export(workspace, out, "rlds", extras="was_held=/held:value", fps=5)
    assert [each.columns["reward"].sum() for each in episodes] == [1, 1, 0]
    assert not report.warnings and [each.split for each in episodes] == ["train", "train", "test"]


def test_names_are_nowhere_unless_they_are_asked_for(tmp_path):
    recording = Numbered(operator="Plantedgiven Plantedfamily", task="hand it to Plantedgiven")
    recording.metadata.append(("notes", {"remark": "seen by Plantedstranger"}))
    recording.camera("/plantedfamily/head").joints("/plantedfamily/joint_states")
    workspace = ingested(tmp_path, recording)
    workspace.curate("plantedgiven", "SELECT *, operator AS split, operator AS who FROM episodes")

    def everything(to, folder, **options):
        report = workspace.export("plantedgiven", folder, to=to, **options)
        tables = [pq.read_table(path).to_pylist() for path in folder.rglob("*.parquet")]
        return repr([report.notes, report.warnings, tables, files_in(folder)]).lower()

    for to in FORMATS:
        assert "planted" not in (found := everything(to, tmp_path / to))
        assert "hand it to anon-" in found
        assert "hand it to plantedgiven" in everything(to, tmp_path / f"{to}-kept", keep_names=True)


def test_what_was_held_against_an_episode_after_pinning_is_warned_of(tmp_path, pipeline):
    workspace = ingested(
        tmp_path, *(Numbered(n, 4 + n).joints().joints(COMMANDS) for n in range(3))
    )
    ids = [row.episode_id for row in sorted(workspace.manifest("all").rows(), key=DURATION)]

    def warnings(to, name="all"):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return workspace.export(name, folder, to=to, keep_names=True).warnings

    workspace.reject(ids[2], "wrong object")
    pipeline.gate("too_short", "duration_s > 0.4")
    workspace.run(None, pipeline, workers=0, activate=True)
    for to in "mcap", "hdf5":
        rejected, quarantined = warnings(to)
        assert f"1 episode that was rejected after all@1 was pinned: {ids[2]}." in rejected
        assert f"quarantined as too_short after all@1 was pinned: {ids[0]}." in quarantined

    workspace.curate("known", "SELECT episode_id FROM episodes", include="quarantined")
    workspace.release(ids[2], "it was the right one")
    assert warnings("hdf5", "known") == []
    workspace.reject(ids[0], "and blurred too")
    assert f"rejected after known@1 was pinned: {ids[0]}." in warnings("hdf5", "known")[0]

    pipeline.check(version=1, name="crash")(lambda episode: 1 / 0)
    workspace.run(None, pipeline, workers=0, activate=True)
    assert f"became pending after known@1 was pinned: {ids[1]}." in warnings("hdf5", "known")[-1]


def test_nothing_is_overwritten_and_an_empty_folder_will_do(sound, out):
    out.mkdir()
    sound.export("all", out, to="rlds", cameras="none")
    before = files_in(out)
    with pytest.raises(hflow.HflowError, match="overwrites nothing"):
        sound.export("all", out, to="hdf5")
    assert files_in(out) == before
    assert out / "dataset_info.json" in before


@pytest.mark.parametrize("to", FORMATS)
def test_an_interrupt_leaves_nothing(sound, tmp_path, to):
    def interrupt(now):
        if (now.stage, now.done) == ("writing", 1):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sound.export("all", tmp_path / "out", to=to, on_progress=interrupt)
    assert not list(tmp_path.iterdir())


@pytest.mark.formats
def test_a_kill_leaves_no_export_and_the_next_one_tidies_up(sound, tmp_path, out, cache):
    program = """if True:
        import os, sys, hflow
        kill = lambda now: (now.stage, now.done) == ("writing", 2) and os.kill(os.getpid(), 9)
        hflow.Workspace(sys.argv[1]).export("all", sys.argv[2], to="hdf5", on_progress=kill)"""
    done = subprocess.run([sys.executable, "-c", program, sound.uri, out])
    assert done.returncode == -signal.SIGKILL
    assert [path.name for path in tmp_path.iterdir()] == [".hflow-unfinished"]
    sound.export("all", out, to="hdf5", cameras="none")
    assert set(tmp_path.iterdir()) == {out, cache}


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:999])]
)
def test_a_harmed_episode_points_to_verify(sound, tmp_path, out, harm):
    copy = hflow.Workspace(shutil.copytree(sound.uri, tmp_path / "copy"))
    harm(Path(copy.manifest("all").rows()[2].uri))
    with pytest.raises(hflow.HflowError, match="hflow verify"):
        copy.export("all", out, to="lerobot")
    assert not out.exists()


@pytest.mark.parametrize("to", FORMATS)
def test_a_disk_with_no_room_leaves_nothing(sound, tmp_path, out, to):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(now):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))

    try:
        with pytest.raises(hflow.HflowError, match="out cannot be written"):
            sound.export("all", out, to=to, on_progress=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.formats
def test_a_workspace_in_a_bucket_exports_too(bucket, tmp_path, out):
    (source := tmp_path / "one.mcap").write_bytes(Numbered().whole().to_bytes())
    _, (episode,) = export(imported(bucket, source), out, "lerobot")
    assert_as_recorded(episode.cameras["front"], episode.state, episode.action, 0)
