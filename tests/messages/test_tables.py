"""Messages as Arrow tables."""

import pyarrow as pa
from messages.samples import JOINT_STATE, cdr, joint_state, msg_decoder, ros2_decoder

from hflow.messages import decoder_for

SCHEMALESS = decoder_for("json", "", "", b"")


def test_a_row_for_each_payload_and_nulls_for_a_malformed_one():
    table = ros2_decoder(JOINT_STATE).table([b"junk", joint_state("ab", [1, 2])])
    assert table.to_pylist() == [
        dict.fromkeys(["header", "name", "position", "velocity", "effort"]),
        {
            "header": {"stamp": {"sec": 1, "nanosec": 2}, "frame_id": "base"},
            "name": ["a", "b"],
            "position": [1, 2],
            "velocity": [],
            "effort": [],
        },
    ]


def test_types_come_from_the_schema_whatever_the_batch():
    decoder = msg_decoder("uint64 n\nfloat32[1] x\nuint8[] blob\nbool on\ntime[] times")
    time = pa.struct({"sec": pa.int32(), "nanosec": pa.uint32()})
    expected = [pa.uint64(), pa.list_(pa.float32()), pa.large_binary(), pa.bool_(), pa.list_(time)]
    payload = cdr("QfI3s?I", 2**64 - 1, 1, 3, b"abc", True, 0)
    for payloads in ([], [b""], [payload]):
        assert decoder.table(payloads).schema.types == expected
    assert decoder.table([payload]).to_pylist() == [
        {"n": 2**64 - 1, "x": [1], "blob": b"abc", "on": True, "times": []}
    ]


def test_a_message_without_fields_still_has_rows():
    assert ros2_decoder("std_msgs/msg/Empty").table([cdr("x")] * 3).shape == (3, 0)


def test_without_a_schema_types_come_from_the_values():
    table = SCHEMALESS.table(
        [b'{"x": 1, "mixed": {"items": 1}, "s": "\\ud800"}', b'{"x": 2.5, "mixed": 2}', b"{"]
    )
    assert table.to_pydict() == {
        "x": [1, 2.5, None],
        "mixed": ['{"items": 1}', "2", None],
        "s": ["\\ud800", None, None],
    }
    assert SCHEMALESS.table([b"1", b"2"]).to_pydict() == {"value": [1, 2]}


def test_json_that_does_not_fit_its_schema_is_null():
    decoder = decoder_for("json", "A", "jsonschema", b'{"properties": {"n": {"type": "integer"}}}')
    payloads = [b'{"n": %s}' % value for value in (b"1", b"2.0", b"2.5", b'"a"', b"1e99", b"NaN")]
    assert decoder.table(payloads)["n"].to_pylist() == [1, 2, None, None, None, None]
