"""What the first release's importers misread is named and refreshed, and nothing else is."""

import json
from pathlib import Path

import google_crc32c
import h5py
import numpy as np
import pytest
from formats.test_rlds import STEPS, tensor, write_set
from importers import footage
from importers.makers import (
    steady,
    write_aloha,
    write_lerobot,
    write_robomimic,
    write_split_bag,
    write_video,
)
from importers.mishaps import rewrite, table, write_spoilt
from importers.test_unstated import STALLED_MS, TIMED_STEM, hdf5_with, write_quoted
from recordings.builder import ordinary
from release.test_first_release import released
from support import rows, write_pipeline

import hflow
from hflow.pipeline import first_release
from hflow.video import settings

pytestmark = pytest.mark.upgrade

SPOILT = {
    "a_frame_is_missing": {1: "unpaired_frames"},
    "two_episodes_claim_the_same_frames": {0: "unpaired_frames", 2: "unpaired_frames"},
    "a_shared_video_lacks_an_early_frame": dict.fromkeys(range(3), "unpaired_frames"),
    "times_are_measured": {1: "stored_times"},
}
TOUCHED = {
    **{f"{name}#episode_{n:06d}": why for name, own in SPOILT.items() for n, why in own.items()},
    "subtasks#episode_000000": "lost_words",
    "spelled#train_00000_00000": "lost_words",
    **dict.fromkeys(("clock.h5", "rate.h5", "isaac.h5#demo_0"), "stored_times"),
    "quoted.mcap": "quoted_metadata",
    **dict.fromkeys(("mirrored.mp4", "hdr.mp4", "telemetry.mp4"), "video_tracks"),
}


@pytest.fixture(autouse=True)
def extras_for_the_release(tmp_path, monkeypatch):
    """It is installed without the extra `formats`, so it borrows those libraries of ours."""
    (lent := tmp_path / "lent").mkdir()
    for library in h5py, google_crc32c:
        folder = Path(library.__file__).parent
        (lent / folder.name).symlink_to(folder)
    monkeypatch.setenv("PYTHONPATH", str(lent))


def write_sources(folder):
    for name in SPOILT:
        write_spoilt(folder / name, name)
    write_lerobot(folder / "sound")
    rewrite(table(write_lerobot(folder / "subtasks", "v2.1"), 0), subtask_index=[0] * 7)
    (folder / "subtasks/meta/subtasks.jsonl").write_text('{"subtask_index": 0, "subtask": "pull"}')
    spelled = tensor("int32", "6"), [*b"push\0\0"] * STEPS
    write_set(folder / "spelled", {"observation/instruction": spelled})
    write_set(folder / "sound_rlds")
    write_aloha(folder / "arms/sound.h5")
    write_robomimic(folder / "arms/sound_demos.h5", [1])
    hdf5_with(folder / "arms/clock.h5", write_aloha, {"timestamp": STALLED_MS / 1000})
    hdf5_with(folder / "arms/rate.h5", write_aloha, control_freq=25)
    with h5py.File(write_robomimic(folder / "arms/isaac.h5", [0]), "a") as root:
        root["data"].attrs["env_args"] = json.dumps({"sim_args": {"dt": 0.005, "decimation": 4}})
    write_quoted(folder / "arms/quoted.mcap")
    write_split_bag(folder / "sound_bag", ordinary())
    write_video(folder / "videos/turned.mp4", steady(5), rotation=90)
    footage.write_with_matrix(folder / "videos/mirrored.mp4", -1, 0, 0, 1)
    footage.write_hdr(folder / "videos/hdr.mp4", "hlg")
    footage.write_with_telemetry(folder / "videos/telemetry.mp4")


def ingested_by_the_release(folder):
    pipeline = write_pipeline(folder.parent / "pipeline.py", "")
    released("run", folder, "-w", folder.parent / "workspace", "-p", pipeline, "-j", 0)
    return hflow.Workspace(folder.parent / "workspace")


def by_source(workspace, query):
    found = rows(workspace, f"SELECT concat_ws('#', source_uri, source_part) AS source, {query}")
    return {Path(row.pop("source")).name: row for row in found}


def outdated(workspace):
    found = by_source(workspace, "correction FROM outdated JOIN episodes USING (episode_id)")
    return {source: row["correction"] for source, row in found.items()}


@pytest.fixture
def first_tuning(monkeypatch):
    """So that a file differs from the first release's only where its messages do."""
    monkeypatch.setitem(settings.PRESETS, "fast", first_release.PRESETS["fast"])
    for module in ("hflow.video.settings", "hflow.episode.canonical"):
        monkeypatch.setattr(f"{module}.has_growing_chunks", lambda encoding: False)


def test_just_the_misread_episodes_are_named_and_a_refresh_mends_them(tmp_path, first_tuning):
    write_sources(tmp_path / "in")
    workspace = ingested_by_the_release(tmp_path / "in")
    query = "episode_id, sha256, reasons, task, duration_s FROM episodes"
    before = by_source(workspace, query)
    assert sum(len(cause.episodes) for cause in workspace.plan().outdated) == len(TOUCHED)

    assert workspace.run(tmp_path / "in", workers=0).processed == 0
    assert outdated(workspace) == TOUCHED and by_source(workspace, query) == before

    assert not workspace.run(refresh=True, workers=0).outdated
    after = by_source(workspace, query)
    assert {name for name in after if after[name] != before[name]} == TOUCHED.keys()
    held = {name for name, row in after.items() if row["reasons"] == ["unpaired_frames"]}
    assert held == {name for name, why in TOUCHED.items() if why == "unpaired_frames"}
    assert after["spelled#train_00000_00000"]["task"] == "push"
    assert np.isclose(after["isaac.h5#demo_0"]["duration_s"], 0.06)

    workspace.run(steps=["ingest"], force=True, workers=0)
    assert by_source(workspace, query) == after  # so no other episode would have changed
    assert "Processed" not in released("run", "-w", workspace.uri, "-j", 0)
    workspace.run(workers=0)
    assert by_source(workspace, query) == after


def test_episodes_that_another_takes_the_place_of_are_named_until_rejected(tmp_path):
    write_split_bag(tmp_path / "in/take", ordinary(), stem=TIMED_STEM)
    write_spoilt(tmp_path / "in/set", "files_move_up_after_one_is_deleted")
    workspace = ingested_by_the_release(tmp_path / "in")
    old = {row["episode_id"] for row in rows(workspace, "FROM episodes")}
    assert workspace.run(tmp_path / "in", workers=0).processed == 3
    named = rows(workspace, "FROM outdated WHERE correction = 'superseded'")
    assert {row["episode_id"] for row in named} == old and len(old) == 5
    for episode_id in old:
        workspace.reject(episode_id, why="superseded")
    assert not rows(workspace, "FROM outdated WHERE correction = 'superseded'")


def test_a_video_that_was_away_or_has_moved_is_still_examined(tmp_path):
    (tmp_path / "in").mkdir()
    footage.write_with_matrix(tmp_path / "in/mirrored.mp4", -1, 0, 0, 1)
    workspace = ingested_by_the_release(tmp_path / "in")
    (tmp_path / "in").rename(tmp_path / "moved")
    assert not workspace.run(workers=0).outdated
    assert workspace.run(tmp_path / "moved", refresh=True, workers=0).processed == 1
