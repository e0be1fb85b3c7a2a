import itertools

import duckdb
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from support import CAMERA, record

import hflow
from hflow import Episode, testing
from hflow.catalog.duplicates import (
    FEWEST_SHARED_HASHES,
    FIRST_HOLDERS,
    VIEWS,
)
from hflow.checks.fingerprint import MOMENTS_KEPT, fingerprint

TAKE = {"duration_s": 8, "size": (160, 120), "fps": 10, "joint_hz": 10}


def catalog(rows):
    database = duckdb.connect()
    database.execute("""
        CREATE TABLE fingerprints(episode_id TEXT, name TEXT, topic TEXT, hashes UBIGINT[]);
        CREATE SCHEMA stored;
        CREATE VIEW stored.current_fingerprints AS
            SELECT *, '' AS step_key, '' AS run_id FROM fingerprints""")
    if columns := [list(column) for column in zip(*rows, strict=True)]:
        unnested = ", ".join(["unnest(?)"] * 4)
        database.execute(f"INSERT INTO fingerprints SELECT {unnested}", columns)
    for name, view in VIEWS.items():
        database.execute(f"CREATE VIEW {name} AS {view.sql}")
    return database


def pairs_among(**episodes):
    rows = [
        (episode_id, name, topic, hashes)
        for episode_id, episode in episodes.items()
        for (name, topic), hashes in fingerprint(episode).fingerprints.items()
    ]
    query = "SELECT other_id, episode_id, kind FROM duplicate_pairs ORDER BY ALL"
    return catalog(rows).sql(query).fetchall()


def rewritten(source, target):
    """The same messages, with other chunks, compression, channel ids and metadata."""
    with source.open("rb") as old, target.open("wb") as new:
        writer = Writer(new, chunk_size=999, compression=CompressionType.LZ4)
        writer.start(library="another")
        writer.add_metadata("episode/v1", {"task": "another"})
        reader, ids = make_reader(old), {}
        summary = reader.get_summary()
        for channel in reversed(summary.channels.values()):
            schema = summary.schemas[channel.schema_id]
            schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
            ids[channel.id] = writer.register_channel(channel.topic, "cdr", schema_id)
        for _, channel, message in reader.iter_messages():
            writer.add_message(ids[channel.id], message.log_time, message.data, message.log_time)
        writer.finish()
    return target


@pytest.fixture(scope="module")
def take(tmp_path_factory):
    with Episode.open(record(tmp_path_factory.mktemp("take") / "a.mcap", **TAKE)) as episode:
        yield episode


@pytest.fixture
def opened(tmp_path):
    episodes, numbers = [], itertools.count()

    def opened(**options):
        path = record(tmp_path / f"{next(numbers)}.mcap", **{**TAKE, **options})
        episodes.append(Episode.open(path))
        return episodes[-1]

    yield opened
    for episode in episodes:
        episode.close()


def test_a_workspace_groups_rewritten_and_re_encoded_copies(tmp_path):
    folder = tmp_path / "recordings"
    original = record(folder / "original.mcap", **TAKE)
    rewritten(original, folder / "rewritten.mcap")
    record(folder / "other.mcap", seed=1, **TAKE)
    workspace = hflow.Workspace(tmp_path / "workspace")
    workspace.run(folder, workers=0)
    with workspace.episode(original) as canonical:
        workspace.run(canonical.uri, workers=0)

    names = "SELECT parse_filename(source_uri), group_size FROM episodes JOIN duplicates USING"
    grouped = dict(workspace.sql(f"{names} (episode_id)").fetchall())
    assert list(grouped.values()) == [3, 3, 3]
    assert "other.mcap" not in grouped
    kinds = workspace.sql("SELECT kind FROM duplicate_pairs ORDER BY kind").fetchall()
    assert kinds == [("footage",), ("footage",), ("messages",)]


def test_messages_match_without_a_camera_and_only_if_all_do(opened):
    fault = testing.JointJump()
    same, other = opened(cameras=(), metadata={"task": "x"}), opened(cameras=(), faults=[fault])
    assert pairs_among(a=opened(cameras=()), b=same, c=other) == [("a", "b", "messages")]


@pytest.mark.parametrize(
    "edit",
    [
        lambda episode: episode.resize(width=120),
        lambda episode: episode.trim(1.25, 6.5),
        lambda episode: episode.keep(CAMERA).rename({CAMERA: "/eye"}),
        lambda episode: episode.map_frames(lambda frame: (frame.array * 0.8).astype(np.uint8)),
    ],
    ids=["resized", "trimmed", "renamed", "darker"],
)
def test_altered_footage_matches(take, edit):
    assert pairs_among(a=take, b=edit(take)) == [("a", "b", "footage")]


def test_other_takes_and_other_parts_do_not_match(take, opened):
    others = {f"seed{seed}": opened(seed=seed) for seed in range(1, 6)}
    assert pairs_among(start=take.trim(0, 4), end=take.trim(4), **others) == []


@pytest.mark.parametrize("fault", [testing.Idle, testing.Black, testing.Frozen])
def test_footage_in_which_nothing_happens_has_no_hashes(opened, fault):
    assert list(fingerprint(opened(faults=[fault(0, 8)])).fingerprints) == [("messages", None)]


def test_hashes_are_few(opened):
    hashes = fingerprint(opened(fps=30)).fingerprints["footage", CAMERA]
    assert len(hashes) == pytest.approx(2 * sum(MOMENTS_KEPT.values()), abs=2)


def test_footage_still_matches_the_hashes_of_version_1(take):
    stored = {
        0x426C7A00695D5AA,
        0xCA37986D4977280,
        0xFBCC3101609200D,
        0x16B18F553E64A12C,
        0x1814A43FA171BFF2,
        0x1A188EA687B74DFB,
        0x1C6A20952D9B24A3,
        0x1EFE3CB3C440B88E,
    }
    today = fingerprint(take).fingerprints["footage", CAMERA]
    assert len(stored.intersection(today)) >= FEWEST_SHARED_HASHES


def test_an_episode_without_messages_has_no_fingerprint(take):
    assert fingerprint(take.drop("*")).why_not


def test_groups_follow_chains_and_take_the_smallest_id():
    order = [5, 3, 7, 1, 6, 2]
    chain = [(f"e{n}", "footage", "/a", [*range(3 * i, 3 * i + 6)]) for i, n in enumerate(order)]
    pair = [(name, "messages", None, [2**64 - 1]) for name in ("x", "y")]
    database = catalog([*chain, *pair, ("alone", "footage", "/a", [0, 1, 99])])
    assert database.sql("FROM duplicates ORDER BY ALL").fetchall() == [
        *((f"e{n}", "e1", 6) for n in sorted(order)),
        ("x", "x", 2),
        ("y", "x", 2),
    ]


def test_overlap_is_of_the_smaller_and_other_fingerprints_do_not_count():
    database = catalog(
        [
            ("a", "footage", "/left", [*range(20)]),
            ("b", "footage", "/left", [0, 1, 2, 100]),
            ("b", "footage", "/right", [3, 4, 5, 101]),
            ("c", "mine", None, [*range(20)]),
            ("d", "mine", None, [*range(20)]),
        ]
    )
    assert database.sql("FROM duplicate_pairs").fetchall() == [("b", "a", "footage", 0.75)]


def test_a_thousand_copies_make_one_group_and_few_pairs():
    database = catalog([(f"{n:04}", "footage", "/a", [*range(48)]) for n in range(1000)])
    assert len(database.sql("FROM duplicate_pairs")) < 1000 * FIRST_HOLDERS
    groups = database.sql("SELECT DISTINCT duplicate_group, group_size FROM duplicates")
    assert groups.fetchall() == [("0000", 1000)]


def test_an_empty_catalog_has_no_duplicates():
    assert catalog([]).sql("FROM duplicates").fetchall() == []
