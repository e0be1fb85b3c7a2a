"""A query's spans are the rows of a manifest, and every export holds just those."""

import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest
from exporters.numbered import FRONT, JOINTS, Numbered, assert_as_recorded, ingested, numbers_in
from exporters.readers import export
from recordings.builder import MILLISECOND, START
from report.reading import read
from support import cli

import hflow
from hflow.doctor import examine_file
from hflow.errors import QueryError, UsageError

pytestmark = pytest.mark.slow

STEPS = {"reach": (0, 900), "grasp": (750, 1600), "lift": (1600, 2600)}
"""In milliseconds, of episodes that last 2.4 s."""
FRAMES = [[*range(9)], [*range(8, 16)], [*range(16, 24)]]
QUERY = "SELECT episode_id, start_ns, end_ns, detail AS task FROM intervals WHERE name = 'step'"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    pipeline = hflow.Pipeline("plain", defaults=False)

    @pipeline.check(version=1)
    def steps(episode):
        evidence = hflow.Evidence().attach("first.jpg", next(episode.frames(FRONT)).array)
        for words, times_ms in STEPS.items():
            evidence.add_interval(
                "step", *(START + n * MILLISECOND for n in times_ms), detail=words
            )
        return evidence

    recordings = (Numbered(seed).whole() for seed in range(2))
    workspace = ingested(tmp_path_factory.mktemp("spans"), *recordings, pipeline=pipeline)
    workspace.curate("steps", QUERY, spans=True)
    return workspace


@pytest.fixture
def workspace(original, tmp_path):
    return hflow.Workspace(shutil.copytree(original.uri, tmp_path / "workspace"))


def spans_of(manifest):
    """Of its first episode."""
    own = [row for row in manifest.rows() if row.episode_id == manifest.rows()[0].episode_id]
    assert [row.clip for row in own] == [*range(len(own))]
    return [
        (row.columns["task"], *((t - START) // MILLISECOND for t in (row.start_ns, row.end_ns)))
        for row in own
    ]


def test_rows_are_padded_kept_inside_their_episode_and_split_together(workspace):
    options = "--spans", "--padding=0.1", "--shortest=0.9", "--split=1/1/0"
    said = cli("curate", "long", "--sql", QUERY, *options, "-w", workspace.uri).stdout
    manifest = workspace.manifest("long")
    assert spans_of(manifest) == [("reach", 0, 1000), ("grasp", 650, 1700)]
    assert "in 4 spans" in said and "left out 2 spans shorter than 0.9 s" in said
    assert len({(row.episode_id, row.split) for row in manifest.rows()}) == 2
    assert workspace.rebuild("long").succeeded
    assert workspace.curate("long", if_changed=True).version == 1


def test_spans_can_be_cut_to_the_clean_stretches(workspace):
    for name in ("0", "1"):
        workspace.mark(f"{name}.mcap", "bystander", START + 10**9, START + 12 * 10**8)
    manifest = workspace.curate("clean", QUERY, spans=True, clips_s=0, avoid=["bystander"])
    assert spans_of(manifest)[1:3] == [("grasp", 750, 1000), ("grasp", 1200, 1600)]


def test_spans_are_balanced_and_weighted_one_by_one(workspace):
    query = QUERY.replace(" FROM", ", detail = 'lift' AS lifts FROM")
    manifest = workspace.curate("even", query, spans=True, balance="lifts", weight_by="task")
    assert sorted(row.columns["lifts"] for row in manifest.rows()) == [False, False, True, True]
    seconds = Counter()
    for row in manifest.rows():
        seconds[row.columns["task"]] += row.columns["weight"] * row.duration_s
    assert spans_of(manifest) and min(seconds.values()) == pytest.approx(max(seconds.values()))


def test_diff_and_merge_look_at_every_span(workspace):
    workspace.curate("some", f"{QUERY} AND detail <> 'reach'", spans=True)
    workspace.curate("others", f"{QUERY} AND detail <> 'lift'", spans=True)
    merged = workspace.merge("all", ["some", "others"])
    assert spans_of(merged) == spans_of(workspace.manifest("steps"))
    assert workspace.rebuild("all").succeeded
    workspace.curate("steps", QUERY.replace("detail", "replace(detail, 'lift', 'up')"), spans=True)
    changes = workspace.diff("steps@1", "steps@2").episodes.to_pylist()
    assert [(each["change"], each["detail"]) for each in changes] == [("changed", "task")] * 2
    changes = workspace.diff("some", "others").episodes
    assert changes["why"].to_pylist() == ["with other clips"] * 2


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("start_ns", "must select end_ns once"),
        ("start_ns - 1e9 AS start_ns, end_ns", "floating-point"),
        ("start_ns, NULL::BIGINT AS end_ns", "to None"),
        ("end_ns AS start_ns, start_ns AS end_ns", "WHERE start_ns <= end_ns"),
        ("start_ns, end_ns, detail AS split", "into different splits"),
    ],
)
def test_doubtful_spans_are_refused(original, columns, cause):
    with pytest.raises(QueryError, match=cause):
        original.curate("no", f"SELECT episode_id, {columns} FROM intervals", spans=True)


def test_times_that_are_not_log_times_are_told_of(workspace):
    query = "SELECT episode_id, 0 AS start_ns, 1_000_000_000 AS end_ns FROM episodes"
    manifest = workspace.curate("none", query, spans=True)
    assert manifest.episodes == 0 and "2 spans outside the episode" in str(manifest)


@pytest.mark.parametrize("to", ["lerobot", "rlds", "hdf5"])
def test_each_span_is_an_episode_with_its_own_words(original, out, to):
    _, episodes = export(original, out, to, "steps")
    assert [numbers_in(each.cameras["front"]) for each in episodes] == FRAMES * 2
    assert [set(each.tasks) for each in episodes] == [{words} for words in STEPS] * 2
    for each in episodes:
        assert_as_recorded(each.cameras["front"], each.state, each.action, int(each.state[0, 2]))


def held_by(path):
    """Its frames' numbers, and the first and last log time."""
    assert examine_file(path).succeeded
    with hflow.Episode.open(path) as episode:
        numbers = numbers_in(frame.array for frame in episode.frames(FRONT))
        assert episode.topics[FRONT].count == len(numbers) and episode.topics[JOINTS].count
        return numbers, episode.start_ns, episode.end_ns, episode.metadata["task"]


def test_a_delivery_holds_nothing_from_outside_its_spans(original, out, tmp_path):
    report = original.export("steps", out, to="mcap")
    rows = pq.read_table(out / "manifest.parquet").to_pylist()
    for row, frames in zip(rows, FRAMES * 2, strict=True):
        numbers, first_ns, last_ns, task = held_by(out / row["path"])
        assert (numbers, task) == (frames, row["task"])
        assert row["start_ns"] <= first_ns < last_ns < row["end_ns"]
    assert not (out / "artifacts").exists() and hflow.verify(out).succeeded
    assert report.episodes == 6 and "a file of its own" in str(report)

    report = original.export("steps", tmp_path / "b", to="mcap", options={"whole_episodes": True})
    whole = [held_by(path)[0] for path in (tmp_path / "b/episodes").iterdir()]
    assert whole == [[*range(24)]] * 2 and "Episodes are whole" in str(report)


def test_a_marked_bystander_is_in_no_file_and_no_picture_of_a_delivery(workspace, out):
    workspace.mark("0.mcap", "bystander", START + 350 * MILLISECOND, START + 2050 * MILLISECOND)
    query = "SELECT episode_id FROM episodes WHERE source_uri LIKE '%/0.mcap'"
    workspace.curate("clean", query, clips_s=0, avoid=["bystander"])
    workspace.export("clean", out, to="mcap")
    held = [held_by(path)[0] for path in sorted((out / "episodes").iterdir())]
    assert held == [[0, 1, 2, 3], [21, 22, 23]]
    shown = set(numbers_in(read(out / "report.html").pictures()))
    assert shown and shown <= {*held[0], *held[1]} and not (out / "artifacts").exists()


def test_a_window_is_saved_as_mcap(original, tmp_path):
    with original.manifest("steps").rows()[1].open(0.2, 0.6) as window:
        path = window.save(tmp_path / "new/window.mcap")
        with pytest.raises(UsageError, match="already there"):
            window.save(path)
    numbers, first_ns, last_ns, _ = held_by(path)
    assert numbers == [10, 11, 12, 13]
    assert (first_ns - START, last_ns - START) == (960 * MILLISECOND, 1340 * MILLISECOND)
