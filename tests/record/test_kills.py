"""The recorder in a process of its own, which is killed or runs out of room."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from record.rig import CAMERA, COMMANDS, STATES, wait_for
from support import ROOT, rows

import hflow

pytestmark = pytest.mark.durability

SCRIPT = """
import resource, signal, sys, time
import hflow
from record.rig import running_rig

signal.signal(signal.SIGINT, signal.default_int_handler)
recorder = hflow.Recorder(sys.argv[1], metadata={"operator": "operator-7"})
with running_rig(recorder) as camera:
    camera.fail("frozen", for_s=1.5)
    print(recorder.start("pick", instruction="Pick up the ball").path, flush=True)
    if len(sys.argv) > 2:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
    while not any(alert["code"] == "write_failed" for alert in recorder.take.alerts):
        time.sleep(0.1)
    recorder.stop()
"""


@contextmanager
def recording(folder, *arguments):
    command = [sys.executable, "-c", SCRIPT, folder, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT / "tests", **pipes) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def on_disk(path):
    with hflow.Episode.open(path, salvage=True) as episode:
        return {name: topic.count for name, topic in episode.topics.items()}


def test_ingest_salvages_the_take_of_a_killed_recorder(tmp_path, workspace):
    folder = tmp_path / "recordings"
    with recording(folder) as (process, path):
        written = wait_for(lambda: (now := on_disk(path)).get(CAMERA, 0) >= 60 and now)
        assert workspace.run(folder, workers=0).deferred
        process.send_signal(signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL

    assert not workspace.run(folder, workers=0).deferred
    (episode,) = rows(workspace, "FROM episodes")
    assert sorted(episode["reasons"]) == ["frozen_video", "truncated"]
    assert (episode["instruction"], episode["corrupt_frames"]) == ("Pick up the ball", 0)
    topics = {row["topic"]: row for row in rows(workspace, "FROM topics")}
    assert topics[CAMERA]["treatment"] == "rewrapped"
    assert all(topics[name]["messages_out"] >= written[name] for name in (CAMERA, STATES, COMMANDS))
    with hflow.Episode.open(episode["uri"]) as stored:
        assert not stored.signals(CAMERA).predicted.any()  # as only the carried signals say


def test_a_script_that_never_closes_its_recorder_leaves_a_whole_file(tmp_path, workspace):
    with recording(tmp_path / "recordings") as (process, path):
        wait_for(lambda: on_disk(path).get(CAMERA))
        process.send_signal(signal.SIGINT)
        process.wait()
    workspace.run(tmp_path / "recordings", workers=0)
    assert workspace.sql("SELECT damage, interrupted FROM episodes").fetchall() == [("", "true")]


def test_a_write_that_is_cut_short_is_salvaged_and_accounted_for(tmp_path, workspace):
    with recording(tmp_path / "recordings", "30000") as (process, _):
        assert ".mcap cannot be written: File too large" in process.stderr.read()
        assert process.wait() == 1
    workspace.run(tmp_path / "recordings", workers=0)
    (episode,) = rows(workspace, "FROM episodes")
    assert (episode["damage"], episode["messages"] > 0) == ("truncated", True)
    assert "write_failed" in episode["recorder_alerts"]
