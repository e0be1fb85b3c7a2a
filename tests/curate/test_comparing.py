import re

import pytest
from support import column, record

import hflow
from hflow.errors import UsageError

ALL = "SELECT episode_id FROM episodes"


def measuring(version, gate, **options):
    pipeline = hflow.Pipeline("test", defaults=False, **options)

    @pipeline.check(version=version)
    def length(episode):
        return {"seconds": round(episode.duration_s), "edition": version}

    pipeline.gate("too_long", gate)
    return pipeline


def test_a_diff_says_what_changed_and_why(workspace, tmp_path):
    for name, duration_s in {"short": 1, "long": 3, "kept": 2, "dropped": 2}.items():
        record(tmp_path / "in" / f"{name}.mcap", duration_s=duration_s, metadata={"task": name})
    workspace.run(tmp_path / "in", measuring(1, "seconds > 1"), workers=0)
    sql = "SELECT episode_id, operator, edition FROM episodes"
    workspace.curate("set", sql)
    record(tmp_path / "in" / "new.mcap", duration_s=2, seed=1)
    changed = measuring(2, "seconds < 3", encoding=hflow.Encoding(crf=30))
    workspace.run(tmp_path / "in", changed, workers=0)
    workspace.label("kept.mcap", {"operator": "eve"})
    workspace.curate("set", f"{sql} WHERE task <> 'dropped' AND status = 'ok'", split=(1, 0, 0))

    diff = workspace.diff("set@1", "set")
    names = {episode_id: name for name, episode_id in column(workspace, "episode_id").items()}
    found = {(names[r["episode_id"]], r["why"]): r["detail"] for r in diff.episodes.to_pylist()}
    assert " -> " in found.pop(("kept", "with other canonical bytes"))
    assert found == {
        ("new", "new in the catalog"): None,
        ("short", "was quarantined for too_long"): None,
        ("long", "quarantined for too_long"): None,
        ("dropped", "no longer selected"): None,
        ("kept", "with other metadata"): "operator: op-01 -> eve",
        ("kept", "in another split"): "none -> train",
        ("kept", "with other values in the query's columns"): "edition",
    }
    text = str(diff)
    assert text.startswith("From set@1 to set@2: 2 added, 2 removed, 1 changed\n")
    for line in "Step length: v1 -> v2", "Gate too_long: seconds > 1":
        assert line in text
    assert re.search(r"encoding crf: [\d.]+ -> 30\n", text)
    assert f"SQL: {sql} -> {sql} WHERE" in text and "Gate truncated" not in text
    assert "Step ingest transforms" not in text
    assert str(workspace.diff("set", "set")).endswith("0 added, 0 removed, 0 changed")

    with pytest.raises(UsageError, match="the canonical bytes of 1 episode"):
        workspace.merge("both", ["set@1", "set@2"])


def test_a_merge_unites_and_settles_no_conflict_in_silence(corpus):
    ids = column(corpus, "episode_id")
    corpus.curate("op-01", f"{ALL} WHERE operator = 'op-01'", split=(1, 0, 0))
    corpus.curate("op-02", "SELECT episode_id, task FROM episodes WHERE operator = 'op-02'")
    corpus.curate("all", ALL, split=(0, 0, 1))

    union = corpus.merge("union", ["op-01", "op-02", "op-01"])
    tasks = {row.episode_id: row.columns["task"] for row in union.rows()}
    assert tasks == {ids["a"]: None, ids["b"]: None, ids["copy"]: "pick_ball"}
    assert sum(union.left_out.values()) == 2

    with pytest.raises(UsageError, match=r"the split of 2 episodes.*--prefer-first"):
        corpus.merge("clash", ["op-01", "all"])
    settled = corpus.merge("clash", ["op-01", "all"], prefer_first=True)
    assert settled.version == 1
    assert [row.episode_id for row in settled.rows("test")] == [ids["copy"]]
    assert "won on the split of 2 episodes" in str(settled)
    assert "duplicates lie in different splits, in 1 group" in str(settled)
    assert corpus.rebuild("clash").succeeded
