"""Which numbers a field path gives, and what their columns are called."""

import json
import math

import numpy as np
import pytest
from foxglove_schemas_protobuf.JointStates_pb2 import JointStates
from foxglove_schemas_protobuf.PoseInFrame_pb2 import PoseInFrame
from messages.samples import (
    JOINT_STATE,
    cdr,
    header,
    joint_state,
    msg_decoder,
    protobuf_decoder,
    ros2,
    ros2_decoder,
    rows,
    serialise,
)

from hflow.errors import NotFoundError
from hflow.messages import decoder_for, join_columns

JOINTS = ros2_decoder(JOINT_STATE)
TRANSFORMS = ros2_decoder("tf2_msgs/msg/TFMessage")
SCHEMALESS = decoder_for("json", "", "", b"")


@pytest.fixture(params=[1, 10], ids=["alone", "in bulk"])
def read(request):
    """The rows of some payloads, read both in too small a batch for layouts and in a large one."""

    def read(decoder, payloads, field):
        found = rows(decoder.columns(payloads * request.param, field))
        assert found == found[: len(payloads)] * request.param
        return found[: len(payloads)]

    return read


def transforms(*frames):
    rotation = ros2("geometry_msgs/Quaternion", x=0, y=0, z=0, w=1)
    stamped = [
        ros2(
            "geometry_msgs/TransformStamped",
            header=header(),
            child_frame_id=frame,
            transform=ros2(
                "geometry_msgs/Transform",
                translation=ros2("geometry_msgs/Vector3", x=x, y=2, z=3),
                rotation=rotation,
            ),
        )
        for frame, x in frames
    ]
    return serialise(ros2("tf2_msgs/TFMessage", transforms=stamped))


def test_joints_are_matched_by_name_in_each_message(read):
    payloads = [
        joint_state("ab", [1, 2]),
        joint_state("ba", [3, 4]),
        joint_state("cd", [5, 6], little_endian=False),
    ]
    assert read(JOINTS, payloads, "position") == [
        {"a": 1, "b": 2},
        {"a": 4, "b": 3},
        {"c": 5, "d": 6},
    ]
    assert JOINTS.columns(payloads * 9, "position").names == ("a", "b", "c", "d")


@pytest.mark.parametrize(
    ("names", "velocity", "expected"),
    [
        ("abc", [], {}),
        ("abc", [1, 2], {"a": 1, "b": 2}),
        ("a", [1, 2], {"a": 1, "1": 2}),
        ("", [1, 2], {"0": 1, "1": 2}),
        ("aba", [1, 2, 3], {"a": 1, "b": 2, "a#2": 3}),
        (["a", "a", "a#2"], [1, 2, 3], {"a": 1, "a#3": 2, "a#2": 3}),
        ("1", [1, 2], {"1": 1, "1#2": 2}),
    ],
)
def test_names_and_values_that_do_not_pair_off(read, names, velocity, expected):
    assert read(JOINTS, [joint_state(names, [], velocity)], "velocity") == [expected]


def test_a_joint_with_no_value_still_has_a_column():
    assert JOINTS.columns([joint_state("ab", [1, 2], [3])], "velocity").names == ("a", "b")


def test_a_recorded_nan_is_present_and_a_malformed_payload_is_absent(read):
    assert read(JOINTS, [joint_state("a", [math.nan]), b"junk"], "position") == [{"a": "NaN"}, {}]


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("transforms[0].transform.translation", {"x": 1, "y": 2, "z": 3}),
        ("transforms[-1].transform.translation.x", {"x": 5}),
        ("transforms[2].transform.translation.x", {}),
        ("transforms.transform.translation.x", {"arm": 1, "hand": 5}),
        ("transforms[0].header", {"stamp.sec": 1, "stamp.nanosec": 2}),
    ],
)
def test_paths(read, field, expected):
    assert read(TRANSFORMS, [transforms(("arm", 1), ("hand", 5))], field) == [expected]


def test_the_empty_path_gives_all_but_the_header_and_blobs(read):
    assert read(JOINTS, [joint_state("a", [1], [2])], "") == [{"position.a": 1, "velocity.a": 2}]
    decoder, payload = msg_decoder("bool on\nuint8[2] blob"), cdr("3B", 7, 8, 9)
    assert read(decoder, [payload], "") == [{"on": 1}]
    assert read(decoder, [payload], "blob") == [{"0": 8, "1": 9}]
    assert read(decoder, [payload], "blob[1]") == [{"blob[1]": 9}]


def test_trajectory_points_take_the_joint_names_above_them(read):
    point = ros2(
        "trajectory_msgs/JointTrajectoryPoint",
        positions=np.array([1.0, 2.0]),
        **dict.fromkeys(["velocities", "accelerations", "effort"], np.array([])),
        time_from_start=ros2("builtin_interfaces/Duration", sec=0, nanosec=0),
    )
    name = "trajectory_msgs/JointTrajectory"
    payload = serialise(ros2(name, header=header(), joint_names=["a", "b"], points=[point]))
    decoder = ros2_decoder(name.replace("/", "/msg/"))
    assert read(decoder, [payload], "points[0].positions") == [{"a": 1, "b": 2}]


def test_a_list_of_named_structs(read):
    message = JointStates(joints=[{"name": "b", "position": 0}, {"name": "a", "velocity": 2}])
    decoder, payloads = protobuf_decoder(JointStates), [message.SerializeToString()]
    assert read(decoder, payloads, "joints.position") == [{"b": 0}]
    assert read(decoder, payloads, "joints") == [{"b.position": 0, "a.velocity": 2}]


@pytest.mark.parametrize("payloads", [[], [b""], [b"\xff"]])
def test_the_schema_gives_columns_where_the_messages_do_not(payloads):
    columns = protobuf_decoder(PoseInFrame).columns(payloads, "pose.position")
    assert columns.names == ("x", "y", "z")
    assert rows(columns) == [{}] * len(payloads)


@pytest.mark.parametrize(
    ("field", "complaint"),
    [
        ("positon", "no field 'positon'.*header, position, velocity, effort"),
        ("header.stamp.secs", "sec, nanosec"),
        ("name", "not numeric.*position"),
        ("header[0]", "no field"),
        ("position.x", "no field"),
        ("position[x]", "not a field path"),
    ],
)
def test_a_path_without_numbers_lists_what_there_is(field, complaint):
    with pytest.raises(NotFoundError, match=complaint):
        JOINTS.columns([], field)


def test_json_without_a_schema(read):
    messages = [{"names": ["a", "b"], "q": [1, None]}, {"q": "text"}, [1], {"q": [10**400]}]
    payloads = [json.dumps(message).encode() for message in messages]
    assert read(SCHEMALESS, payloads, "q") == [{"a": 1}, {}, {}, {"0": math.inf}]
    assert SCHEMALESS.columns(payloads, "other").values.shape == (4, 0)
    assert read(SCHEMALESS, [b"1.5"], "") == [{"value": 1.5}]


def test_joining_matches_columns_by_name():
    batches = [[joint_state("ba", [1, 2])], [], [joint_state("ca", [3, 4])]]
    joined = join_columns([JOINTS.columns(batch, "position") for batch in batches])
    assert joined.names == ("b", "a", "c")
    assert rows(joined) == [{"b": 1, "a": 2}, {"c": 3, "a": 4}]
    assert join_columns([]).values.shape == (0, 0)
