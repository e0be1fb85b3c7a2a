"""On public recordings, SQL gives the counts and values that the stock readers give."""

import io
from collections import defaultdict

import numpy as np
import pytest
import zstandard
from mcap.reader import NonSeekingReader
from messages.samples import plain
from messages.stock import stock_values
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from support import DATA, rows

import hflow

pytestmark = pytest.mark.slow

NOT_COMPARED = {
    "conformance",  # its payloads are in no encoding
    *("keelson_bad_magic.mcap", "ros1_kuavo_rgbd.bag", "ros1_fisheye_mono8.bag"),
}
"""The stock readers refuse the last three."""
SOURCES = [
    path
    for folder in ("mcap", "bags")
    for path in sorted((DATA / folder).glob("*"))
    if path.name not in NOT_COMPARED
]


def from_mcap(source):
    """By topic, the log time and the value of each message. A value is None if it is unreadable."""
    found = defaultdict(list)
    for path in sorted(source.glob("*.mcap*")) if source.is_dir() else [source]:
        data = path.read_bytes()
        if path.suffix == ".zstd":
            data = zstandard.ZstdDecompressor().stream_reader(data).read()
        channels = defaultdict(list)
        for schema, channel, message in NonSeekingReader(io.BytesIO(data)).iter_messages():
            channels[channel.id].append((schema, channel, message))
        for own in channels.values():
            schema, channel, _ = own[0]
            values = stock_values(channel.message_encoding, schema, [m.data for *_, m in own])
            times = [message.log_time for *_, message in own]
            found[channel.topic] += zip(times, values or [None] * len(own), strict=True)
    return found


def from_bag(source):
    found, types = defaultdict(list), get_typestore(Stores.ROS2_JAZZY)
    with AnyReader([source], default_typestore=types) as reader:
        for connection, time_ns, data in reader.messages():
            value = plain(reader.deserialize(data, connection.msgtype))
            found[connection.topic].append((time_ns, value))
    return found


def is_same(ours, theirs):
    """A struct without fields is NULL, and rosbags takes ROS 2's octets to be signed."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(
            is_same(ours[name], np.uint8(np.array(each)).tolist() if "byte_" in name else each)
            for name, each in theirs.items()
        )
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))
    return ours == theirs or (ours, theirs) == (None, {})


@pytest.mark.usefixtures("public_data")
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
def test_counts_and_values_equal_the_stock_readers(source, workspace):
    expected = from_mcap(source) if source.parent.name == "mcap" else from_bag(source)
    workspace.run(source, hflow.Pipeline("plain", defaults=False), workers=0)
    treatments = dict(workspace.sql("SELECT topic, treatment FROM topics").fetchall())
    for topic, messages in expected.items():
        query, warnings = f"SELECT * EXCLUDE (episode_id) FROM messages('{topic}')", []
        found = rows(workspace, query, on_warning=warnings.append)
        if treatments[topic] != "copied" and len(found) < len(messages):  # no pictures at all
            assert f"ingest left out some messages of {topic}" in warnings[0]
            continue
        found.sort(key=lambda row: row["log_time_ns"])
        messages.sort(key=lambda message: message[0])
        assert [row.pop("log_time_ns") for row in found] == [time for time, _ in messages], topic
        for row, (_, value) in zip(found, messages, strict=True):
            if value is not None and treatments[topic] == "copied":
                assert is_same(plain(row), value), topic
