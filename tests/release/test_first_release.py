"""An install of the first release makes a workspace. This one takes it over, or shares it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from foxglove_schemas_flatbuffer import CompressedImage
from mcap.writer import Writer
from messages.samples import flatbuffer_schema
from recordings.builder import Recording
from recordings.tables import json_recording, swinging, write_table
from support import ROOT, by_name, cli, column, needed, rows, steps_run, write_pipeline

import hflow
from hflow.catalog.log import CHECKPOINT_INTERVAL, ENTRIES, checkpoint_key
from hflow.video.thumbnails import to_jpeg

pytestmark = pytest.mark.upgrade

RELEASED = ROOT / ".venv-released" / "bin" / "python"
START_NS, TENTH_NS = 1_750_000_000 * 10**9, 10**8
TRIMS = {"start": (3, None), "both": (2, -1), "end": (None, -1), "one": (0.1, None)}
RECORDINGS = {  # name: whether its joints are latched, and its trim
    "piled": (True, "start"),
    "piled_and_cut_short": (True, "both"),
    "piled_and_gone": (True, "start"),
    "volatile": (False, "start"),
    "cut_short": (True, "end"),
    "one_earlier": (True, "one"),
    "whole": (True, "none"),
}
PILED = {name for name in RECORDINGS if name.startswith("piled")}
PIPELINE = f"""
    @pipeline.transform(version=1)
    def tidy(episode):
        return episode.trim(*{TRIMS}.get(episode.metadata["trim"], ()))

    @pipeline.label(version=1)
    def costly(episode):
        return {{"readings": len(episode.log_times("/joint_states"))}}
"""


def released(*words, expect=0):
    needed(RELEASED.exists(), RELEASED)
    call = [RELEASED, "-P", "-m", "hflow", *map(str, words)]
    done = subprocess.run(call, capture_output=True, text=True)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr


def record(path, is_latched, trim):
    """Six seconds of joints, and two static links from publishers of their own."""
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start()
        writer.add_metadata("episode/v1", {"trim": trim, "name": path.stem})
        offered = {"offered_qos_profiles": f"- durability: {1 if is_latched else 2}"}
        joints = writer.register_channel("/joint_states", "json", 0, offered)
        links = writer.register_channel("/tf_static", "json", 0)
        messages = [(links, n, {"child_frame_id": f"link_{n}"}) for n in range(2)]
        messages += [(joints, n * TENTH_NS, {"name": ["lift"], "position": [n]}) for n in range(60)]
        for channel, after_ns, message in messages:
            time_ns = START_NS + after_ns
            writer.add_message(channel, time_ns, json.dumps(message).encode(), time_ns)
        writer.finish()


def write_flatbuffer_camera(path, pictures):
    path.parent.mkdir()
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start()
        schema = writer.register_schema(*flatbuffer_schema("foxglove.CompressedImage"))
        channel = writer.register_channel("/camera", "flatbuffer", schema)
        for number, picture in enumerate(pictures):
            builder, time_ns = flatbuffers.Builder(), START_NS + number * TENTH_NS
            data, label = builder.CreateByteVector(to_jpeg(picture)), builder.CreateString("jpeg")
            CompressedImage.Start(builder)
            CompressedImage.AddData(builder, data)
            CompressedImage.AddFormat(builder, label)
            builder.Finish(CompressedImage.End(builder))
            writer.add_message(channel, time_ns, bytes(builder.Output()), time_ns)
        writer.finish()


@pytest.fixture
def old(tmp_path):
    (folder := tmp_path / "recordings").mkdir()
    for name, how in RECORDINGS.items():
        record(folder / f"{name}.mcap", *how)
    file = write_pipeline(tmp_path / "pipeline.py", PIPELINE)
    released("run", folder, "-w", tmp_path / "workspace", "-p", file, "-j", 0)
    released("curate", "old", "--sql", "FROM episodes", "-w", tmp_path / "workspace")
    (folder / "piled_and_gone.mcap").rename(tmp_path / "piled_and_gone.mcap")
    return hflow.Workspace(tmp_path / "workspace")


def named(outdated):
    (cause,) = outdated
    assert "latched" in cause.why and not cause.unexamined
    return {Path(source).stem for source in cause.episodes.values()}


def test_an_upgrade_costs_nothing(public_data):
    needed(RELEASED.exists(), RELEASED)
    call = [sys.executable, public_data.parent / "tools" / "upgrade.py", "--released", RELEASED]
    done = subprocess.run(call, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_episodes_that_a_correction_touches_are_named_and_no_others(old):
    before = by_name(old)
    assert named(old.plan().outdated) == PILED
    (warning,) = old.curate("again", "FROM episodes").warnings
    assert "3 episodes (piled.mcap" in warning and "--refresh" in warning
    assert not old.curate("sound", "FROM episodes WHERE name = 'whole'").warnings

    report = old.run(workers=0)
    assert (report.processed, named(report.outdated)) == (0, PILED)
    assert "3 episodes (piled.mcap" in str(report) and "--refresh" in str(report)
    listed = rows(old, "SELECT name FROM outdated JOIN episodes USING (episode_id) WHERE certain")
    assert {row["name"] for row in listed} == PILED and len(rows(old, "FROM outdated")) == 3
    assert by_name(old) == before
    assert old.run(workers=0).run_id is None


def test_a_refresh_redoes_just_those_whose_source_is_there(old, tmp_path):
    before = by_name(old)
    assert old.plan(refresh=True).steps["ingest"].total() == 2
    report = old.run(refresh=True)
    assert report.succeeded and steps_run(old, report) == {"ingest": 2, "costly": 2}
    assert named(report.outdated) == {"piled_and_gone"}
    assert "1 episode cannot be refreshed" in report.warnings[0]
    after = by_name(old)
    assert {name for name in after if after[name] != before[name]} == PILED - {"piled_and_gone"}
    assert (before["piled"]["readings"], after["piled"]["readings"]) == (60, 31)
    assert set(column(old, "status").values()) == {"ok"}

    assert not old.run(tmp_path / "piled_and_gone.mcap", refresh=True, workers=0).outdated
    assert old.verify("old").succeeded and old.rebuild("old").succeeded and old.doctor().succeeded


def test_a_file_that_only_the_first_release_can_make_is_rebuilt_by_it(old):
    lost = {name: Path(uri) for name, uri in column(old, "uri").items()}
    old.run(refresh=True, workers=0)
    lost["piled"].unlink()
    lost["volatile"].unlink()

    rebuilt = old.rebuild("old")
    assert rebuilt.restored == [str(lost["volatile"])]
    (problem,) = rebuilt.problems
    assert "Run `hflow rebuild` with hflow-sdk 0.1.0" in problem.remedy
    released("rebuild", "old", "-w", old.uri)
    assert old.verify("old").succeeded


def test_a_retuned_preset_outlasts_a_checkpoint_of_the_first_release(old, tmp_path):
    record(tmp_path / "recordings" / "later.mcap", False, "none")
    old.run(tmp_path / "recordings", workers=0)
    old.curate("new", "FROM episodes WHERE source_uri LIKE '%later.mcap'")
    for turn in range(CHECKPOINT_INTERVAL - 1 - len(list(Path(old.uri, ENTRIES).iterdir()))):
        old.label("whole", {"turn": turn})
    released("label", "whole", "turn=-1", "-w", old.uri)
    assert Path(old.uri, checkpoint_key(CHECKPOINT_INTERVAL)).exists()

    Path(lost := column(old, "uri")["later"]).unlink()
    assert old.rebuild("new").restored == [lost]


def test_a_black_flatbuffer_camera_is_named_and_quarantined_by_a_refresh(workspace, tmp_path):
    black = np.zeros((48, 64, 3), np.uint8)
    write_flatbuffer_camera(tmp_path / "recordings" / "black.mcap", [black] * 20)
    record(tmp_path / "recordings" / "other.mcap", False, "none")
    released("run", tmp_path / "recordings", "-w", workspace.uri, "-j", 0)

    (cause,) = workspace.run(workers=0).outdated
    assert list(cause.episodes.values()) == [str(tmp_path / "recordings" / "black.mcap")]
    assert column(workspace, "reasons") == {"black": [], "other": []}
    workspace.run(refresh=True, workers=0)
    assert column(workspace, "reasons") == {"black": ["black_video"], "other": []}


def test_both_releases_can_share_a_workspace(old, tmp_path):
    def state(run):
        query = "SELECT source_uri, sha256, status, readings, turn FROM episodes ORDER BY ALL"
        return run("sql", query, "-w", old.uri, "--format", "json")

    old.run(refresh=True, workers=0)
    old.curate("new", "FROM episodes")
    for turn in range(9):  # so that it has files of the tables that it does not know to merge
        old.run(tmp_path / "recordings" / "whole.mcap", steps=["tidy"], force=True, workers=0)
        if turn % 4 == 0:
            released("label", "whole", f"turn={turn}", "-w", old.uri)
    shutil.copy(tmp_path / "piled_and_gone.mcap", tmp_path / "recordings" / "back.mcap")
    record(tmp_path / "recordings" / "later.mcap", True, "start")
    assert "Processed 1 episode" in released("run", tmp_path / "recordings", "-w", old.uri)

    assert state(released) == state(lambda *words: cli(*words).stdout)
    released("doctor", "-w", old.uri)
    released("verify", "new", "-w", old.uri)
    assert old.doctor().succeeded
    assert named(old.plan().outdated) == {"back", "later"}


def test_the_first_release_takes_a_revoked_episode_for_a_rejected_one(old, tmp_path):
    old.label("whole", {"operator": "Ann Lee"})
    old.revoke(person="Ann Lee", why="withdrawn")
    assert "1 quarantined for rejected" in released(
        "curate", "new", "--sql", "FROM episodes", "-w", old.uri
    )
    released("release", "whole", "--why", "a slip", "-w", old.uri)
    released("label", "volatile", "operator=ann_lee", "-w", old.uri)
    released("doctor", "-w", old.uri)

    assert "left out 2 revoked episodes" in old.export("old", tmp_path / "out", to="mcap").warnings
    old.run(workers=0)
    assert column(old, "reasons")["volatile"] == column(old, "reasons")["whole"] == ["revoked"]


def test_the_first_release_asks_for_an_upgrade_only_if_the_workspace_says_so(old):
    marker, log = Path(old.uri, "workspace.json"), Path(old.uri, "catalog", "log")
    entry = {"format": 2, "time": "", "run_id": "", "adds": []}
    (log / f"{len(list(log.iterdir())) + 1:012d}.json").write_text(json.dumps(entry))
    assert "damaged" in released("sql", "FROM episodes", "-w", old.uri, expect=1)
    marker.unlink()
    marker.write_text('{"format": 2}')
    assert "Upgrade hflow-sdk" in released("sql", "FROM episodes", "-w", old.uri, expect=1)


def test_trims_that_changed_an_episodes_meaning_are_named_and_mended(workspace, tmp_path):
    tasks, ends = ["open"] * 20 + ["close"] * 20, [False] * 39 + [True]
    resting = {"/state": swinging(rests_from=20).tolist()}
    recordings = {
        "stale": json_recording({"/task": tasks}, task="open", start="2.5"),
        "same_task": json_recording({"/task": tasks}, task="open", start="1"),
        "unfinished": json_recording({"/next/done": ends}, end="3"),
        "finished": json_recording({"/next/done": ends}, start="1"),
        "whole": json_recording({"/task": tasks, "/next/done": ends}, task="open"),
        "resting": json_recording(resting),
        "typed": Recording(metadata=[]).with_joints(),
    }
    (folder := tmp_path / "recordings").mkdir()
    for name, recording in recordings.items():
        (folder / f"{name}.mcap").write_bytes(recording.to_bytes())
    write_table(folder / "table", {"theta": swinging()}, tasks)
    body = """
        pipeline.add(hflow.checks.trim_idle)

        @pipeline.transform(version=1)
        def tidy(episode):
            ends = (episode.metadata.get(name) for name in ("start", "end"))
            is_table = "/theta" in episode.topics
            return episode.trim(2.5) if is_table else episode.trim(*(e and float(e) for e in ends))
    """
    file = write_pipeline(tmp_path / "pipeline.py", body)
    released("run", folder, "-w", workspace.uri, "-p", file, "-j", 0)

    causes = [sorted(Path(s).stem for s in c.episodes.values()) for c in workspace.plan().outdated]
    assert sorted(causes) == [["resting"], ["stale", "table#episode_000000"], ["unfinished"]]
    report = workspace.run(refresh=True, workers=0)
    assert steps_run(workspace, report) == {"ingest": 4} and not report.outdated
    found = by_name(workspace)
    assert [found[name]["task"] for name in ("stale", "table", "whole")] == [
        "close",
        "close",
        "open",
    ]
    assert found["unfinished"]["ending_cut"] == "/next/done" and found["resting"]["duration_s"] < 3
