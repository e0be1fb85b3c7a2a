"""Whatever the bytes, a batch reads as its payloads do singly, and only `DecodeError` is raised."""

import contextlib
import json
from random import Random

from foxglove_schemas_protobuf.FrameTransforms_pb2 import FrameTransforms
from hypothesis import given, settings
from hypothesis import strategies as st
from messages.samples import (
    FLATC,
    JOINT_STATE,
    ROS1,
    ROS2,
    cdr,
    descriptor_set,
    filled,
    joint_state,
    msg_decoder,
    ros2_decoder,
    rows,
    serialise,
)

from hflow.errors import DecodeError
from hflow.messages import decoder_for, stamp_of
from hflow.messages.ros.decoder import RosDecoder

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=250)


def ros_samples(name):
    for little_endian in (True, False):
        definition = ROS2.generate_msgdef(name, ros_version=2)[0].encode()
        payload = serialise(filled(ROS2, name, Random(5)), little_endian)
        yield ("cdr", name, "ros2msg"), definition, payload
    payload = bytes(ROS1.serialize_ros1(filled(ROS1, name, Random(5)), name))
    yield ("ros1", name, "ros1msg"), ROS1.generate_msgdef(name)[0].encode(), payload


SAMPLES = [
    *ros_samples(JOINT_STATE),
    *ros_samples("nav_msgs/msg/Path"),
    *ros_samples("sensor_msgs/msg/PointCloud2"),
    *ros_samples("trajectory_msgs/msg/JointTrajectory"),
    (
        ("cdr", "a::B", "omgidl"),
        b"module a { struct B { sequence<wstring> names; float x[2]; boolean on; }; };",
        cdr("3I2fB", 1, 1, 97, 1, 2, 1),
    ),
    (
        ("protobuf", "foxglove.FrameTransforms", "protobuf"),
        descriptor_set(FrameTransforms).SerializeToString(),
        FrameTransforms(transforms=[{"translation": {"x": 1}}]).SerializeToString(),
    ),
    (
        ("flatbuffer", "robot.Status", "flatbuffer"),
        (FLATC / "status.bfbs").read_bytes(),
        (FLATC / "status.bin").read_bytes(),
    ),
    (
        ("json", "Sample", "jsonschema"),
        b'{"properties": {"q": {"type": "array", "items": {"type": "integer"}}, "stamp": {}}}',
        json.dumps({"q": [1, 22], "stamp": {"sec": 1, "nsec": 2}}).encode(),
    ),
]

edits = st.lists(
    st.tuples(st.integers(0, 9999), st.sampled_from([0, 1, 1, 1, 9]), st.binary(max_size=1)),
    max_size=3,
)


def edited(data, changes):
    for position, removed, inserted in changes:
        start = position % (len(data) + 1)
        data = data[:start] + inserted + data[start + removed :]
    return data


def assert_batch_reads_as_singles(decoder, payloads):
    singles = {}
    for payload in set(payloads):
        with contextlib.suppress(DecodeError):
            singles[payload] = stamp_of(decoder.decode(payload))
    numbers = {payload: rows(decoder.columns([payload], ""))[0] for payload in set(payloads)}
    assert decoder.malformed(payloads) == [n for n, p in enumerate(payloads) if p not in singles]
    assert decoder.stamps(payloads).tolist() == [singles.get(p, 0) for p in payloads]
    assert rows(decoder.columns(payloads, "")) == [numbers[p] for p in payloads]
    together = decoder.table(payloads[:24])
    assert together.num_rows == len(payloads[:24])
    if isinstance(decoder, RosDecoder):  # elsewhere a batch's values decide the types
        alone = [decoder.table([payload]).to_pylist()[0] for payload in payloads[:24]]
        assert repr(together.to_pylist()) == repr(alone)


@seeded
@given(st.sampled_from(SAMPLES), st.lists(edits, max_size=4))
def test_mutated_payloads(sample, mutations):
    channel, schema, payload = sample
    payloads = [edited(payload, changes) for changes in mutations]
    assert_batch_reads_as_singles(decoder_for(*channel, schema), [*payloads, payload] * 4)


@seeded
@given(st.sampled_from(SAMPLES), edits)
def test_mutated_schemas(sample, changes):
    channel, schema, payload = sample
    try:
        decoder = decoder_for(*channel, edited(schema, changes))
    except DecodeError:
        return
    assert_batch_reads_as_singles(decoder, [payload] * 4)


def test_a_change_to_any_one_byte_is_noticed():
    payload = joint_state("ab", [1, 2], [3])
    for position, byte in enumerate(payload):
        changed = edited(payload, [(position, 1, bytes([byte ^ 1]))])
        assert_batch_reads_as_singles(ros2_decoder(JOINT_STATE), [payload] * 4 + [changed])


def test_a_long_batch_with_more_layouts_than_are_kept():
    payloads = [
        joint_state([f"{n % 12:02}", "x" * (n % 160)], [n, -n], sec=n) for n in range(700)
    ] + [joint_state([f"{n % 12:02}" * 100], [n], sec=n) for n in range(1500)]
    assert_batch_reads_as_singles(ros2_decoder(JOINT_STATE), payloads)


def test_a_stamp_too_large_for_an_int64_is_no_stamp():
    decoder = msg_decoder("T stamp\n===\nMSG: robot/T\nuint64 sec\nint64 nsec")
    payloads = [cdr("Qq", 2**64 - 1, 0), cdr("Qq", 1, -(2**63)), cdr("Qq", 3, 4)] * 2
    assert decoder.stamps(payloads).tolist() == [0, 0, 3_000_000_004] * 2
    assert_batch_reads_as_singles(decoder, payloads)


def test_an_empty_batch():
    for channel, schema, _ in SAMPLES:
        assert_batch_reads_as_singles(decoder_for(*channel, schema), [])
