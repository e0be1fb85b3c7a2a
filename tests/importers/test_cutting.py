import json

import pytest
from importers.ingested import Ingested, bare, files_by_name, shown
from importers.makers import steady, write_ros1, write_video
from recordings.builder import CAMERA, FRAME, JOINTS, START, Channel, Message, Recording, ordinary
from support import cli, column

import hflow

TABLE = "start_s,end_s,Task\n0.3,0.9,first\n0:01.2,1.95,second\n"


def with_markers(recording, markers):
    """`markers` are by the number of the frame at which they come."""
    for frame, value in markers.items():
        data = json.dumps({"data": value}).encode()
        channel = Channel("/marker", "json", None, "")
        recording.messages.append(Message(channel, START + frame * FRAME, data))
    return recording


def frames_in(report, topic):
    numbers = []
    for path in report.episodes:
        with hflow.Episode.open(path) as episode:
            numbers.append(shown(episode, topic))
    return numbers


@pytest.mark.parametrize(
    ("markers", "expected"),
    [
        ({2: "start", 5: "stop", 7: "start", 9: "stop"}, [[2, 3, 4], [7, 8]]),
        ({2: True, 3: True, 4: False, 5: False, 10: True}, [[2, 3], [10, 11]]),
        ({0: 0, 1: 1, 3: 0, 9: 1}, [[1, 2], [9, 10, 11]]),
        ({6: 0, 8: 1, 9: 1, 10: 2}, [[6, 7], [8, 9], [10, 11]]),
        ({8: "", 10: ""}, [[8, 9], [10, 11]]),
        ({2: "done", 5: "done"}, [[0, 1], [2, 3, 4]]),
        ({7: "fold", 9: "wipe", 11: "end"}, [[7, 8], [9, 10]]),
    ],
)
def test_markers(tmp_path, markers, expected):
    (tmp_path / "long.mcap").write_bytes(with_markers(ordinary(), markers).to_bytes())
    report = hflow.import_episodes(tmp_path / "long.mcap", tmp_path / "out", marker="/marker")
    assert frames_in(report, CAMERA) == expected and not report.warnings


def test_markers_give_names_and_outcomes(tmp_path):
    markers = {1: "fold", 4: "success", 6: "wipe", 9: "failure"}
    (tmp_path / "long.mcap").write_bytes(with_markers(ordinary(), markers).to_bytes())
    hflow.import_episodes(tmp_path / "long.mcap", tmp_path / "out", marker="marker")
    rows = Ingested(tmp_path / "out", tmp_path / "workspace").rows.values()
    assert {row["metadata"]["marker"]: row["success"] for row in rows} == {
        "fold": True,
        "wipe": False,
    }


def test_an_unknown_marker_lists_the_topics(tmp_path):
    bag = write_ros1(tmp_path / "long.bag", ordinary("ros1msg"))
    report = hflow.import_episodes(bag, tmp_path / "out", marker="/joint_state")
    assert not report.succeeded and JOINTS in str(report)


@pytest.mark.parametrize("encoder", ["libx264", "libx265", "libsvtav1", "mpeg4"])
def test_video_is_cut_between_keyframes(tmp_path, encoder):
    video = write_video(tmp_path / "day.mp4", steady(25), encoder, sound="aac")
    (tmp_path / "cuts.csv").write_text(TABLE)
    hflow.import_episodes(video, tmp_path / "out", times=tmp_path / "cuts.csv")
    found = Ingested(tmp_path / "out", tmp_path / "workspace")
    assert found.report.statuses == {"ok": 2}
    expected = {"first": range(3, 9), "second": range(12, 20)}
    for name, row in found.rows.items():
        with found.open(name) as episode:
            assert shown(episode, "/camera") == list(expected[row["task"]])
            assert row["task"] == "second" or 27 <= episode.topics["/audio"].count <= 29


def test_a_bad_row_costs_its_own_episode(tmp_path):
    write_ros1(tmp_path / "in/a.bag", ordinary("ros1msg"))
    write_ros1(tmp_path / "in/b.bag", Recording("ros1msg").with_jpegs(5))
    (tmp_path / "cuts.csv").write_text(
        "recording;start_s;end_s\na;0,2;0,5\na.bag;soon;1\na;0.9;0.3\na;7;8\nc;0;1\n;0;1\n"
        "a;0;1;2\nin\\a.bag;1;60\n"
    )
    report = hflow.import_episodes(tmp_path / "in", tmp_path / "out", times=tmp_path / "cuts.csv")
    assert report.succeeded and frames_in(report, CAMERA) == [[2, 3, 4], [10, 11]]
    for words in (
        "line 3 of the table is left out: start_s is 'soon'",
        "line 4 of the table is left out: it ends before it starts",
        "line 5 of the table is left out: it lies outside the recording",
        "line 6 of the table is left out: 'c' fits 0 recordings; give the end of",
        "line 7 of the table is left out: it needs a `recording`",
        "line 8 of the table is left out: it has '2' under no heading",
        "b.bag has no row",
    ):
        assert words in str(report)


def test_a_corrected_table_corrects_the_catalog(tmp_path, workspace):
    video, table = write_video(tmp_path / "day.mp4", steady(25)), tmp_path / "cuts.csv"
    table.write_text(TABLE)
    assert "Wrote 2 episodes" in cli("import", video, tmp_path / "out", "--times", table).stdout
    workspace.run(tmp_path / "out", bare(), workers=0)
    names = files_by_name(tmp_path / "out").keys()

    table.write_text(TABLE.replace("second", "last"))
    hflow.import_episodes(video, tmp_path / "out", times=table)
    assert files_by_name(tmp_path / "out").keys() == names
    assert not workspace.run(tmp_path / "out", bare(), workers=0).processed
    assert sorted(column(workspace, "task").values()) == ["first", "last"]
    assert workspace.run(tmp_path / "out", bare(), workers=0).run_id is None
