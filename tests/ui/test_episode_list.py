"""The copy of the episodes in memory, which sorts and pages the list."""

import pytest

from hflow.ui import episode_list
from hflow.ui.episode_list import EpisodeList

TOTAL = 30_000
ORDERING = [("value", "DESC"), ("name", "ASC"), ("episode_id", "ASC")]


@pytest.mark.parametrize("start", [101, 14_000, TOTAL - 20])
@pytest.mark.parametrize("ids", ["true", "hash(episode_id) % 64 > 0 OR value = 0"])
def test_a_page_far_down_is_that_of_a_full_sort(monkeypatch, start, ids):
    """The second set of ids misleads the sample that narrows the sort."""
    listing = EpisodeList()
    source = listing.keep(f"""
        SELECT md5(n::VARCHAR) AS episode_id, nullif(n % 7, 3) AS value, 'é' || n % 99 AS name
        FROM range({2 * TOTAL}) t(n) WHERE {ids} LIMIT {TOTAL}""")
    whole = listing.in_order(source, TOTAL, ORDERING, range(TOTAL))
    monkeypatch.setattr(episode_list, "MOST_SKIPPED", 100)
    part = range(start, start + 50)
    assert listing.in_order(source, TOTAL, ORDERING, part) == whole[start : start + 50]


@pytest.mark.slow
def test_a_shown_column_and_a_search_follow_labels(visitor):
    two, dark = visitor.path_of("two"), visitor.path_of("dark")
    visitor.tell(f"{two}/labels", fields={"zone": "a"})
    for path, names in (two, ["two"]), (dark, ["dark", "two"]):
        visitor.tell(f"{path}/labels", fields={"zone": "b", "task": "Roll"})
        assert visitor.names(column="zone", equals="b") == visitor.names(search="roll") == names
    assert visitor.ask("choices")["filters"]["task"][1:] == ["Roll", "—"]


@pytest.mark.slow
def test_a_test_that_does_not_fit_its_column_is_refused(onlooker):
    for asked, words in (
        ({"column": "task", "least": 1}, "task is not a number"),
        ({"column": "black_share", "equals": "1"}, "give a range"),
        ({"column": "black_shar", "most": 1}, "black_share"),
        ({"column": "black_share", "most": "nan"}, "finite"),
        ({"sample": 2, "drawn_at": 999}, "no commit 999"),
    ):
        assert words in onlooker.get("/api/episodes", params=asked).json()["error"]
