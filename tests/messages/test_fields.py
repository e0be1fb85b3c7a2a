"""Decoded messages, their stamps and the names of their types."""

import copy
import pickle

import pytest

from hflow.messages import Fields, short_name, stamp_of


def test_fields_are_attributes_and_win_over_dict_methods():
    message = Fields(values=[1], keys=2, items=Fields(x=3), __class__=4)
    for each in (message, pickle.loads(pickle.dumps(message)), copy.deepcopy(message)):
        assert (each.values, each.keys, each.items.x) == ([1], 2, 3)
        assert each == message
    assert list(Fields(x=1).items()) == [("x", 1)]
    assert not hasattr(message, "missing")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"header": {"stamp": {"sec": 1, "nanosec": 2}}}, 1_000_000_002),
        ({"header": {"stamp": {"secs": 1, "nsecs": 2}}}, 1_000_000_002),
        ({"timestamp": {"seconds": 1, "nanos": 2}}, 1_000_000_002),
        ({"stamp": {"sec": -1, "nsec": 2}}, -999_999_998),
        ({"stamp": {"sec": "1", "nsec": 2}}, 0),
        ({"timestamp": 12.5}, 0),
        ({"header": None}, 0),
        ([1], 0),
    ],
)
def test_stamp_of(message, expected):
    assert stamp_of(message) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sensor_msgs/msg/Image", "sensor_msgs/Image"),
        ("sensor_msgs::msg::Image", "sensor_msgs/Image"),
        ("sensor_msgs/Image", "sensor_msgs/Image"),
        ("foxglove.CompressedVideo", "foxglove/CompressedVideo"),
        ("", ""),
    ],
)
def test_short_name(name, expected):
    assert short_name(name) == expected
