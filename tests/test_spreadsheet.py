"""Every file that people type is read alike, in the encodings that are promised or named."""

import shutil

import pytest
from formats.hive import write_trial
from importers.makers import steady, write_video
from support import by_name, cli, column

import hflow
from hflow.errors import UsageError
from hflow.ui.collect.station import Setup

MARK = "\ufeff"
NAMES = ["é", "Müller", "Åsa Øst", "€5 – “ok”"]  # noqa: RUF001
"""Short enough for a statistical guess to take them for another script."""


@pytest.fixture(scope="module")
def ingested(originals, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ingested") / "workspace"
    bare = hflow.Pipeline("bare", defaults=False)
    hflow.Workspace(folder).run(originals / "a.mcap", bare, workers=0)
    return folder


@pytest.fixture
def label(ingested, tmp_path):
    """Records a file's bytes as labels, and gives the episode's note."""
    workspace = hflow.Workspace(shutil.copytree(ingested, tmp_path / "workspace"))

    def note_from(data, *options, expect=0):
        (tmp_path / "labels.csv").write_bytes(data)
        arguments = "label", "--csv", tmp_path / "labels.csv", "-w", workspace.uri, *options
        done = cli(*arguments, expect=expect)
        return done.stderr if expect else column(workspace, "note")["a"]

    return note_from


def sheet(note, encoding, mark=""):
    return f"{mark}file,note\r\na,{note}\r\n".encode(encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides_even_against_the_option(label, encoding):
    assert label(sheet("畳む é", encoding, MARK)) == "畳む é"
    assert label(sheet("Иван", encoding, MARK), "--text-encoding", "cp1251") == "Иван"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_short_western_text_needs_no_mark(label, encoding):
    assert [label(sheet(name, encoding)) for name in NAMES] == NAMES


@pytest.mark.parametrize(
    ("note", "encoding"), [("畳む", "shift_jis"), ("Иван", "cp1251"), ("畳む", "utf-16-be")]
)
def test_any_other_encoding_can_be_named(label, note, encoding):
    assert label(sheet(note, encoding), "--text-encoding", encoding) == note


@pytest.mark.parametrize(
    ("data", "named", "cause"),
    [
        (sheet("、", "shift_jis"), None, "not text in utf-8 or windows-1252.*--text-encoding"),
        (sheet("Иван", "utf-16-le"), None, "no byte order mark.*--text-encoding"),
        (sheet("é", "utf-16")[:-1], None, "not text in utf-16"),
        (sheet("é", "cp1252"), "utf-8", "not text in utf-8"),
        (sheet("é", "utf-8"), "klingon", "'klingon' is no text encoding"),
    ],
    ids=["other", "unmarked", "cut", "misnamed", "unknown"],
)
def test_what_is_not_in_the_encoding_is_refused(ingested, tmp_path, data, named, cause):
    (tmp_path / "labels.csv").write_bytes(data)
    with pytest.raises(UsageError, match=rf"labels\.csv: .*{cause}"):
        hflow.Workspace(ingested).label_from_csv(tmp_path / "labels.csv", text_encoding=named)


def test_cut_times_and_plans_take_an_encoding(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("start_s,end_s,task,trials\n0.3,0.9,畳む,2\n", "shift_jis")
    video = write_video(tmp_path / "day.mp4", steady(25))
    report = hflow.import_episodes(video, tmp_path / "out", times=table, text_encoding="shift_jis")
    (path,) = report.episodes
    with hflow.Episode.open(path) as episode:
        assert episode.metadata["task"] == "畳む"
    (tmp_path / "rig.py").touch()
    assert Setup(tmp_path / "rig.py", table, None, "shift_jis").plan[0].name == "畳む"


def test_a_cell_marked_as_text_reads_the_same_in_labels_and_in_datahive(label, tmp_path, pipeline):
    assert label(b'file,note\na,="007"\n') == "007"
    for trial in ("007", "8", "9"):
        write_trial(tmp_path / "in", trial, videos={"scene": None, "wrist": None})
    (tmp_path / "in/s1/trials.csv").write_text(
        'trial_id,outcome,notes\n="007",fail,="007"\n8,fail,"never closed\n9,fail,\n'
    )
    workspace = hflow.Workspace(tmp_path / "trials")
    assert "still open" in str(workspace.run(tmp_path / "in", pipeline, workers=0))
    found = by_name(workspace, "success, notes")
    assert found["s1_t007"] == {"success": False, "notes": "007"}
    assert found["s1_t8"]["success"] is None
