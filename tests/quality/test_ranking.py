"""The view `quality`, and what `curate`, `show` and `inspect` make of it."""

import shutil
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pytest
from quality.takes import FLAWS, path_of, write
from support import cli

import hflow
from hflow.catalog import lineage, quality, trajectories
from hflow.errors import UsageError

pytestmark = pytest.mark.slow

ALL = "SELECT episode_id, source_uri FROM episodes"
SCORES = (
    f"SELECT parse_filename(source_uri, true), quality FROM quality JOIN ({ALL}) USING (episode_id)"
)
SOUND = {f"sound_{seed}" for seed in range(7)}
WORDS = {
    "pause": "pauses for",
    "tremor": "shakes",
    "retry": "gripper retries",
    "detour": "direct",
    "giving_up": "it ends",
}


def steps():
    pipeline = hflow.Pipeline("ranking", defaults=False)
    pipeline.add(hflow.checks.demonstration)
    return pipeline


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Seven sound takes and five flawed ones of one task, and one take of another."""
    folder = tmp_path_factory.mktemp("takes")
    for seed, flaw in enumerate([None] * len(SOUND) + [*FLAWS]):
        name = flaw or f"sound_{seed}"
        write(folder / f"in/{name}.mcap", {"/joint_states": path_of(seed, flaw)})
    write(folder / "in/rare.mcap", {"/joint_states": path_of(99, "pause")}, task="rare")
    hflow.Workspace(folder / "workspace").run(folder / "in", steps(), workers=0)
    return folder


@pytest.fixture
def ranked(folder, workspace):
    shutil.copytree(folder / "workspace", workspace.uri)
    return workspace


def names_in(manifest):
    return {Path(uri).stem for uri in manifest.table()["source_uri"].to_pylist()}


def test_flawed_takes_rank_last_and_each_says_why(ranked):
    rows = dict(ranked.sql(SCORES).fetchall())
    assert {name for name, row in rows.items() if row["task_rank"] <= len(SOUND)} == SOUND
    assert "rare" not in rows and {row["task_episodes"] for row in rows.values()} == {12}
    for flaw, words in WORDS.items():
        assert words in " ".join(rows[flaw]["why"][:2])
    assert min(rows[name]["quality_score"] for name in SOUND) > 0.8
    assert rows["giving_up"]["agreement"] < min(rows[name]["agreement"] for name in SOUND)
    assert ranked.sql("SELECT DISTINCT status FROM episodes").fetchall() == [("ok",)]


def as_shown(row):
    return {name: row[name] for name in row.keys() - {"peer_group"}} | {"task_rank": None}


def test_show_and_any_duckdb_give_the_same_score(ranked):
    rows, stock = dict(ranked.sql(SCORES).fetchall()), duckdb.connect()
    assert ranked.show("pause").quality == as_shown(rows["pause"])
    assert ranked.show("rare").quality is None
    printed = cli("show", "pause", "-w", ranked.uri).stdout
    assert "among 12 episodes of its task" in printed and rows["pause"]["why"][0] in printed
    assert dict(stock.execute(ranked.views()).sql(SCORES).fetchall()) == rows


def test_another_robot_is_never_compared(ranked, tmp_path):
    before = ranked.sql("FROM quality ORDER BY ALL").fetchall()
    other = write(tmp_path / "other.mcap", {"/joint_states": path_of(0)}, names=list("abcd"))
    ranked.run(other, steps(), workers=0)
    after = ranked.sql("FROM quality ORDER BY ALL").fetchall()
    assert [row[:-1] for row in after] == [row[:-1] for row in before]


def test_curate_keeps_the_best_share_and_pins_the_scores(ranked, tmp_path):
    manifest = ranked.curate("best", ALL, best=0.55)
    assert names_in(manifest) == {*SOUND, "rare"}
    assert "keeps 1 episode with no quality score" in str(manifest)
    assert "outside the best 55% of their task" in str(manifest)
    scores = manifest.table()["quality_score"]
    assert scores.null_count == 1 and min(scores.drop_null().to_pylist()) > 0.8
    ranked.run(write(tmp_path / "new.mcap", {"/joint_states": path_of(50)}), steps(), workers=0)
    assert ranked.rebuild("best@1").succeeded
    assert ranked.curate("best").episodes == 9


def test_the_best_of_some_duplicates_is_the_one_that_scores_highest(ranked):
    pipeline = steps()

    @pipeline.check(version=1)
    def alike(episode):
        return hflow.Evidence().add_fingerprint("messages", [1])

    ranked.run(None, pipeline, workers=0)
    query = f"{ALL} WHERE parse_filename(source_uri, true) IN ('pause', 'sound_0')"
    assert names_in(ranked.curate("longest", query, drop_duplicates=True)) == {"pause"}
    assert names_in(ranked.curate("best", query, drop_duplicates=True, best=1)) == {"sound_0"}


@pytest.mark.parametrize("beside", [True, False])
def test_a_prefix_on_the_check_changes_no_score(ranked, beside):
    before = ranked.sql("FROM quality ORDER BY ALL").fetchall()
    pipeline = steps() if beside else hflow.Pipeline("ranking", defaults=False)
    pipeline.add(hflow.checks.demonstration, prefix="a_", grippers=["x" if beside else "gripper"])
    ranked.run(None, pipeline, workers=0)
    assert ranked.sql("FROM quality ORDER BY ALL").fetchall() == before


@pytest.mark.parametrize("size", [0, 1e25])
def test_instants_with_odd_trajectories_of_a_users_step_are_scored(workspace, tmp_path, size):
    pipeline = hflow.Pipeline("own", defaults=False)

    @pipeline.check(version=1)
    def own(episode):
        states = size * np.random.default_rng(0).random((4, 1))
        return hflow.Evidence().add_trajectory(["x"], states, states)

    for seed in range(10):
        write(tmp_path / f"in/{seed}.mcap", {"/joint_states": path_of(seed)[:1]})
    workspace.run(tmp_path / "in", pipeline, workers=0)
    assert workspace.sql("SELECT quality_score FROM quality").fetchall() == [(1,)] * 10


def test_inspect_tells_files_of_one_name_apart_and_blames_no_sound_take(tmp_path):
    (tmp_path / "in").mkdir()
    for seed in range(10):
        write(tmp_path / f"in/day{seed}/take.mcap", {"/joint_states": path_of(seed)}, task="")
    (tmp_path / "in/day3/cut.mcap").write_bytes(b"no recording")
    printed = str(hflow.inspect(tmp_path / "in", steps(), workers=0))
    for words in "1 episode: day3/cut.mcap", "No task given: 11", "No episode stands out":
        assert words in printed


@pytest.mark.parametrize("share", [0, 50, True, float("nan")])
def test_a_share_that_is_none_is_refused(ranked, share):
    with pytest.raises(UsageError, match="up to 1"):
        ranked.curate("best", ALL, best=share)


def test_inspect_says_what_is_there_what_is_wrong_and_what_to_watch(folder, tmp_path):
    source = shutil.copytree(folder / "in", tmp_path / "in")
    (source / "cut.mcap").write_bytes((source / "rare.mcap").read_bytes()[:-200])
    found = hflow.inspect(source, workers=0)
    assert {Path(row["source"]).stem for row in found.lowest} == set(FLAWS)
    for words in "14 episodes", "'move it': 12 episodes", "20 Hz", "quarantine 1 episode: cut.mcap":
        assert words in str(found)
    assert found.succeeded and len(list(source.iterdir())) == 14


def test_inspect_names_a_source_that_is_not_there(tmp_path):
    assert "nothing: there is no such" in cli("inspect", tmp_path / "nothing", expect=2).stderr


def test_scores_are_the_same_in_batches_and_for_an_episode_outside_the_sample(ranked, monkeypatch):
    monkeypatch.setattr(quality, "REFERENCES", 8)
    monkeypatch.setattr(lineage, "peers_of", partial(trajectories.peers_of, most=9))
    monkeypatch.setattr(quality, "PATH_REFERENCES", 6)
    rows = dict(ranked.sql(SCORES).fetchall())
    monkeypatch.setattr(quality, "BATCH", 5)
    again = hflow.Workspace(ranked.uri)
    assert dict(again.sql(SCORES).fetchall()) == rows
    last = max(rows, key=lambda name: rows[name]["episode_id"])
    assert again.show(last).quality == as_shown(rows[last])
