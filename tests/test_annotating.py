"""Spans with words, from spreadsheets and JSON into the view `annotations`."""

import json
import shutil

import pytest
from exporters.numbered import FRONT, WRIST, Numbered, ingested, numbers_in
from exporters.readers import export
from recordings.builder import MILLISECOND, START
from support import cli, rows

import hflow
from hflow.errors import UsageError

pytestmark = pytest.mark.slow

SPANS = [("reach", 200, 900), ("grasp, gently", 900, 1500)]
BY_FRAME = [
    {"start_frame": start // 100, "end_frame": end // 100, "wording": text, "score": 0.5}
    for text, start, end in SPANS
]
FILES = {
    "seconds.csv": "episode,start_s,end_s,text\n0.mcap,0.2,0.9,reach\n"
    '0.mcap,0.9,1.5,"grasp, gently"',
    "excel.csv": "\ufeffSubtasks\r\nFile;Start;End;Label;Checked\r\n0.mcap;0,2;0,9;reach;yes\r\n"
    "0.mcap;0:00.9;0:01.5;grasp, gently;no\r\n;;;;\r\n",
    "nanoseconds.tsv": "file\tstart_ns\tend_ns\tsubtask\n"
    + "".join(f"0.mcap\t{START + a * 10**6}\t{START + b * 10**6}\t{t}\n" for t, a, b in SPANS),
    "list.json": json.dumps([{"episode": "0.mcap", **each} for each in BY_FRAME]),
    "keyed.json": json.dumps({"0.mcap": BY_FRAME}),
    "wrapped.json": json.dumps({"episodes": {"0.mcap": {"subtasks": BY_FRAME}}}),
    "numbered.csv": "video,start_s,end_s,subtask,description\n0.mcap,0.2,0.9,1,reach\n"
    '0.mcap,0.9,1.5,2,"grasp, gently"',
    "rounded.csv": "file,start_s,end_s,text\n0.mcap,0.2003,0.90000004,reach\n"
    '0.mcap,0.90000004,1.5,"grasp, gently"',
    "nested.json": json.dumps([{"recording": "0.mcap", "info": {"actions": BY_FRAME}}]),
    "lines.jsonl": "\n\n".join(json.dumps({"file": "0.mcap", **each}) for each in BY_FRAME) + "\n",
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    late = Numbered(1).camera().camera(WRIST, range(3, 24))
    return ingested(tmp_path_factory.mktemp("annotating"), Numbered().whole(), late)


@pytest.fixture
def workspace(original, tmp_path):
    return hflow.Workspace(shutil.copytree(original.uri, tmp_path / "workspace"))


@pytest.fixture
def saved(tmp_path):
    def save(text, name="spans.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def spans_in(workspace):
    found = workspace.sql("SELECT text, start_ns, end_ns FROM annotations ORDER BY 2").fetchall()
    return [(text, *((t - START) // MILLISECOND for t in times)) for text, *times in found]


@pytest.mark.parametrize("name", FILES)
def test_files_of_many_shapes_give_the_same_spans(workspace, saved, name):
    assert workspace.annotate(saved(FILES[name], name)).recorded == 2
    assert spans_in(workspace) == SPANS
    assert not rows(workspace, "FROM annotations WHERE start_ns % 1000000 > 0")


def test_the_view_says_who_made_each(workspace, saved):
    pipeline = hflow.Pipeline("plain", defaults=False)

    def found(episode):
        return hflow.Evidence().add_interval("seen", episode.start_ns, episode.end_ns)

    pipeline.label(version=1, name="plain")(found)
    pipeline.label(version=1, name="asked", model="lab/seer@3")(found)
    workspace.run(None, pipeline, workers=0)
    workspace.mark("0.mcap", "slip", START, START + 5, author="reviewer")
    file = saved(FILES["seconds.csv"])
    said = cli("annotate", file, "--author=vendor", "-w", workspace.uri).stdout
    assert "2 spans called subtask on 1 episode" in said
    query = "SELECT DISTINCT name, origin, made_by, source_file FROM annotations ORDER BY origin"
    assert workspace.sql(query).fetchall() == [
        ("subtask", "import", "vendor", str(file)),
        ("seen", "model", "lab/seer@3", None),
        ("slip", "person", "reviewer", None),
        ("seen", "step", "plain", None),
    ]


def test_a_corrected_file_replaces_the_import_and_leaves_marks_and_manifests(workspace, saved):
    workspace.mark("0.mcap", "subtask", START + 2 * 10**9, START + 22 * 10**8, note="by hand")
    workspace.annotate(saved(FILES["seconds.csv"]))
    before = workspace.curate("words", "SELECT episode_id FROM episodes", subtasks="subtask")
    assert "no subtasks in 1 row" in str(before)
    commits = rows(workspace, 'SELECT max("commit") FROM marks')
    assert workspace.annotate(saved(FILES["seconds.csv"])).recorded == 0
    assert rows(workspace, 'SELECT max("commit") FROM marks') == commits
    again = workspace.annotate(saved(FILES["seconds.csv"].replace("1.5", "1.7")))
    assert (again.recorded, again.withdrawn) == (1, 1)
    assert spans_in(workspace) == [SPANS[0], ("grasp, gently", 900, 1700), ("by hand", 2000, 2200)]
    assert workspace.rebuild("words").succeeded
    assert workspace.curate("words", if_changed=True).version == 2


def test_an_episode_gets_the_first_name_that_it_has_and_the_later_of_two_spans(workspace, saved):
    header = "episode,name,start_frame,end_frame,text\n"
    lines = "0.mcap,checked,0,9,outer\n0.mcap,checked,3,5,inner\n0.mcap,draft,0,20,no\n"
    workspace.annotate(saved(f"{header}{lines}1.mcap,draft,0,4,yes"), topic=FRONT)
    query = "SELECT episode_id FROM episodes"
    manifest = workspace.curate("words", query, subtasks=["checked", "draft"])
    assert "subtasks overlap in 1 episode" in str(manifest)
    options = {"cameras": FRONT, "state": "none", "action": "none"}
    _, episodes = export(workspace, saved("").with_name("out"), "hdf5", "words", **options)
    assert sorted(" ".join(each.subtasks).strip() for each in episodes) == [
        "outer outer outer inner inner outer outer outer outer",
        "yes yes yes yes",
    ]
    with pytest.raises(UsageError, match="Did you mean 'checked'"):
        workspace.curate("words", query, subtasks="checkd")


def test_end_frames_that_look_included_must_be_confirmed(workspace, saved):
    file = saved('start_frame,end_frame,text\n2,8,reach\n9,14,"grasp, gently"')
    with pytest.raises(UsageError, match="--end-included"):
        workspace.annotate(file, episode="0.mcap")
    workspace.annotate(file, episode="0.mcap", end_included=True)
    assert spans_in(workspace) == SPANS


def test_in_a_trimmed_episode_the_user_says_what_was_annotated(tmp_path, saved):
    pipeline = hflow.Pipeline("plain", defaults=False)
    pipeline.transform(version=1, name="late")(lambda episode: episode.trim(start_s=0.5))
    workspace = ingested(tmp_path, Numbered().whole(), pipeline=pipeline)
    file = saved("start_frame,end_frame,text\n8,11,grasp")
    with pytest.raises(UsageError, match="--timeline source"):
        workspace.annotate(file, episode="0.mcap")
    for timeline, numbers in ("source", [8, 9, 10]), ("canonical", [13, 14, 15]):
        workspace.annotate(file, episode="0.mcap", timeline=timeline)
        query = "SELECT episode_id, start_ns, end_ns FROM annotations"
        with workspace.curate("spans", query, spans=True).rows()[0].open() as window:
            assert numbers_in(frame.array for frame in window.frames(FRONT)) == numbers


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("start_s,end_s\n0,1", {}, "no column `episode`"),
        ("file,start_s,end_s\n0.mcap,0,1\nnine.mcap,0,1", {}, "line 3: no episode has"),
        ("file,start_s,end_s\n0.mcap,8,147", {}, "If those are frames"),
        ("file,start_s,end_s\n0.mcap,1,1", {}, "does not end after it starts"),
        ("file,start_s,end_s\n0.mcap,1,\n0.mcap,1,2", {}, "line 2: it has no end_s"),
        ("file,start_s,end_frame\n0.mcap,1,20", {}, "needs the columns"),
        ("file,start_frame,end_frame\n0.mcap,1,25", {}, "has only 24 frames"),
        ("file,start_frame,end_frame\n0.mcap,1.5,9", {}, "give a whole number"),
        ("file,start_frame,end_frame\n1.mcap,1,9", {}, "Say which was annotated with --topic"),
        ("file,start_s,end_s,verb,thing\n0.mcap,0,1,a,b", {}, "Name one with --text-column"),
        ("file,start_s,end_s,text\n0.mcap,0,1,a\n0.mcap,0,1,b", {}, "the same span is 'a'"),
        ("file,start_s,end_s\n1.mcap,0,1", {"episode": "0.mcap"}, "not the episode"),
        ("file,start_s,end_s\n0.mcap,0,1", {"name": "faults"}, "cannot name a mark"),
        ("episode_index,start_s,end_s\n0,0,1\n1,1,2", {"episode": "0.mcap"}, "names 2 episodes"),
        ("file,start_frame,end_frame\n0.mcap,9,14\n0.mcap,2,8", {}, "--end-included"),
        ("file,start_s,end_s\n", {}, "holds no span"),
    ],
)
def test_a_doubtful_file_records_nothing(original, saved, text, options, cause):
    with pytest.raises(UsageError, match=rf"(?s)spans\.csv: .*{cause}"):
        original.annotate(saved(text), **options)
    assert spans_in(original) == []


@pytest.mark.parametrize(
    ("document", "episode", "cause"),
    [
        ({"0.mcap": {"subtasks": BY_FRAME[:1], "slips": BY_FRAME[1:]}}, None, "slips"),
        ({"all": {"0.mcap": BY_FRAME[:1], "1.mcap": BY_FRAME[1:]}}, "0.mcap", "names 2 episodes"),
        ({"all": {"0.mcap": BY_FRAME, "nine.mcap": BY_FRAME}}, None, "source 'nine.mcap'"),
    ],
)
def test_lists_of_different_things_are_never_piled_up(original, saved, document, episode, cause):
    with pytest.raises(UsageError, match=cause):
        original.annotate(saved(json.dumps(document), "spans.json"), episode=episode)


def test_words_are_kept_whole_and_missing_ones_are_warned_of(workspace, saved):
    spans = [{"start": 0, "end": 1, "text": "cafe\u0301\u2028cup"}, {"start": 1, "end": 2}]
    file = saved("\n".join(json.dumps(each, ensure_ascii=False) for each in spans), "spans.jsonl")
    assert "no words in 1 span" in str(workspace.annotate(file, episode="0.mcap"))
    assert spans_in(workspace)[0][0] == "caf\xe9\u2028cup"
    manifest = workspace.curate("words", "SELECT episode_id FROM episodes", subtasks="subtask")
    assert "no words in 1 subtask" in str(manifest)


def test_seconds_may_be_those_of_a_camera_that_starts_late(workspace, saved):
    file = saved("file,start_s,end_s,text\n1.mcap,0.2,0.9,reach")
    assert "0.30 s later" in str(workspace.annotate(file))
    assert spans_in(workspace) == [("reach", 200, 900)]
    assert "later" not in str(workspace.annotate(file, topic=WRIST))
    assert spans_in(workspace) == [("reach", 500, 1200)]


def test_frames_are_the_same_in_cameras_that_are_logged_a_little_apart(tmp_path, saved):
    recording = Numbered().camera(late_ms=lambda number: 4 * (number % 2))
    workspace = ingested(tmp_path, recording.camera(WRIST, late_ms=lambda _: 2))
    workspace.annotate(saved("file,start_frame,end_frame\n0.mcap,3,7"))
    query = "SELECT episode_id, start_ns, end_ns FROM annotations"
    with workspace.curate("spans", query, spans=True).rows()[0].open() as window:
        for camera in FRONT, WRIST:
            assert numbers_in(frame.array for frame in window.frames(camera)) == [3, 4, 5, 6]


def test_episodes_can_go_by_their_numbers_in_a_dataset(tmp_path, saved):
    numbers = "7", "0", "3", "3"
    recordings = (Numbered(seed, episode_index=n).joints() for seed, n in enumerate(numbers))
    workspace = ingested(tmp_path, *recordings)
    said = workspace.annotate(saved("episode_index,start_s,end_s,text\n007,0,1,reach"))
    assert f"numbers are those of {tmp_path / 'in' / '0.mcap'}" in str(said)
    found = workspace.sql("SELECT task FROM annotations JOIN episodes USING (episode_id)")
    assert found.fetchall() == [("task 0",)]
    for text, cause in [
        ("episode_index,start_s,end_s\n3,0,1", "fits 2 episodes"),
        ("episode_index,start_s,end_s\n0,0,1", "fits 2 episodes"),  # one is 0.mcap
        ("episode,start_s,end_s\n7,0,1", "under the name episode_index"),
        ("episode_index,start_frame,end_frame" + "\n7,0,9" * 5, "line 4 and 2 more: .*/joint_st"),
    ]:
        with pytest.raises(UsageError, match=cause):
            workspace.annotate(saved(text))
