"""From a question about messages to a manifest of spans."""

import shutil
from pathlib import Path

import pytest
from querying.fleet import PERIOD, arm, ingested
from recordings.builder import JOINTS, SECOND, START
from support import ROOT, cli

from hflow import HflowError

HITS = f"WITH hits AS (FROM messages('{JOINTS}') WHERE effort_peak > 9)"
STRAINED = (2, 3, 8, 40, 41, 42, 97)


@pytest.fixture
def fleet(tmp_path):
    strained = arm([[1, 10 * (n in STRAINED)] for n in range(100)], task="pour")
    return ingested(tmp_path, {"calm": arm([[1, 2]] * 100), "strained": strained})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", [(-8, 18, 3), (30, 52, 3), (87, 107, 1)]),
        (", padding_s := 0.2", [(0, 5, 2), (6, 10, 1), (38, 44, 3), (95, 99, 1)]),
        (", padding_s := 0, gap_s := 0.5", [(2, 8, 3), (40, 42, 3), (97, 97, 1)]),
        (", padding_s := 3", [(-28, 127, 7)]),
    ],
)
def test_matching_rows_become_padded_and_merged_spans(fleet, options, expected):
    found = fleet.sql(f"{HITS} SELECT * EXCLUDE (episode_id) FROM spans('hits'{options})")
    assert found.fetchall() == [
        (START + first * PERIOD, START + last * PERIOD + 1, matches)
        for first, last, matches in expected
    ]


def test_the_recipe_for_high_effort(tmp_path):
    workspace = ingested(tmp_path, {"a": arm([[1, 10 * (n == 50)] for n in range(200)])})
    recipe = (ROOT / "catalog/high_effort_events.sql").read_text()
    (row,) = workspace.curate("events", recipe, spans=True).table().to_pylist()
    assert (row["start_ns"], row["end_ns"]) == (START + 4 * SECOND, START + 6 * SECOND + 1)


def test_mistakes_are_explained(fleet):
    backwards = f"{HITS} FROM spans('hits', padding_s := -1)"
    assert "zero or more" in cli("sql", backwards, "-w", fleet.uri, expect=2).stderr
    with pytest.raises(HflowError, match=r"FROM spans\('hits'"):
        fleet.curate("events", f"{HITS} SELECT episode_id, log_time_ns FROM hits", spans=True)


def test_events_are_pinned_and_rebuilt_as_of_their_commit(fleet, tmp_path, cache):
    query = f"{HITS} SELECT *, 'overload' AS task FROM spans('hits')"
    done = cli("curate", "events", "--spans", "--sql", query, "-w", fleet.uri)
    assert "decoding 2/2" in done.stderr
    manifest = fleet.manifest("events")
    assert not manifest.warnings
    assert [(row["start_ns"] - START) / SECOND for row in manifest.table().to_pylist()] == [
        0,
        3,
        8.7,
    ]

    ingested(tmp_path, {"later": arm([[1, 20]] * 30)})
    shutil.rmtree(cache)
    Path(manifest.table()["uri"][0].as_py()).unlink()
    rebuilt = fleet.rebuild("events")
    assert rebuilt.succeeded, rebuilt
    assert len(rebuilt.restored) == 1
    assert fleet.curate("events").clips == 4
