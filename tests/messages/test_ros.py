"""ROS definitions in their many spellings, and payloads that do not keep to them."""

import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from messages.samples import RULE, cdr, joint_state, msg_decoder, plain

from hflow import limits
from hflow.errors import DecodeError, LimitError
from hflow.messages import decoder_for


def idl_decoder(text, name="robot/msg/Sample", encoding="ros2idl"):
    return decoder_for("cdr", name, encoding, text.encode())


def ros1_decoder(text):
    return decoder_for("ros1", "robot/Sample", "ros1msg", text.encode())


def test_constants_defaults_bounds_comments_and_crlf():
    decoder = msg_decoder(
        "\ufeff# a comment\r\n"
        "string EVENT = takeover # triggered\r\n"
        "uint8 LIMIT=3\r\n"
        'string<=8 label "a=b"  # with a default\r\n'
        "int16[<=3]\tsteps [1, 2]\r\n"
        "string<=2[1] tags\r\n"
    )
    payload = cdr("I2s2xI2hI2s", 2, b"a", 2, -1, 5, 2, b"t")
    assert plain(decoder.decode(payload)) == {"label": "a", "steps": [-1, 5], "tags": ["t"]}


def test_arrays_are_bytes_native_numbers_or_lists():
    decoder = msg_decoder("uint8[2] a\nbyte[1] b\nchar[1] c\nbool[2] d\nint16[1] e\nstring[] f")
    message = decoder.decode(b"\0\0\0\0" + b"abcd" + b"\0\2" + b"\1\0" + bytes(4))
    assert (message.a, message.b, message.c, message.f) == (b"ab", b"c", b"d", [])
    assert (message.d.dtype, message.d.tolist()) == (bool, [False, True])
    assert (message.e.dtype, message.e.tolist()) == (np.int16, [256])


@pytest.mark.parametrize("name", ["robot/Sample", "robot/msg/Sample", "robot::msg::Sample"])
@pytest.mark.parametrize("mention", ["Part", "robot/Part", "robot/msg/Part"])
def test_spellings_of_type_names(name, mention):
    decoder = msg_decoder(f"{mention} part\n{RULE}\nMSG: robot/msg/Part\nint32 x", name)
    assert decoder.decode(cdr("i", 7)).part.x == 7


@pytest.mark.parametrize("dependency", ["", f"{RULE}\nMSG: std_msgs/Header\n"])
def test_a_missing_or_empty_standard_dependency_is_supplied(dependency):
    message = msg_decoder(f"Header header\n{dependency}").decode(cdr("iII2s", 1, 2, 2, b"a"))
    assert message == {"header": {"stamp": {"sec": 1, "nanosec": 2}, "frame_id": "a"}}


def test_an_empty_message_takes_one_byte_in_cdr_and_none_in_ros1():
    text = f"Nothing nothing\nuint8 after\n{RULE}\nMSG: robot/Nothing\nuint8 ONLY=1"
    assert msg_decoder(text).decode(cdr("2B", 0, 9)) == {"nothing": {}, "after": 9}
    assert ros1_decoder(text).decode(b"\t") == {"nothing": {}, "after": 9}


def test_an_empty_sequence_is_not_aligned():
    assert msg_decoder("float64[] a\nint32 b").decode(cdr("Ii", 0, 5)).b == 5


def test_wide_strings():
    assert msg_decoder("wstring text").decode(cdr("4I", 3, 0xE9, 0xD83E, 0xDD16)).text == "é🤖"


def test_text_that_is_not_utf8_is_still_read():
    assert msg_decoder("string text").decode(cdr("I3s", 3, b"a\xff")).text == "a\ufffd"


def test_plain_xcdr2_aligns_to_four_and_sizes_its_lists():
    payload = b"\0\7\0\0" + struct.pack("<idIII2s", 1, 2.5, 10, 1, 2, b"a")
    message = msg_decoder("int32 a\nfloat64 b\nstring[] c").decode(payload)
    assert message == {"a": 1, "b": 2.5, "c": ["a"]}


def test_leftovers_after_a_message_are_ignored_in_cdr_only():
    assert msg_decoder("int32 x").decode(cdr("i", 7) + b"_indexs\0").x == 7
    with pytest.raises(DecodeError, match="has 5 bytes"):
        ros1_decoder("int32 x").decode(bytes(5))


def test_ros1_time_duration_and_byte():
    decoder = ros1_decoder("time t\nduration d\nbyte b\nchar c")
    assert decoder.decode(struct.pack("<IIiibB", 2**31, 2, -3, 4, -1, 255)) == {
        "t": {"sec": 2**31, "nanosec": 2},
        "d": {"sec": -3, "nanosec": 4},
        "b": -1,
        "c": 255,
    }


def test_a_service_event_is_built_from_its_service():
    decoder = msg_decoder("int64 a\n---\nint64 sum\n", "robot/srv/Add_Event")
    payload = cdr("B3xiI16s4xqI4xqI", 1, 5, 6, b"gid", 7, 1, 40, 0)
    event = decoder.decode(payload)
    assert (event.info.sequence_number, event.request, event.response) == (7, [{"a": 40}], [])


def test_action_feedback_is_built_from_its_action():
    decoder = msg_decoder("int32 a\n---\n---\nint32 done", "robot/action/Go_FeedbackMessage")
    assert decoder.decode(cdr("16si", b"goal", 3)).feedback == {"done": 3}


def test_ros2idl():
    decoder = idl_decoder(f"""{RULE}
IDL: robot/msg/Sample
// generated
#include "robot/msg/Part.idl"
module robot {{ module msg {{
  typedef double double__2[2];
  module Sample_Constants {{ const string NOTE = "a; }}"; const unsigned short MAX = 3; }};
  @verbatim (language="comment", text="odd ) \\" // text" "\\n" "more")
  struct Sample {{
    double__2 pair;  /* two
                        lines */
    @default (value=(1, 2)) sequence<robot::msg::Part, 4> parts;
    builtin_interfaces::msg::Time stamp;
    sequence<string<5>> tags;
    unsigned long long big;
    sequence<octet> blob;
  }};
}}; }};
{RULE}
IDL: robot/msg/Part
module robot {{ module msg {{ struct Part {{ long a, b; }}; }}; }};
""")
    payload = cdr("2dI2iiII Q I2s", 1, 2, 1, 3, 4, 5, 6, 0, 2**63, 2, b"hi")
    assert plain(decoder.decode(payload)) == {
        "pair": [1, 2],
        "parts": [{"a": 3, "b": 4}],
        "stamp": {"sec": 5, "nanosec": 6},
        "tags": [],
        "big": 2**63,
        "blob": list(b"hi"),
    }


def test_omgidl_scopes_enums_inheritance_and_matrices():
    text = """const long N = 2; enum Mode { IDLE, BUSY }; struct Base { Mode mode; };
        module robot { struct Arm; struct Arm : ::Base { short grid[N][2]; }; };"""
    message = idl_decoder(text, "robot::Arm", "omgidl").decode(cdr("I4h", 1, 1, 2, 3, 4))
    assert plain(message) == {"mode": 1, "grid": [1, 2, 3, 4]}


@pytest.mark.parametrize(
    ("channel", "cause"),
    [
        (("cbor", "", "", b""), "'cbor' is not one of"),
        (("cdr", "", "", b""), "without a named schema"),
        (("cdr", "a/B", "ros2msg", b""), "does not define 'a/B'"),
        (("cdr", "a/B", "ros2msg", b"Lost x"), "does not define 'a/Lost'"),
        (("cdr", "a/B", "ros2msg", b"}{]["), "no field"),
        (("cdr", "a/B", "ros2msg", b"int8 x\nint8 x"), "same name"),
        (("cdr", "a/B", "ros1msg", b"int8 x"), "'ros1msg' schema"),
        (("cdr", "B", "omgidl", b"struct B { long x"), "ends in the middle"),
        (("cdr", "B", "omgidl", b"struct B { @optional long x; };"), "@optional"),
        (("cdr", "B", "omgidl", b"union B switch (long) {};"), "'union'"),
    ],
)
def test_a_channel_that_cannot_be_decoded_says_why(channel, cause):
    with pytest.raises(DecodeError, match=cause):
        decoder_for(*channel)


def nested(depth, members="T{0} a", leaf="uint8 x"):
    levels = [f"MSG: robot/T{n}\n{members.format(n + 1)}" for n in range(2, depth)]
    return f"\n{RULE}\n".join(["T2 a", *levels, f"MSG: robot/T{depth}\n{leaf}"])


def test_nesting_is_limited():
    assert msg_decoder(nested(limits.SCHEMA_DEPTH)).table([cdr("B", 1)]).num_rows == 1
    for text in (nested(limits.SCHEMA_DEPTH + 1), nested(5000), "Sample[] children"):
        with pytest.raises(LimitError, match="nesting"):
            msg_decoder(text)


def test_a_schema_that_doubles_at_each_level_is_refused():
    with pytest.raises(LimitError, match="number of fields"):
        msg_decoder(nested(50, "T{0} a\nT{0} b"))


def test_idl_that_multiplies_itself_is_refused():
    with pytest.raises(LimitError, match="length of an array"):
        idl_decoder(f"struct A {{ long x{'[999999999]' * 600}; }};", "A")
    base = ", ".join(f"x{n}" for n in range(1000))
    with pytest.raises(LimitError, match="inherited fields"):
        idl_decoder(f"struct A {{ long {base}; }};" + "struct B : A {};" * 1000, "B")


@pytest.mark.parametrize("element", ["uint8", "float64", "string", "wstring", "std_msgs/Empty"])
def test_a_wild_length_allocates_nothing(element):
    decoders = msg_decoder(f"{element}[] x"), ros1_decoder(f"{element}[] x")
    tracemalloc.start()
    for decoder, payload in zip(decoders, (cdr("I8x", 2**32 - 1), b"\xff" * 4), strict=True):
        with pytest.raises(DecodeError):
            decoder.decode(payload)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1_000_000


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "too short"),
        (b"\0\3\0\0" + bytes(40), "not plain CDR"),
        (joint_state("ab", [1, 2])[:-5], "ends at byte"),
        (joint_state("ab", [1, 2]).replace(b"base\0", b"based"), "does not end with a zero"),
    ],
)
def test_a_malformed_payload_says_why(payload, cause):
    with pytest.raises(DecodeError, match=cause):
        decoder_for("cdr", "sensor_msgs/JointState", "ros2msg", b"").decode(payload)


def test_embedded_definitions_need_no_heavy_imports():
    program = """
import sys
from hflow.messages import decoder_for, foxglove
decoder = decoder_for("cdr", "a/B", "ros2msg", b"builtin_interfaces/Time stamp")
decoder.columns([bytes(12)] * 9, "stamp")
assert not {"google.protobuf", "pyarrow", "rosbags"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
