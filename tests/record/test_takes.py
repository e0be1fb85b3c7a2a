"""Folders, sidecars, and what the catalog makes of them."""

import enum
import json
import os
import re
import shutil

import numpy as np
import pytest
from record.rig import counts
from support import rows

import hflow
from hflow.errors import StoreError, UsageError

TIME = r"\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d"
Grip = enum.Enum("Grip", {"SOFT": "soft"})


def sidecar_of(take):
    return json.loads(take.path.with_name("episode_meta.json").read_text("utf-8"))


def test_the_sidecar_follows_the_take_from_its_start(recorder):
    take = recorder.start("fold", instruction="Fold the towel", protocol_version="1.10", trial=3)
    place = take.path.relative_to(recorder.folder).as_posix()
    assert re.fullmatch(f"{TIME}/operator-7/fold/({TIME})/\\1.mcap", place)
    at_start = {
        "session": place.split("/")[0],
        "operator": "operator-7",
        "task": "fold",
        "instruction": "Fold the towel",
        "protocol_version": "1.10",
        "trial": 3,
    }
    assert (sidecar_of(take), recorder.take) == (at_start, take)

    take.describe(note="slipped")
    with pytest.raises(UsageError):
        recorder.stop(success=object())
    assert recorder.stop(success=True) is take
    assert sidecar_of(take) == at_start | {"note": "slipped", "success": True, "recorder_drops": 0}
    assert {path.name for path in take.path.parent.iterdir()} == {
        take.path.name,
        "episode_meta.json",
    }

    take.path.with_name("episode_meta.json").write_text(json.dumps(take.metadata | {"by": "hand"}))
    take.describe(success=False, note=None)
    take.discard()
    later = {"success": False, "recorder_drops": 0, "by": "hand", "discarded": True}
    assert sidecar_of(take) == take.metadata == at_start | later


def test_a_sidecar_that_was_edited_badly_is_not_overwritten(recorder):
    recorder.start("fold")
    sidecar = (take := recorder.stop()).path.with_name("episode_meta.json")
    sidecar.write_text('{"note": "half typed')
    with pytest.raises(StoreError, match=r"episode_meta\.json cannot be read"):
        take.discard()
    assert sidecar.read_text() == '{"note": "half typed'
    sidecar.write_text('{"protocol_version": 1.10, "mass_kg": 0.5}')
    take.discard()
    assert sidecar_of(take) == {"protocol_version": "1.10", "mass_kg": 0.5, "discarded": True}


NAMES = ["../../up", "a/b\\c", ".hidden", "..", "  ", "叠毛巾", "x" * 300, "nul\0", "data"]


def test_any_name_stays_in_its_folder_and_reaches_the_catalog(recorder, workspace, pipeline):
    values = recorder.values("/step")
    for name in NAMES:
        recorder.start(name, operator=name, session=name, number=NAMES.index(name))
        values.log(1)
        assert recorder.stop().path.resolve().parents[4] == recorder.folder
    workspace.run(recorder.folder, pipeline, workers=0)
    found = rows(workspace, "SELECT task, operator, session FROM episodes ORDER BY number")
    expected = [name.strip() or None for name in NAMES]
    assert found == [dict.fromkeys(("task", "operator", "session"), name) for name in expected]


def test_a_name_in_any_script_is_its_folders_name(recorder):
    assert recorder.start("तौलिया मोड़ो").path.parents[1].name == "तौलिया_मोड़ो"


def test_takes_of_one_second_get_a_folder_each(recorder):
    takes = [(recorder.start("pick"), recorder.stop())[0] for _ in range(11)]
    assert len({take.path for take in takes}) == len(list(recorder.folder.rglob("*.mcap"))) == 11


def test_an_open_take_waits_and_so_does_a_copy_of_it(recorder, workspace, pipeline, tmp_path):
    recorder.start("pick", robot_profile="so101")
    recorder.values("/step").log(1)
    copy = shutil.copytree(recorder.folder, tmp_path / "copy")
    assert len(workspace.run([recorder.folder, copy], pipeline, workers=0).deferred) == 2

    recorder.stop().describe(success=True)
    assert len(workspace.run([recorder.folder, copy], pipeline, workers=0).deferred) == 1
    assert rows(workspace, "SELECT status, success, robot_profile FROM episodes") == [
        {"status": "ok", "success": True, "robot_profile": "so101"}
    ]


def test_a_copy_of_an_open_take_is_salvaged_once_it_has_lain_still(
    recorder, workspace, pipeline, tmp_path
):
    take = recorder.start("pick")
    copy = shutil.copytree(take.path.parent, tmp_path / "copy")
    for path in take.path, copy / take.path.name:
        os.utime(path, (0, 0))
    (waiting,) = workspace.run([recorder.folder, copy], pipeline, workers=0).deferred
    assert str(waiting) == str(take.path)
    assert "truncated" in rows(workspace, "SELECT reasons FROM episodes")[0]["reasons"]


def test_the_file_has_the_outcome_as_the_sidecar_does_and_no_discard(recorder):
    recorder.start("pick", self="any name will do")
    take = recorder.stop(success=np.array([True]), grip=Grip.SOFT, discarded=True)
    with hflow.Episode.open(take.path) as episode:
        assert (episode.metadata["success"], episode.metadata["grip"]) == ("true", "soft")
        assert "discarded" not in episode.metadata


def test_ctrl_c_leaves_a_whole_file_that_says_so(tmp_path):
    with pytest.raises(KeyboardInterrupt), hflow.Recorder(tmp_path) as recorder:
        take, values = recorder.start(), recorder.values("/step")
        values.log(1)
        raise KeyboardInterrupt
    values.log("from a thread that has not heard yet")
    assert counts(take) == {"/step": 1}
    assert sidecar_of(take)["interrupted"] is True
    assert not take.path.with_name("__RECORDING__").exists()
