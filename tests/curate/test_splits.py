from collections import Counter, defaultdict

import pytest
from support import record

import hflow

pytestmark = pytest.mark.slow

ALL = "SELECT episode_id FROM episodes"


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """Episodes numbered by `n`. Those whose `n` differs by 100 are duplicates."""
    folder = tmp_path_factory.mktemp("crowd")
    for n in [*range(60), *range(100, 110)]:
        fields = {"n": n, "operator": f"op{n % 100 // 3}" if n < 100 else None}
        record(folder / "in" / f"{n}.mcap", cameras=(), duration_s=0.2, metadata=fields)
    pipeline = hflow.Pipeline("crowd", defaults=False)

    @pipeline.check(version=1)
    def copies(episode):
        return hflow.Evidence().add_fingerprint("messages", [int(episode.metadata["n"]) % 100])

    workspace = hflow.Workspace(folder / "workspace")
    workspace.run(folder / "in", pipeline, workers=0)
    return workspace


def splits(manifest):
    return {int(row.metadata["n"]): row.split for row in manifest.rows()}


def test_groups_and_duplicates_stay_together(crowd):
    dealt = splits(crowd.curate("groups", ALL, split=(2, 1, 1), group_by="operator"))
    by_operator = defaultdict(set)
    for n, split in dealt.items():
        by_operator[n % 100 // 3].add(split)
    assert all(len(found) == 1 for found in by_operator.values())
    assert set(dealt.values()) == {"train", "validation", "test"}


def test_a_split_follows_its_shares_and_its_seed_and_no_other_episode(crowd):
    whole = splits(crowd.curate("whole", ALL, split=(3, 0, 1)))
    counts = Counter(whole.values())
    assert counts.keys() == {"train", "test"} and 0.6 < counts["train"] / len(whole) < 0.9
    part = splits(crowd.curate("part", f"{ALL} WHERE n::INT % 2 = 0", split=(75, 0, 25)))
    assert part.items() < whole.items()
    reseeded = crowd.curate("whole", ALL, split=(3, 0, 1), seed=1)
    assert splits(reseeded) != whole and "whole@1 was split in another way" in str(reseeded)


def test_a_chain_of_shared_values_is_one_group(crowd):
    sql = "SELECT episode_id, n::INT // 2 AS x, (n::INT + 1) // 2 AS y FROM episodes"
    manifest = crowd.curate("chain", sql, split=(1, 1, 1), group_by=["x", "y"])
    assert len(manifest.splits) == 1 and "with only 1 group to deal out" in str(manifest)


def test_where_groups_merge_the_earlier_splits_stand(crowd):
    def curate(session, where):
        sql = f"SELECT episode_id, {session} AS session FROM episodes WHERE {where}"
        return crowd.curate("grown", sql, split=(1, 0, 1), group_by=["session", "operator"])

    first = curate("NULL", "n::INT < 60 AND n::INT % 3 > 0")
    before = splits(first)
    assert "merged" not in str(first)
    pair = [next(n for n in before if before[n] == split) // 3 * 3 for split in ("train", "test")]
    second = curate(f"if(n::INT IN {pair}, 'shared', n)", "true")
    after = splits(second)
    assert before.items() < after.items()
    assert all(after[n] == before[n % 100 // 3 * 3 + 1] for n in after)
    assert "earlier splits stand. That leaks in 1 group" in str(second)
    assert crowd.rebuild("grown").succeeded


def test_with_no_query_the_last_recipe_is_followed_and_new_trials_stay_out(crowd):
    crowd.curate("held", f"{ALL} WHERE n = '20'")
    first = crowd.curate("again", f"{ALL} WHERE n::INT < 30", exclude="held", split=(1, 0, 1))
    assert crowd.curate("again", if_changed=True).version == 1
    crowd.curate("held", f"{ALL} WHERE n = '21'")
    expected = splits(first)
    del expected[21]
    assert splits(crowd.curate("again")) == expected and 20 not in expected
    assert crowd.rebuild("again").succeeded
    with pytest.raises(hflow.HflowError, match="options need --sql"):
        crowd.curate("again", clips_s=0)
    with pytest.raises(hflow.HflowError, match="has no version yet"):
        crowd.curate("agian")
    with pytest.raises(hflow.HflowError, match=r"manifest\.reference"):
        crowd.verify(first)


def test_a_query_can_give_the_split(crowd):
    sql = "SELECT episode_id, if(n = '7', 'held_out', 'train') AS split FROM episodes"
    manifest = crowd.curate("own", sql)
    assert [row.metadata["n"] for row in manifest.rows("held_out")] == ["7"]
    with pytest.raises(hflow.HflowError, match="has no split 'test'"):
        manifest.rows("test")


TASKS = "SELECT episode_id, if(n::INT < 40, 'a', if(n::INT < 50, 'b', 'c')) AS job"
TASKS += " FROM episodes WHERE n::INT BETWEEN 10 AND 50"
"""Thirty episodes of one job, ten of another and one of a third."""


def tally(manifest):
    return Counter((row.columns["job"], row.split) for row in manifest.rows())


@pytest.mark.parametrize("seed", range(3))
def test_a_stratified_split_gives_each_value_its_shares_as_the_corpus_grows(crowd, seed):
    options = {"split": (80, 10, 10), "stratify": "Job", "seed": seed}
    first = crowd.curate(f"strata{seed}", f"{TASKS} AND n::INT >= 20", **options)
    second = crowd.curate(f"strata{seed}", TASKS, **options)
    assert splits(first).items() < splits(second).items()
    assert tally(second) == {
        ("a", "train"): 24,
        ("a", "validation"): 3,
        ("a", "test"): 3,
        ("b", "train"): 8,
        ("b", "validation"): 1,
        ("b", "test"): 1,
        ("c", "train"): 1,
    }
    assert "the test split lacks 1 value of job, such as 'c'" in str(second)
    assert crowd.rebuild(second.reference).succeeded


def test_stratifying_parts_no_group(crowd):
    sql = "SELECT episode_id, n::INT % 2 AS job FROM episodes"
    dealt = splits(crowd.curate("both", sql, split=(1, 1, 0), stratify="job", group_by="operator"))
    assert len({(n % 100 // 3, split) for n, split in dealt.items()}) == 20
    assert 0.35 < Counter(dealt.values())["train"] / len(dealt) < 0.65
    with pytest.raises(hflow.errors.UsageError, match="Choose one"):
        crowd.curate("both", sql, split=(1, 1, 0), stratify="job", group_by="job")


def test_balancing_leaves_out_rows_of_the_commoner_values(crowd):
    even = crowd.curate("even", TASKS, balance="job")
    assert set(tally(even).values()) == {1} and even.left_out == {"to balance job": 38}
    assert "which is all that 'c' has" in str(even)
    capped = crowd.curate("capped", TASKS, balance="job", at_most=12)
    assert sorted(tally(capped).values()) == [1, 10, 12]
    assert splits(even).keys() < splits(capped).keys() and crowd.rebuild("capped").succeeded
    with pytest.raises(hflow.errors.QueryError, match="operator is NULL in 10 rows"):
        crowd.curate("no", ALL, balance="operator")


def test_weights_give_each_value_the_same_share_of_its_split(crowd):
    manifest = crowd.curate("weighted", TASKS, split=(80, 10, 10), stratify="job", weight_by="job")
    for split, size in manifest.splits.items():
        seconds = Counter()
        for row in manifest.rows(split):
            seconds[row.columns["job"]] += row.columns["weight"] * row.duration_s
        share = size["hours"] * 3600 / len(seconds)
        assert list(seconds.values()) == pytest.approx([share] * len(seconds))
    assert crowd.rebuild("weighted").succeeded
