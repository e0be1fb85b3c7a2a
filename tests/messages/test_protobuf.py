"""Protobuf messages, and the one that canonical cameras are written as."""

import hashlib

import numpy as np
import pytest
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from foxglove_schemas_protobuf.PoseInFrame_pb2 import PoseInFrame
from google.protobuf import struct_pb2, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from mcap.records import Schema
from mcap_protobuf.decoder import DecoderFactory
from messages.samples import descriptor_set, plain, protobuf_decoder, rows

from hflow.errors import DecodeError, LimitError
from hflow.messages import decoder_for
from hflow.messages.foxglove import COMPRESSED_VIDEO_SCHEMA, compressed_video

SAMPLE = """
message_type {
  name: "Sample"
  field { name: "items" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }
  field { name: "mode" number: 2 type: TYPE_ENUM type_name: "Mode" }
  field { name: "Clear" number: 3 type: TYPE_STRING }
  field { name: "choice" number: 4 type: TYPE_INT32 oneof_index: 0 }
  field { name: "next" number: 5 type: TYPE_MESSAGE type_name: "Sample" }
  field { name: "gains" number: 6 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "GainsEntry" }
  oneof_decl { name: "either" }
  nested_type {
    name: "GainsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_INT32 }
  }
}
enum_type { name: "Mode" value { name: "IDLE" number: 0 } value { name: "BUSY" number: 1 } }
"""


def decoder_of(types, name="Sample"):
    files = text_format.Parse(f'file {{ name: "a.proto" {types} }}', FileDescriptorSet())
    return decoder_for("protobuf", name, "protobuf", files.SerializeToString())


def test_unset_fields_are_defaults_or_none():
    message = decoder_of(SAMPLE).decode(b"")
    assert message.items.dtype == np.float32
    expected = {"items": [], "mode": 0, "Clear": "", "choice": None, "next": None, "gains": {}}
    assert plain(message) == expected


def test_enums_oneofs_maps_and_a_type_within_itself():
    decoder = decoder_of(SAMPLE)
    payload = b"\x10\1" + b"\x1a\1\xff" + b"\x20\0" + b"\x2a\2\x10\1" + b"\x32\5\n\1p\x10\7"
    message = decoder.decode(payload)
    assert (message.mode, message.Clear, message.choice) == (1, "\ufffd", 0)
    assert (message.next.mode, message.gains) == (1, {"p": 7})
    assert rows(decoder.columns([payload], "gains")) == [{"p": 7}]
    row, refused = decoder.table([payload, b"\xff"]).to_pylist()
    assert (row["next"]["mode"], row["gains"]) == (1, [("p", 7)])
    assert set(refused.values()) == {None}


def test_a_free_form_struct_has_a_table():
    message = struct_pb2.Struct()
    message.update({"a": [1, {"b": "text"}], "c": None})
    assert protobuf_decoder(struct_pb2.Struct).table([message.SerializeToString()]).num_rows == 1


@pytest.mark.parametrize("depth", [99, 500])
def test_a_deep_tree_is_read_or_refused(depth):
    children = 'name: "children" number: 3 label: LABEL_REPEATED type_name: "Sample"'
    decoder = decoder_of(f'message_type {{ name: "Sample" field {{ {children} type: 11 }} }}')
    payload = b""
    for _ in range(depth):
        payload = b"\x1a" + bytes([len(payload) & 0x7F | 0x80, len(payload) >> 7]) + payload
    assert decoder.malformed([payload]) == ([0] if depth > 100 else [])
    assert rows(decoder.columns([payload], "")) == [{}]
    assert decoder.table([payload]).num_rows == 1


def test_only_well_known_imports_may_be_left_out():
    def without(prefix):
        files = [f for f in descriptor_set(PoseInFrame).file if not f.name.startswith(prefix)]
        schema = FileDescriptorSet(file=files).SerializeToString()
        return decoder_for("protobuf", "foxglove.PoseInFrame", "protobuf", schema)

    payload = PoseInFrame(timestamp={"seconds": 1, "nanos": 2}).SerializeToString()
    assert without("google").stamps([payload, b""]).tolist() == [1_000_000_002, 0]
    with pytest.raises(DecodeError, match="imports 'foxglove/Vector3"):
        without("foxglove/Vector3")


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (("", "", b""), "need a schema"),
        (("a.B", "protobuf", b"message B {}"), "not a sound FileDescriptorSet"),
        (("a.B", "protobuf", COMPRESSED_VIDEO_SCHEMA), "does not define 'a.B'"),
    ],
)
def test_a_bad_schema_says_why(schema, cause):
    with pytest.raises(DecodeError, match=cause):
        decoder_for("protobuf", *schema)


def test_nesting_is_limited():
    link = 'field {{ name: "a" number: 1 type: TYPE_MESSAGE type_name: "T{}" }}'
    chain = [f'message_type {{ name: "T{n}" {link.format(n + 1)} }}' for n in range(70)]
    with pytest.raises(LimitError):
        decoder_of(" ".join(chain) + 'message_type { name: "T70" }', "T0")


@pytest.mark.parametrize("stamp_ns", [0, 5, 10**9, 1_750_000_000_123_456_789, -1])
@pytest.mark.parametrize(("frame_id", "data"), [("", b""), ("kamera_ü", bytes(300))], ids=len)
def test_compressed_video_is_what_protobuf_would_write(stamp_ns, frame_id, data):
    expected = CompressedVideo(frame_id=frame_id, data=data, format="h264")
    expected.timestamp.FromNanoseconds(stamp_ns)
    payload = compressed_video(stamp_ns, frame_id, data)
    assert payload == expected.SerializeToString()

    name = "foxglove.CompressedVideo"
    schema = Schema(id=1, name=name, encoding="protobuf", data=COMPRESSED_VIDEO_SCHEMA)
    assert plain(DecoderFactory().decoder_for("protobuf", schema)(payload)) == plain(expected)
    ours = decoder_for("protobuf", name, "protobuf", COMPRESSED_VIDEO_SCHEMA)
    assert ours.stamps([payload]).tolist() == [stamp_ns]


def test_the_video_schema_keeps_its_bytes():
    """They are part of every canonical episode, and so of its hash."""
    assert hashlib.sha256(COMPRESSED_VIDEO_SCHEMA).hexdigest()[:16] == "7038304b8b3a18de"
