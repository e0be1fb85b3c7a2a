"""What the server answers: lists, figures, video, annotations and manifests."""

import io
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support import CAMERA, JOINTS, by_name, record, rows
from ui.conftest import kitchen
from ui.visiting import SCRIPT, Visitor

import hflow
from hflow import testing
from hflow.errors import UsageError

pytestmark = pytest.mark.slow


def sql_of(visitor, **asked):
    return "".join(visitor.ask("episodes", **asked)["sql"].values())


@pytest.mark.parametrize(
    ("asked", "names"),
    [
        ({}, ["marked", "dark", "two", "blank"]),
        ({"sort": "source_uri", "order": "asc"}, ["blank", "dark", "marked", "two"]),
        ({"status": "ok", "sort": "duration_s"}, ["two", "marked"]),
        ({"reason": "black_video"}, ["dark"]),
        ({"task": SCRIPT}, ["marked"]),
        ({"task": "—"}, ["blank"]),
        ({"task": "' OR true --"}, []),
        ({"operator": "op-1", "protocol": "1"}, ["two"]),
        ({"search": "OP-1 wip"}, ["dark"]),
        ({"since": "2026-09-22", "until": "2026-09-22"}, ["dark"]),
        ({"operator": "op-1", "column": "black_share", "sort": "value"}, ["dark", "two"]),
        ({"reviewed": "yes"}, []),
        ({"column": "black_share", "least": 0.1}, ["dark"]),
        ({"column": "black_share", "most": 0, "sort": "value"}, ["marked", "two"]),
        ({"column": "duration_s", "least": 3.5, "most": 1e30}, ["two"]),
        ({"column": "protocol_version", "equals": "2"}, ["dark"]),
        ({"column": "task", "equals": "' OR true --"}, []),
        ({"column": "success", "equals": "maybe"}, []),
        ({"sort": "quality_score", "search": ".mcap"}, ["blank", "dark", "marked", "two"]),
        ({"sample": 9, "operator": "op-1"}, ["dark", "two"]),
        ({"sample": 9, "operator": "nobody"}, []),
    ],
)
def test_the_list_is_filtered_and_sorted_and_its_sql_agrees(onlooker, reviewed, asked, names):
    assert onlooker.names(**asked) == names
    selected = rows(hflow.Workspace(reviewed / "workspace"), sql_of(onlooker, **asked))
    assert [Path(row["source_uri"]).stem for row in selected] == names


def test_pages_and_samples(onlooker, monkeypatch):
    samples = [tuple(onlooker.names(sample=2, seed=seed)) for seed in [0, *range(8)]]
    assert samples[0] == samples[1]
    assert {len(sample) for sample in samples} == {2}
    assert len(set(samples)) > 1
    monkeypatch.setattr("hflow.ui.routes.episodes.PAGE_SIZE", 3)
    assert onlooker.names(page=1) == ["marked", "dark", "two"]
    assert onlooker.names(page=2) == onlooker.names(page=9) == ["blank"]


def test_the_overview(onlooker):
    overview = onlooker.ask("overview", by="operator")
    total = overview["total"]
    assert (total["episodes"], total["yield"], total["undated"]) == (4, 0.5, 1)
    assert total["hours"] * 3600 == pytest.approx(10, abs=0.1)
    assert total["per_hour"] == pytest.approx(3 / total["hours"])
    groups = overview["groups"]["rows"]
    assert {g["group"]: g["yield"] for g in groups} == {"op-1": 0.5, "=1+1": 1, "—": 0}
    assert [(p["time"][:10], p["line"]) for p in overview["points"]] == [
        ("2026-09-21", "op-1"),
        ("2026-09-22", "op-1"),
        ("2026-09-23", "=1+1"),
    ]
    assert overview["lines"] == ["op-1", "=1+1"]
    assert [row["reason"] for row in overview["reasons"]] == ["black_video", "empty_file"]
    bins = onlooker.ask("overview/distribution", name="black_share")["bins"]
    assert [(b["bin"], b["status"], b["episodes"]) for b in bins] == [
        (0, "ok", 2),
        (29, "quarantined", 1),
    ]
    runs = onlooker.ask("overview/runs")
    assert [(run["episodes"], run["failures"]) for run in runs["runs"]] == [(4, 1)]
    assert [(row["step"], row["episodes"]) for row in runs["failures"]] == [("leaflet", 1)]


def test_undated_episodes_have_no_pace(tmp_path):
    record(tmp_path / "undated.mcap", start_ns=10**9, duration_s=1)
    workspace = hflow.Workspace(tmp_path / "workspace")
    workspace.run(tmp_path / "undated.mcap", hflow.Pipeline("bare"), workers=0)
    with hflow.ui.serve(workspace.uri, port=0) as server, Visitor(server.url) as visitor:
        total = visitor.ask("overview")["total"]
    assert (total["undated"], total["per_hour"]) == (1, None)
    assert total["hours"] > 0


def test_fields_keep_their_order_as_others_are_labelled(visitor):
    path = visitor.path_of("two")
    for fields in {"zone": "a"}, {"arm": "left"}, {"zone": "b"}:
        visitor.tell(f"{path}/labels", fields=fields)
    assert list(visitor.ask("vocabulary")["used"]["label"]) == ["zone", "arm"]


def test_video_is_the_canonical_stream_rewrapped(onlooker):
    story = onlooker.story("two")
    file = f"/objects/{story['sha256']}.mcap"
    assert [camera["topic"] for camera in story["player"]["cameras"]][:1] == [CAMERA]
    data = onlooker.get(f"{file}/video", params={"topic": CAMERA}).content
    part = onlooker.get(f"{file}/video", params={"topic": CAMERA}, headers={"Range": "bytes=4-7"})
    assert (part.status_code, part.content) == (206, b"ftyp")
    with hflow.Episode.open(story["uri"]) as episode, av.open(io.BytesIO(data)) as video:
        assert data == episode.mp4(CAMERA)
        anchor_s = story["player"]["cameras"][0]["anchors"][0][0]
        logged_s = (episode.log_times(CAMERA) - episode.start_ns) / 1e9
        assert [anchor_s + frame.time for frame in video.decode()] == pytest.approx(
            logged_s, abs=1e-4
        )
        frames = [frame.array.astype(float) for frame in episode.frames(CAMERA)]
        elbow = episode.series(JOINTS, "position")["elbow"]
    still = np.asarray(Image.open(io.BytesIO(onlooker.get(f"{file}/thumbnail").content)))
    assert min(np.abs(still - frame).mean() for frame in frames) < 6
    curves = onlooker.ask(f"{onlooker.path_of('two')}/curves", topic=JOINTS)["curves"]
    assert next(curve["y"] for curve in curves if curve["name"] == "elbow") == elbow.tolist()


def test_a_run_shows_at_once_with_its_duplicates_and_a_clock_that_leaps(
    visitor, workspace, reviewed, tmp_path
):
    assert visitor.ask(f"{visitor.path_of('two')}/duplicates") == []
    more = tmp_path / "more"
    leap = testing.ClockStep(1.5, 7200)
    record(more / "leap.mcap", seed=9, metadata={"task": "fold"}, faults=[leap])
    shutil.copy(visitor.story("two")["uri"], more / "again.mcap")
    workspace.run(more, kitchen(), workers=0)
    (copy,) = visitor.ask(f"{visitor.path_of('two')}/duplicates")
    assert copy["source_uri"].endswith("again.mcap")
    player = visitor.story("leap")["player"]
    assert player["duration_s"] == pytest.approx(4, abs=0.1)
    assert player["cameras"][0]["anchors"][1] == pytest.approx([2.5, 3601.5], abs=0.15)


def test_decisions_and_labels_are_signed_rows_that_the_list_follows(visitor, workspace):
    dark, two = visitor.path_of("dark"), visitor.path_of("two")
    assert "say why" in visitor.tell(f"{dark}/release", 400, why=" ")["error"]
    assert visitor.tell(f"{dark}/release", why="lights off on purpose")["status"] == "ok"
    assert visitor.tell(f"{two}/reject", why="wrong towel")["reasons"] == ["rejected"]
    visitor.tell(f"{two}/labels", fields={"success": "false", "task": "roll"})
    visitor.tell(f"{two}/labels", 400, fields={"status": "ok"})
    visitor.tell("episodes/nobody/labels", 404, fields={"note": "x"})
    assert visitor.names(status="quarantined") == ["two", "blank"]
    assert visitor.names(task="roll", outcome="failure", reviewed="yes") == ["two"]
    signed = (
        "SELECT author FROM decisions UNION ALL SELECT author FROM labels WHERE created_at NOTNULL"
    )
    assert workspace.sql(signed).fetchall() == [("qa-1",)] * 4
    assert visitor.ask("vocabulary")["used"]["decision"]["reject"] == ["wrong towel"]


def test_a_mark_outlives_reprocessing_and_clips_avoid_it(visitor, workspace, reviewed):
    def clips():
        sql = "SELECT episode_id FROM episodes WHERE task = 'fold'"
        pinned = workspace.curate("clips", sql, clips_s=0.1, avoid=["hand"])
        return [round(row.duration_s, 1) for row in pinned.rows()]

    two = visitor.path_of("two")
    hand = {"name": "hand", "start": 1, "end": 1.5}
    unchanged = {"sha256": visitor.ask(two)["sha256"], "removed": [], "added": []}
    for wrong in {"name": "rejected"}, {"start": 2}:
        visitor.tell(f"{two}/spans", 400, **unchanged | {"added": [hand | wrong]})
    (mark,) = visitor.tell(f"{two}/spans", **unchanged | {"added": [hand]})["marks"]
    assert (mark["start_s"], mark["end_s"], mark["author"]) == (1, 1.5, "qa-1")
    workspace.run(reviewed / "recordings/two.mcap", kitchen(version=2), workers=0)
    assert clips() == [1, 2.5]
    story = visitor.ask(two)
    visitor.tell(f"{two}/spans", sha256=story["sha256"], removed=story["spans"], added=[])
    assert clips() == [4]
    with pytest.raises(UsageError, match="log times"):
        workspace.mark("two", "hand", 1, 2)
    workspace.mark("two", "hand", mark["start_ns"], mark["start_ns"] + 2 * 10**9, note="left")
    assert clips() == [1, 1]


def test_a_selection_becomes_a_manifest_that_can_be_compared(visitor, workspace):
    workspace.curate("mine", "SELECT episode_id FROM episodes WHERE task = 'fold'")
    sql = sql_of(visitor, operator="op-1")
    options = {"include": ["quarantined"], "drop_duplicates": True}
    assert visitor.tell("manifests", name="mine", sql=sql, **options) == {"reference": "mine@2"}
    assert workspace.rebuild("mine@2").succeeded
    assert [each["reference"] for each in visitor.ask("manifests")] == ["mine@2", "mine@1"]
    assert {row["task"] for row in visitor.ask("manifests/mine")["rows"]} == {"fold", "wipe"}
    changes = visitor.ask("diff", before="mine@1", after="mine@2")
    assert changes["counts"] == {"added": 1, "removed": 0, "changed": 0}


def test_a_lost_file_still_leaves_its_story(visitor, workspace):
    Path(by_name(workspace, "uri")["two"]["uri"]).unlink()
    story = visitor.story("two")
    assert story["player"] is None
    assert "hflow verify" in story["trouble"]
    assert story["verdicts"]


@pytest.mark.ui
def test_a_workspace_in_a_bucket(bucket, reviewed):
    hflow.Workspace(bucket).run(reviewed / "recordings/dark.mcap", workers=0)
    with hflow.ui.serve(bucket, port=0) as server, Visitor(server.url) as visitor:
        story = visitor.tell(f"{visitor.path_of('dark')}/release", why="meant")
        file = f"/objects/{story['sha256']}.mcap"
        assert visitor.get(f"{file}/thumbnail").content.startswith(b"\xff\xd8")
        assert visitor.get(f"{file}/video", params={"topic": CAMERA}).content[4:8] == b"ftyp"
        tail = visitor.get(story["player"]["shared_path"], headers={"Range": "bytes=-8"})
        assert tail.content == b"\x89MCAP0\r\n"
        assert visitor.tell("sql", sql="SELECT status FROM episodes")["rows"] == [["ok"]]
        visitor.tell("manifests", name="all", sql="SELECT episode_id FROM episodes")
    assert hflow.Workspace(bucket).manifest("all").episodes == 1
