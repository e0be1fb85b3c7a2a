import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import CAMERA, cli, column, record

import hflow
from hflow import testing
from hflow.errors import UsageError

ALL = "SELECT episode_id, source_uri FROM episodes"


def stems(manifest):
    return sorted(Path(uri).stem for uri in manifest.table()["source_uri"].to_pylist())


def spans_s(manifest, episode_id):
    rows = [row for row in manifest.rows() if row.episode_id == episode_id]
    return [(r.clip, (r.start_ns - rows[0].start_ns) / 1e9, r.duration_s) for r in rows]


def test_a_manifest_pins_its_rows_and_how_they_came_about(corpus):
    sql = "SELECT episode_id, source_uri, uri AS file, 1 AS path FROM episodes"
    manifest = corpus.curate("all", sql)
    assert stems(manifest) == ["a", "b", "copy"]
    assert str(manifest).startswith("Manifest all, version 1: 3 episodes, 8.9 s, as of ")
    assert "Left out: 1 quarantined for frozen_video" in str(manifest)
    assert manifest.warnings == []

    stored = pq.read_table(manifest.uri).to_pylist(maps_as_pydicts="strict")
    row = next(row for row in stored if row["source_uri"].endswith("/a.mcap"))
    assert row["sha256"] == column(corpus, "sha256")["a"]
    assert row["path"] == row["file"] == f"objects/{row['sha256'][:2]}/{row['sha256']}.mcap"
    assert row["query_path"] == 1 and row["metadata"]["session"] == "s1"
    described = json.loads(Path(manifest.uri).with_name("manifest.json").read_text())
    assert described["recipe"]["sql"] == sql and "libx264" in described["encoders"][0]
    assert "camera_freezes" in [step["name"] for step in described["pipeline"]["steps"]]
    assert "frozen_video" in [gate["name"] for gate in described["pipeline"]["gates"]]

    corpus.label(row["episode_id"], {"session": "later"})
    pinned = {each.episode_id: each for each in corpus.manifest("all@1").rows()}
    assert pinned[row["episode_id"]].metadata["session"] == "s1"


def test_a_query_that_may_mislead_is_warned_of(corpus):
    manifest = corpus.curate(
        "loose",
        """SELECT episode_id FROM episodes, glob('nothing*'), (FROM range(2) USING SAMPLE 1)
        WHERE session <> 's2' AND robot_software_version >= '1.9' AND random() < 2
            AND recorded_at < current_date LIMIT 5""",
    )
    causes = [
        *("it is empty", "session is NULL for 2 of 3 candidate", "as_version(robot_software"),
        *("random()", "current_date reads the clock", "no seed", "no ORDER BY", "glob(...)"),
    ]
    assert [cause for cause in causes if cause not in str(manifest)] == []
    assert len(manifest.warnings) == len(causes)


def test_a_careful_query_is_not_warned_of(corpus):
    manifest = corpus.curate(
        "careful",
        """SELECT episode_id, source_uri FROM episodes
        WHERE session IS DISTINCT FROM 's1'
            AND as_version(robot_software_version) > as_version('1.9')
        ORDER BY episode_id LIMIT 5""",
    )
    assert (stems(manifest), manifest.warnings) == (["b"], [])


def test_the_best_duplicate_is_kept_and_an_exclusion_bars_duplicates(corpus):
    ids = column(corpus, "episode_id")
    loser, winner = sorted(["a", "copy"], key=ids.get)
    corpus.reject(ids[loser], "blurred")
    best = corpus.curate("best", ALL, include="quarantined", drop_duplicates=True)
    assert stems(best) == sorted([winner, "b", "cut", "frozen"])
    assert best.left_out == {"duplicating a kept episode": 1}

    corpus.curate("trials", f"{ALL} WHERE episode_id = '{ids[winner]}'")
    rest = corpus.curate("rest", ALL, include="quarantined", exclude="trials")
    assert stems(rest) == ["b", "cut", "frozen"]
    assert rest.left_out == {"in trials@1": 1, "duplicating an episode of trials@1": 1}
    corpus.curate("trials", ALL)
    assert corpus.rebuild("rest").succeeded


def test_clips_are_the_clean_parts_of_episodes(corpus):
    ids = column(corpus, "episode_id")
    corpus.reject(ids["b"], "wrong task")
    manifest = corpus.curate("clips", ALL, include="quarantined", clips_s=1)
    assert spans_s(manifest, ids["frozen"]) == [
        pytest.approx((0, 0, 2), abs=0.15),
        pytest.approx((1, 4, 3), abs=0.15),
    ]
    assert spans_s(manifest, ids["a"]) == [pytest.approx((0, 0, 3), abs=0.1)]
    assert manifest.left_out == {"quarantined for rejected, which no clip avoids": 1}

    longer = corpus.curate("clips", ALL, include="quarantined", clips_s=2.5)
    assert spans_s(longer, ids["frozen"]) == [pytest.approx((0, 0, 3), abs=0.15)]
    assert longer.left_out["with no clean stretch of 2.5 s"] == 1


def test_an_episode_whose_camera_stalls_gives_clips(workspace, tmp_path):
    stall = testing.Gap(1, 3, CAMERA)
    workspace.run(record(tmp_path / "a.mcap", duration_s=6, faults=[stall]), workers=0)
    assert list(column(workspace, "reasons").values()) == [["stalled_video"]]
    manifest = workspace.curate("clips", ALL, include="quarantined", clips_s=0.5)
    assert [row.duration_s for row in manifest.rows()] == pytest.approx([1, 2], abs=0.15)


def test_clips_avoid_the_intervals_that_are_named(workspace, pipeline, tmp_path):
    @pipeline.check(version=1)
    def hands(episode):
        evidence = hflow.Evidence(hands=2)
        for start_s, end_s in (-1, 0.5), (1, 2), (1.2, 1.4), (2.9, 9):
            span = (episode.start_ns + round(s * 1e9) for s in (start_s, end_s))
            evidence.add_interval("hand_in_view", *span)
        return evidence

    pipeline.gate("hand_in_view", "hands = 0")
    workspace.run(record(tmp_path / "a.mcap"), pipeline, workers=0)
    options = {"clips_s": 0.1, "include": "quarantined"}
    assert workspace.curate("default", ALL, **options).episodes == 0
    named = workspace.curate("named", ALL, avoid=["hand_in_view", "hands_in_view"], **options)
    assert [row.duration_s for row in named.rows()] == [0.5, 0.9]
    assert "no interval is called 'hands_in_view'. Did you mean 'hand_in_view'?" in named.warnings
    unasked = workspace.curate("unasked", ALL, clips_s=0.1, avoid="hand_in_view")
    assert unasked.episodes == 0 and "only with --include quarantined" in str(unasked)


def test_an_unchecked_episode_gives_no_clips(workspace, pipeline, tmp_path):
    pipeline.check(version=1)(crashes)
    workspace.run(record(tmp_path / "a.mcap", faults=[testing.Truncated()]), pipeline, workers=0)
    manifest = workspace.curate("clips", ALL, include="quarantined", clips_s=0.5)
    assert manifest.left_out == {"not yet through every check": 1}


def crashes(episode):
    raise RuntimeError


def test_repeated_rows_give_one(corpus):
    manifest = corpus.curate("twice", "SELECT episode_id, n FROM episodes, (VALUES (2), (1)) t(n)")
    assert manifest.table()["n"].to_pylist() == [1, 1, 1]
    assert "5 rows too many" in str(manifest)


@pytest.mark.parametrize(
    ("sql", "options", "cause"),
    [
        ("SELECT 'zzz' AS episode_id", {}, "'zzz', which is no episode's"),
        ("SELECT NULL AS episode_id", {}, "None, which is no episode's"),
        ("CREATE TABLE t AS FROM episodes; FROM t", {}, "must be one SELECT"),
        ("SELECT episode_id, INTERVAL 1 DAY FROM episodes", {}, "Parquet cannot hold"),
        (ALL, {"include": "bad"}, "'bad' is no status"),
        (ALL, {"exclude": "nothing"}, "there is no manifest 'nothing'"),
        (ALL, {"split": (80, 20)}, "train, validation and test"),
        (ALL, {"split": (8, 1, 1), "group_by": "opertor"}, "Did you mean 'operator'"),
        (ALL, {"group_by": "operator"}, "add --split"),
        (ALL, {"avoid": "idle"}, "add --clips"),
        (ALL, {"clips_s": -1}, "zero or more"),
    ],
)
def test_a_wrong_call_pins_nothing(corpus, sql, options, cause):
    with pytest.raises(UsageError, match=cause):
        corpus.curate("wrong", sql, **options)
    assert corpus.manifests() == []


def test_the_commands(corpus):
    at = "-w", corpus.uri
    options = "--split", "1/0/0", "--group-by", "operator", "--clips", 1, "--drop-duplicates"
    assert "Split train: 2 episodes" in cli("curate", "x", "--sql", ALL, *options, *at).stdout
    assert "\nx@1 " in cli("manifests", *at).stdout
    with pytest.raises(UsageError, match="no version '2'; its latest is 1"):
        corpus.verify("x@2")
    Path(corpus.manifest("x").rows()[0].uri).unlink()
    assert ": missing. " in cli("verify", "x", *at, expect=1).stdout
    assert "Made 1 lost file again" in cli("rebuild", "x@1", *at).stdout


def test_spans_that_cut_nothing_and_duplicates_across_splits_are_warned_of(corpus):
    query = "SELECT episode_id, 0 AS start_ns, 1 AS End_ns, operator AS split FROM episodes"
    spans, leaks = corpus.curate("given", query).warnings
    assert "spans (start_ns and End_ns) cut nothing" in spans
    assert "duplicates lie in different splits, in 1 group" in leaks


@pytest.mark.slow
def test_a_manifest_of_several_row_groups_has_the_same_rows_and_warnings(corpus, monkeypatch):
    Path(corpus.show("b").uri).unlink()
    whole = corpus.curate("set", ALL, include=["quarantined"])
    monkeypatch.setattr("hflow.curate.manifest.ROWS_PER_GROUP", 3)
    monkeypatch.setattr("hflow.curate.assembling.ROWS_PER_GROUP", 3)
    monkeypatch.setattr("hflow.curate.lost_files.FEWEST_LISTED", 0)
    parted = corpus.curate("set", ALL, include=["quarantined"])
    assert pq.read_metadata(parted.uri).num_row_groups == 2
    assert (parted.table(), parted.warnings) == (whole.table(), whole.warnings)
    assert "lost the canonical file of 1 episode" in parted.warnings[0]


def test_a_lost_file_and_a_path_that_was_recorded_over_are_warned_of(workspace, pipeline, tmp_path):
    for seed in (1, 2):
        take = record(tmp_path / "take.mcap", seed=seed, duration_s=seed, cameras=())
        workspace.run(take, pipeline, workers=0)
    Path(lost := workspace.show(take).uri).unlink()
    twice, gone = workspace.curate("all", "SELECT episode_id FROM episodes").warnings
    assert f"1 path got recorded over, such as {take}" in twice
    assert f"lost the canonical file of 1 episode, such as {lost}" in gone
    assert workspace.rebuild("all", pipeline).succeeded
