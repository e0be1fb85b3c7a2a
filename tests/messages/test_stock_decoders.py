"""Decoded values equal those of the libraries that wrote the messages."""

from collections import defaultdict
from pathlib import Path
from random import Random

import pytest
from mcap.exceptions import InvalidMagic
from mcap.reader import NonSeekingReader
from mcap.records import Schema
from mcap_ros1.decoder import DecoderFactory as Ros1Factory
from messages.samples import ROS1, ROS2, filled, plain, ros2_decoder, serialise
from messages.stock import stock_values

from hflow.errors import DecodeError
from hflow.messages import decoder_for

RECORDINGS = Path(__file__).parents[3] / "shared" / "data" / "mcap"


def test_every_standard_ros2_type_in_both_byte_orders():
    for name in ROS2.fielddefs:
        message = filled(ROS2, name, Random(name))
        for decoder in (ros2_decoder(name), decoder_for("cdr", name, "ros2msg", b"")):
            for little_endian in (True, False):
                assert plain(decoder.decode(serialise(message, little_endian))) == plain(message)


def test_a_table_of_many_has_the_types_and_values_of_a_table_of_one():
    for name in ROS2.fielddefs:
        decoder = ros2_decoder(name)
        first, second = (serialise(filled(ROS2, name, Random(n)), n == 1) for n in (1, 2))
        many = decoder.table([first, second] * 4)
        assert many.schema == decoder.table([first]).schema
        assert repr(many.to_pylist()) == repr(decoder.table([first, second]).to_pylist() * 4)


def test_every_standard_ros1_type():
    for name in ROS1.fielddefs:
        if name.startswith("builtin_interfaces"):
            continue
        message = filled(ROS1, name, Random(name))
        payload = bytes(ROS1.serialize_ros1(message, name))
        for definition in (ROS1.generate_msgdef(name)[0], ""):
            decoder = decoder_for("ros1", name.replace("/msg", ""), "ros1msg", definition.encode())
            assert plain(decoder.decode(payload)) == plain(message)


@pytest.mark.parametrize(
    "name", ["sensor_msgs/JointState", "sensor_msgs/Image", "visualization_msgs/Marker"]
)
def test_ros1_values_equal_mcap_ros1_support(name):
    stored = name.replace("/", "/msg/")
    schema = Schema(
        id=1, name=name, encoding="ros1msg", data=ROS1.generate_msgdef(stored)[0].encode()
    )
    payload = bytes(ROS1.serialize_ros1(filled(ROS1, stored, Random(1)), stored))
    ours = decoder_for("ros1", name, "ros1msg", schema.data).decode(payload)
    assert plain(ours) == plain(Ros1Factory().decoder_for("ros1", schema)(payload))


def channels(path):
    schemas, payloads = {}, defaultdict(list)
    with path.open("rb") as file:
        for schema, channel, message in NonSeekingReader(file).iter_messages(log_time_order=False):
            if schema:
                schemas[schema.id] = schema
                payloads[channel.message_encoding, schema.id].append(message.data)
    return [(encoding, schemas[key], each) for (encoding, key), each in payloads.items()]


@pytest.mark.usefixtures("public_data")
def test_recordings_from_other_writers():
    compared, refused = 0, set()
    for path in sorted(RECORDINGS.rglob("*.mcap")):
        try:
            found = channels(path)
        except InvalidMagic:
            continue
        for encoding, schema, payloads in found:
            expected = stock_values(encoding, schema, payloads)
            try:
                decoder = decoder_for(encoding, schema.name, schema.encoding, schema.data)
                decoded = [decoder.decode(payload) for payload in payloads]
            except DecodeError:
                assert expected is None, (path.name, schema.name)
                refused.add(schema.name)
                continue
            assert decoder.malformed(payloads) == []
            assert decoder.table(payloads).num_rows == len(payloads)
            if expected is not None:
                assert plain(decoded) == expected, (path.name, schema.name)
                compared += len(payloads)
    assert compared > 9000
    assert "example_interfaces/srv/AddTwoInts_Event" not in refused
