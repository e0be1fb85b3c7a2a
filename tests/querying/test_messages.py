"""`messages('TOPIC')`: its columns, its cache and its failures."""

import math
import os
import re
import shutil
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from querying.fleet import PERIOD, arm, asked, ingested, with_json
from recordings.builder import JOINTS, START, Channel, Message, Recording, ordinary
from support import cli, cli_rows, column, rows

import hflow
from hflow import HflowError
from hflow.errors import MOST_CHOICES
from hflow.store import FileBlob

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return ingested(
        tmp_path_factory.mktemp("fleet"),
        {
            "calm": arm([[1, 2]] * 30, task="stack"),
            "strained": arm(
                [[1, -9.5 if n in (10, 11, 28) else 2] for n in range(30)], task="pour"
            ),
            "old": arm([[0, 12, 3]] * 5, ("wrist", "grip.pos", "elbow"), "ros1msg", task="old"),
        },
    )


def test_a_row_for_each_message_with_its_fields(fleet):
    query = f"SELECT m.* FROM messages('{JOINTS}') m JOIN episodes USING (episode_id)"
    found = rows(fleet, f"{query} WHERE task = 'pour' ORDER BY log_time_ns")
    assert len(found) == 30
    assert found[10] == {
        "episode_id": column(fleet, "episode_id")["strained"],
        "log_time_ns": START + 10 * PERIOD,
        "header": {"stamp": {"sec": START // 10**9 + 1, "nanosec": 0}, "frame_id": "lens"},
        "name": ["elbow", "wrist"],
        "position": [10, 10],
        "velocity": [],
        "effort": [1, -9.5],
    }


def test_joints_are_reached_by_name_whatever_their_order(fleet):
    found = fleet.sql(f"""
        SELECT task, max(effort_by_name.elbow), min(effort_by_name.wrist),
            max(effort_by_name['grip.pos']), max(effort_peak), max(velocity_peak),
            min(stamp_ns), max(header.seq)
        FROM messages('{JOINTS}') JOIN episodes USING (episode_id) GROUP BY 1 ORDER BY 1""")
    assert found.fetchall() == [
        ("old", 3, 0, 12, 12, None, START, 0),
        ("pour", 1, -9.5, None, 9.5, None, START, None),
        ("stack", 1, 2, None, 2, None, START, None),
    ]


def test_only_named_fields_are_decoded_and_a_second_query_decodes_nothing(fleet, cache):
    import pyarrow.parquet as pq

    query = f"SELECT count(*) FROM messages('{JOINTS}') WHERE "
    assert asked(fleet, query + "list_max(effort) > 9") == ([(5,)], 3, [])
    assert {tuple(pq.read_schema(file).names) for file in cache.rglob("*.parquet")} == {
        ("episode_id", "log_time_ns", "effort")
    }
    assert asked(fleet, query + "effort[2] < 0") == ([(3,)], 0, [])
    assert asked(fleet, query + "position[1] = 4") == ([(3,)], 3, [])
    shutil.rmtree(cache)
    assert asked(fleet, query + "effort[2] < 0") == ([(3,)], 3, [])


def test_a_star_has_the_same_columns_whatever_the_cache_holds(fleet):
    fresh = fleet.sql(f"FROM messages('{JOINTS}')").columns
    fleet.sql(f"SELECT *, effort_peak FROM messages('{JOINTS}')")
    assert fleet.sql(f"FROM messages('{JOINTS}')").columns == fresh
    assert fresh == [
        "episode_id",
        "log_time_ns",
        "header",
        "name",
        "position",
        "velocity",
        "effort",
    ]


def test_a_look_at_a_few_rows_opens_one_file(fleet):
    found, opened, _ = asked(fleet, f"FROM messages('{JOINTS}') LIMIT 3")
    assert (len(found), opened) == (3, 1)
    assert len(asked(fleet, f"FROM messages('{JOINTS}') LIMIT 64")[0]) == 64
    assert asked(fleet, f"SELECT count(*) FROM messages('{JOINTS}') LIMIT 1")[0] == [(65,)]


def test_a_condition_that_leaves_no_episode_gives_no_rows(fleet):
    query = f"SELECT effort[1] FROM messages('{JOINTS}') JOIN episodes USING (episode_id)"
    assert asked(fleet, f"{query} WHERE task = 'none'")[0] == []


def test_no_video_is_read(tmp_path, monkeypatch):
    workspace = ingested(tmp_path, {"a": ordinary()})
    ((uri,),) = workspace.sql("SELECT uri FROM episodes").fetchall()
    with workspace.episode("a") as episode:
        picture = next(iter(episode.payloads("/camera")))
    place, reads, read = Path(uri).read_bytes().index(picture), [], FileBlob.read
    monkeypatch.setattr(FileBlob, "read", lambda *call: reads.append(call[1:]) or read(*call))

    assert workspace.sql("SELECT count(*) FROM messages('/camera')").fetchall() == [(12,)]
    assert len(workspace.sql(f"FROM messages('{JOINTS}')").fetchall()) == 60
    assert reads
    assert not any(start <= place < start + length for start, length in reads)
    with pytest.raises(HflowError, match="/camera is video, which SQL does not read"):
        workspace.sql("SELECT format FROM messages('/camera')")


def test_json_whose_fields_vary_is_joined_by_name(tmp_path):
    first = with_json(Recording(), "/it's", [{"v": 1, "at": {"x": 1}, "episode_id": "mine"}])
    second = with_json(Recording(), "/it's", [{"V": 2.5, "at": {"y": "up"}, "late": True}])
    workspace = ingested(tmp_path, {"a": first, "b": second})
    query = "SELECT v, \"at\", late, field_episode_id FROM messages('/it''s') ORDER BY v"
    assert workspace.sql(query).fetchall() == [
        (1, {"x": 1, "y": None}, None, "mine"),
        (2.5, {"x": None, "y": "up"}, True, None),
    ]


def test_a_field_of_two_kinds_is_refused_only_where_it_is_named(tmp_path):
    kinds = {"a": {"pose": 1, "v": 1}, "b": {"pose": {"x": 1}, "v": 2}}
    workspace = ingested(tmp_path, {n: with_json(Recording(), "/s", [m]) for n, m in kinds.items()})
    with pytest.raises(HflowError, match=r"pose of /s is a \w+.* in episode \w+ and a \w+"):
        workspace.sql("FROM messages('/s')")
    assert workspace.sql("SELECT sum(v) FROM messages('/s')").fetchall() == [(3,)]


def test_kinds_are_compared_inside_structs_and_lists_too(tmp_path):
    kinds = {"a": {"path": [{"x": 1}], "v": None}, "b": {"path": [{"x": [1]}], "v": {"w": 1}}}
    workspace = ingested(tmp_path, {n: with_json(Recording(), "/s", [m]) for n, m in kinds.items()})
    with pytest.raises(HflowError, match=r"path\[\]\.x of /s is a \w+ in episode \w+ and a \w+"):
        workspace.sql("SELECT path FROM messages('/s')")
    assert asked(workspace, "SELECT sum(v.w) FROM messages('/s')")[::2] == ([(1,)], [])


def test_integers_are_not_rounded_to_the_floats_of_another_episode(tmp_path):
    counts = {"int32": struct.pack("<i", 2**24 + 1), "float32": struct.pack("<f", 0.5)}
    recordings = {kind: Recording() for kind in counts}
    for kind, count in counts.items():
        channel = Channel("/s", "cdr", ("lab/msg/Ticks", "ros2msg", f"{kind}[1] ticks".encode()))
        recordings[kind].messages.append(Message(channel, START, b"\0\1\0\0" + count))
    found = ingested(tmp_path, recordings).sql("SELECT ticks FROM messages('/s') ORDER BY 1")
    assert found.fetchall() == [([0.5],), ([2**24 + 1],)]


def test_numbers_that_become_text_are_warned_of(tmp_path):
    volts = {"a": [10, 9], "b": ["3"]}
    recordings = {
        name: with_json(Recording(), "/s", [{"cell": {"v": v}} for v in values])
        for name, values in volts.items()
    }
    query = "SELECT max(cell.v), max(TRY_CAST(cell.v AS DOUBLE)) FROM messages('/s')"
    found, _, (warning,) = asked(ingested(tmp_path, recordings), query)
    assert found == [("9", 10)]
    assert re.match(r"the field cell.v of /s is .* So it is text in all", warning)


def test_a_topic_that_is_video_in_some_episodes_is_warned_of(tmp_path):
    noted = with_json(Recording(), "/camera", [{"format": "none"}])
    workspace = ingested(tmp_path, {"filmed": ordinary(), "noted": noted})
    found, _, (warning,) = asked(workspace, "SELECT count(format) FROM messages('/camera')")
    assert found == [(1,)]
    assert warning.startswith("/camera is video in 1 episode")


def test_a_source_that_is_read_before_and_after_it_grew_is_warned_of(tmp_path):
    for count in (2, 3):
        workspace = ingested(tmp_path, {"a": arm([[1, 2]] * count), "b": arm([[3, 4]] * 4)})
    query = f"SELECT count(*) FROM messages('{JOINTS}') JOIN episodes USING (episode_id)"
    found, _, (warning,) = asked(workspace, query)
    assert found == [(9,)]
    assert re.match(r"messages may be counted twice.* 1 source .*/a\.mcap ", warning)
    assert asked(workspace, f"{query} WHERE duration_s > 0.15")[::2] == ([(7,)], [])


def test_a_list_of_topics_that_is_cut_short_says_where_the_rest_are(tmp_path):
    recording = Recording()
    for number in range(MOST_CHOICES + 1):
        with_json(recording, f"/sensor_{number}", [{"v": 1}])
    workspace = ingested(tmp_path, {"a": recording})
    with pytest.raises(HflowError, match="lists all") as raised:
        workspace.sql("FROM messages('/imu')")
    assert len(workspace.sql(str(raised.value).split("`")[1]).fetchall()) == MOST_CHOICES + 1


def test_types_may_change_within_a_long_topic(tmp_path):
    messages = [{"v": n} for n in range(5_000)] + [{"v": 0.5, "note": "late"}]
    workspace = ingested(tmp_path, {"a": with_json(Recording(), "/s", messages)})
    query = "SELECT count(*), sum(v), max(note) FROM messages('/s')"
    assert [asked(workspace, query)[:2] for _ in range(2)] == [
        ([(5_001, sum(range(5_000)) + 0.5, "late")], opened) for opened in (1, 0)
    ]


def test_nan_is_warned_of_and_is_null_in_what_is_worked_out(tmp_path):
    workspace = ingested(tmp_path, {"a": arm([[math.nan, 1]] * 8)})
    count = f"SELECT count(*) FROM messages('{JOINTS}') WHERE "
    found, _, (warning,) = asked(workspace, count + "effort[1] > 9")
    assert found == [(8,)]
    assert "effort holds NaN" in warning
    for condition in ("effort_peak > 9", "effort_by_name.elbow > 9", "NOT isnan(effort[1])"):
        assert asked(workspace, count + condition)[::2] == ([(0,)], [])


def test_what_cannot_be_searched_is_warned_of(tmp_path):
    torn, foreign = arm([[1, 2]] * 10, task="torn"), Recording()
    torn.messages[4].data = torn.messages[4].data[:30]
    foreign.messages.append(Message(Channel(JOINTS, "smoke signals"), START, b"..."))
    (tmp_path / "recordings").mkdir()
    (tmp_path / "recordings" / "empty.mcap").touch()
    workspace = ingested(tmp_path, {"torn": torn, "foreign": foreign})
    query = f"SELECT count(effort) FROM messages('{JOINTS}')"

    found, _, warnings = asked(workspace, query)
    assert found == [(9,)]
    assert "'smoke signals' is not one of" in warnings[0]
    assert "that cannot be decoded" in warnings[1]
    assert "left out 1 episode with no canonical file" in warnings[2]
    with pytest.warns(UserWarning, match="cannot be decoded|no canonical file") as caught:
        workspace.sql(query)
    assert caught[0].filename == __file__
    assert "Warning: left out 1 episode" in cli("sql", query, "-w", workspace.uri).stderr


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM messages('joint_states')", "no episode has the topic.*Did you mean '/joint_states'"),
        ("FROM messages('/joint' || '_states')", "takes one topic in single quotes"),
        (f"FROM messages WHERE topic = '{JOINTS}'", "takes one topic in single quotes"),
        (f'FROM messages("{JOINTS}")', "takes one topic in single quotes"),
        (f"SELECT messages.effort FROM messages('{JOINTS}')", "has no name until it is given one"),
        ("CREATE TABLE t AS SELECT 1; CREATE TABLE u AS FROM nowhere", "nowhere does not exist"),
        (f"SELECT efort FROM messages('{JOINTS}')", "fields of /joint_states .* velocity, effort"),
        (f"SELECT effort_by_name.knee FROM messages('{JOINTS}')", "knee"),
    ],
)
def test_mistakes_are_explained(fleet, query, message):
    assert re.search(message, cli("sql", query, "-w", fleet.uri, expect=2).stderr)


def test_a_misspelt_topic_is_reported_before_another_is_decoded(fleet, cache):
    with pytest.raises(HflowError, match="no episode has the topic '/imu'"):
        fleet.sql(f"FROM messages('{JOINTS}'), messages('/imu')")
    assert not list(cache.rglob("*.parquet"))


@pytest.mark.parametrize("harm", ["missing", "chunk", "summary"])
def test_a_lost_or_damaged_file_is_refused(tmp_path, harm):
    workspace = ingested(tmp_path, {"a": arm(np.random.default_rng(0).random((200, 2)))})
    file = Path(workspace.sql("SELECT uri FROM episodes").fetchall()[0][0])
    data = bytearray(file.read_bytes())
    data[{"chunk": len(data) // 3}.get(harm, -60)] ^= 0xFF
    file.unlink()
    if harm != "missing":
        file.write_bytes(data)
    with pytest.raises(HflowError, match=f"{file}: it is (missing|damaged).*hflow doctor"):
        workspace.sql(f"FROM messages('{JOINTS}')")


def test_a_damaged_cache_says_how_to_be_rid_of_it(fleet, cache):
    query = f"SELECT sum(effort[1]) FROM messages('{JOINTS}')"
    assert cli_rows(query, fleet.uri)
    for file in cache.rglob("*.parquet"):
        file.write_bytes(b"torn")
    assert (
        f"Delete the cache {cache}/messages" in cli("sql", query, "-w", fleet.uri, expect=1).stderr
    )


def test_what_no_query_has_used_for_a_week_is_removed(fleet, cache):
    fleet.sql(f"SELECT effort FROM messages('{JOINTS}')")
    old = list(cache.rglob("*.parquet"))
    for layout in cache.rglob("layout.json"):
        os.utime(layout, (0, time.time() - 8 * 86_400))
    fleet.sql(f"SELECT position FROM messages('{JOINTS}')")
    assert old
    assert not any(file.exists() for file in old)


def test_what_a_stopped_query_was_writing_is_removed(fleet, cache):
    stopped = """
import os, sys, pyarrow.parquet, hflow
pyarrow.parquet.ParquetWriter.write_table = lambda *_: os._exit(1)
hflow.Workspace(sys.argv[1]).sql(sys.argv[2])"""
    query = f"FROM messages('{JOINTS}')"
    subprocess.run([sys.executable, "-c", stopped, fleet.uri, query], check=False)
    assert list((cache / "tmp").iterdir())
    fleet.sql(query)
    assert not list((cache / "tmp").iterdir())


def test_a_cache_that_cannot_be_written_says_what_to_do(fleet, cache):
    cache.write_text("a file is in the way")
    with pytest.raises(HflowError, match=f"{cache}: .* Set HFLOW_CACHE"):
        fleet.sql(f"FROM messages('{JOINTS}')")


def test_an_interrupt_drops_the_files_that_are_waiting(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    workspace = ingested(tmp_path, {f"{n}": arm([[n, 0]] * 5) for n in range(12)})

    def interrupt(now):
        if now.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workspace.sql(f"FROM messages('{JOINTS}')", on_progress=interrupt)
    assert len(list(cache.rglob("*.parquet"))) < 12


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("CREATE TABLE IF NOT EXISTS logs AS SELECT 7; FROM logs", 7),
        ("CREATE TABLE main.diagnostics AS SELECT 7; FROM diagnostics", 7),
        ("CREATE MACRO IF NOT EXISTS spans(x) AS TABLE SELECT x; FROM spans(7)", 7),
        ("CREATE MACRO messages(x) AS TABLE SELECT x; FROM messages('mine')", "mine"),
        (
            """ATTACH ':memory:' AS copy; USE copy; CREATE TABLE episodes AS FROM memory.episodes;
            SELECT count(*) FROM episodes""",
            3,
        ),
        ("CREATE TEMP VIEW episodes AS FROM memory.episodes; SELECT count(*) FROM episodes", 3),
        ("/* create table episodes */ SET threads = 1; SELECT count(*) FROM episodes", 3),
        ("SET threads = 1; SELECT count(*) FROM episodes, logs -- or messages('/old')", 0),
    ],
)
def test_scripts_keep_their_own_tables_and_ours(fleet, script, expected):
    assert asked(fleet, script) == ([(expected,)], 0, [])


def test_other_statements_and_names_of_the_users_own(fleet, tmp_path):
    pivot = f"PIVOT (SELECT name[1] AS first FROM messages('{JOINTS}')) ON first USING count(*)"
    assert fleet.sql(pivot).fetchall() == [(60, 5)]
    assert fleet.sql("WITH logs AS (SELECT 1) FROM logs").fetchall() == [(1,)]
    unused = f"WITH unused AS (FROM messages('{JOINTS}')) SELECT 2"
    assert asked(fleet, unused)[:2] == ([(2,)], 0)
    own = """
        CREATE TABLE logs AS SELECT 3 AS n; CREATE VIEW quality AS FROM logs;
        CREATE MACRO messages(x) AS TABLE SELECT n + x FROM quality; FROM messages(1)"""
    assert fleet.sql(own).fetchall() == [(4,)]


def test_a_derived_series_is_a_topic(tmp_path):
    workspace = ingested(tmp_path, {"a": arm([[1, 2]] * 5)})
    pipeline = hflow.Pipeline("fleet", defaults=False)

    @pipeline.label(version=1)
    def power(episode):
        evidence = hflow.Evidence()
        evidence.add_series("power", episode.log_times(JOINTS), {"watts": np.arange(5.0)})
        return evidence

    workspace.run(pipeline=pipeline, workers=0)
    query = "SELECT sum(value_by_name.watts) FROM messages('/derived/power')"
    assert workspace.sql(query).fetchall() == [(10,)]


def test_many_files_are_decoded_by_worker_processes(tmp_path):
    workspace = ingested(tmp_path, {f"{n}": arm([[n, 0]] * 5) for n in range(60)})
    query = f"SELECT sum(effort_by_name.elbow) FROM messages('{JOINTS}')"
    assert asked(workspace, query) == ([(5 * sum(range(60)),)], 60, [])
    file = Path(workspace.sql("SELECT uri FROM episodes").fetchall()[0][0])
    file.unlink()
    with pytest.raises(HflowError, match=f"{file}: it is missing"):
        workspace.sql(f"FROM messages('{JOINTS}')")


def test_a_workspace_in_a_bucket(tmp_path, bucket):
    workspace = ingested(tmp_path, {f"{n}": arm([[n, 0]] * 5) for n in range(60)}, bucket)
    query = f"SELECT sum(effort[1]) FROM messages('{JOINTS}')"
    assert [asked(workspace, query)[:2] for _ in range(2)] == [([(8_850,)], 60), ([(8_850,)], 0)]
