"""The views `logs` and `diagnostics`."""

import re
from dataclasses import replace

import pytest
from foxglove_schemas_protobuf.Log_pb2 import Log
from mcap_protobuf.schema import build_file_descriptor_set
from querying.fleet import arm, asked, ingested, with_json
from recordings.builder import ROS1, ROS2, SECOND, START, Channel, Message, Recording, ros_schema
from support import ROOT, rows

LEVELS = ["DEBUG", "INFO", "WARN", "ERROR", "FATAL"]
PLACE = {"name": "arm", "file": "arm.cpp", "line": 7}
STAMP = divmod(START - SECOND, SECOND)


def tagged(recording, task):
    return replace(recording, metadata=[("episode/v1", {"task": task})])


def ros1_logs():
    recording = Recording("ros1msg")
    for n, level in enumerate((1, 2, 4, 8, 16)):
        fields = {"level": level, "msg": f"line {n}", "function": "move", "topics": [], **PLACE}
        recording.publish(
            "/rosout", "rosgraph_msgs/msg/Log", START + n, stamp_ns=START - SECOND, **fields
        )
    return recording


def ros2_logs():
    kind, recording = "rcl_interfaces/msg/Log", Recording()
    for n, level in enumerate((10, 20, 30, 40, 50)):
        stamp = ROS2.types["builtin_interfaces/msg/Time"](*STAMP)
        line = ROS2.types[kind](stamp=stamp, level=level, msg=f"line {n}", function="move", **PLACE)
        channel = Channel("/rosout", "cdr", ros_schema(kind))
        recording.messages.append(
            Message(channel, START + n, bytes(ROS2.serialize_cdr(line, kind)))
        )
    return recording


def foxglove_logs():
    schema = "foxglove.Log", "protobuf", build_file_descriptor_set(Log).SerializeToString()
    recording = Recording()
    for n in range(5):
        line = Log(timestamp={"seconds": STAMP[0]}, level=n + 1, message=f"line {n}", **PLACE)
        channel = Channel("/log", "protobuf", schema)
        recording.messages.append(Message(channel, START + n, line.SerializeToString()))
    return recording


def diagnosed(dialect):
    recording, types = Recording(dialect), (ROS1 if dialect == "ros1msg" else ROS2).types
    pairs = [types["diagnostic_msgs/msg/KeyValue"]("volts", "11.2")]
    status = types["diagnostic_msgs/msg/DiagnosticStatus"]
    for n, levels in enumerate([(0, 1), (), (2, 3)]):
        statuses = [status(level, "battery", "low", "b-1", pairs) for level in levels]
        kind = "diagnostic_msgs/msg/DiagnosticArray"
        recording.publish("/diagnostics", kind, START + n, status=statuses)
    return recording


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    words = [{"level": level, "message": "hm"} for level in ("warning", 0, 9, None)]
    recordings = {
        "ros1": ros1_logs(),
        "ros2": ros2_logs(),
        "foxglove": foxglove_logs(),
        "json": with_json(Recording(), "/log", words, "foxglove.Log"),
        "silent": arm([[1, 2]]),
        **{dialect: diagnosed(dialect) for dialect in ("ros1msg", "ros2msg")},
    }
    named = {name: tagged(recording, name) for name, recording in recordings.items()}
    return ingested(tmp_path_factory.mktemp("fleet"), named)


def rows_of(fleet, view, task):
    return rows(
        fleet,
        f"""SELECT v.* EXCLUDE (episode_id) FROM {view} v JOIN episodes USING (episode_id)
        WHERE task = '{task}' ORDER BY log_time_ns, level""",
    )


@pytest.mark.parametrize("task", ["ros1", "ros2", "foxglove"])
def test_levels_and_fields_are_alike(fleet, task):
    own = {"topic": "/rosout", "function": "move"}
    own = {"topic": "/log", "function": None} if task == "foxglove" else own
    assert rows_of(fleet, "logs", task) == [
        {"log_time_ns": START + n, "stamp_ns": START - SECOND, "level": level}
        | {"severity": 10 * (n + 1), "message": f"line {n}", **PLACE, **own}
        for n, level in enumerate(LEVELS)
    ]


def test_a_level_may_be_a_word_or_unknown(fleet):
    found = [(row["level"], row["severity"]) for row in rows_of(fleet, "logs", "json")]
    assert found == [("WARN", 30), *[("UNKNOWN", None)] * 3]


@pytest.mark.parametrize("task", ["ros1msg", "ros2msg"])
def test_a_row_for_each_status_of_each_diagnostic_message(fleet, task):
    assert rows_of(fleet, "diagnostics", task) == [
        {"log_time_ns": START + n, "topic": "/diagnostics", "stamp_ns": START + n, "level": level}
        | {"name": "battery", "message": "low", "hardware_id": "b-1", "details": {"volts": "11.2"}}
        for n, level in [(0, "OK"), (0, "WARN"), (2, "ERROR"), (2, "STALE")]
    ]


def test_the_recipe_for_errors_by_version(fleet):
    found = fleet.sql((ROOT / "catalog/errors_by_version.sql").read_text())
    assert found.fetchall() == [(None, "arm", "line N", 6, 3, 42.9)]


def test_only_episodes_that_have_logs_are_opened(fleet):
    assert asked(fleet, "SELECT count(*) FROM logs WHERE severity >= 40") == ([(6,)], 4, [])


@pytest.mark.parametrize("view", ["logs", "diagnostics"])
def test_the_columns_are_the_same_with_no_rows(fleet, view):
    none = fleet.sql(
        f"SELECT v.* FROM {view} v JOIN episodes USING (episode_id) WHERE task = 'silent'"
    )
    assert none.fetchall() == []
    some = fleet.sql(f"FROM {view}")
    assert (none.columns, none.types) == (some.columns, some.types)
    assert [row[0] for row in fleet.sql(f"DESCRIBE {view}").fetchall()] == some.columns
    (line,) = re.findall(rf"^\| `{view}` \|.*", (ROOT / "docs/messages.md").read_text(), re.M)
    assert all(f"`{name}`" in line for name in some.columns[4:])


def test_a_log_whose_definition_is_a_stub_is_warned_of_and_gives_no_values(tmp_path):
    channel = Channel("/rosout", "cdr", ("rcl_interfaces/msg/Log", "ros2msg", b"uint8 level"))
    recordings = {"a": Recording(), "b": Recording()}
    for n, recording in enumerate(recordings.values()):
        recording.messages.append(Message(channel, START + n, b"\0\1\0\0\x28"))
    workspace = ingested(tmp_path, recordings)
    for query, expected in {
        "FROM logs": [],
        "SELECT * EXCLUDE (episode_id) FROM messages('/rosout')": [(START,), (START + 1,)],
    }.items():
        found, _, (warning,) = asked(workspace, query)
        assert sorted(found) == expected
        assert "/rosout cannot be decoded in 2 episodes, such as" in warning
        assert "definition of rcl_interfaces/Log has no field for the text" in warning
