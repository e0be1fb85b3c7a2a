"""Believable ROS 2 recordings with planted faults, for testing steps and pipelines.

    from hflow import testing

    sound = testing.make_episode("sound.mcap")
    frozen = testing.make_episode("frozen.mcap", faults=[testing.Frozen(1.0, 1.5)])

A fault's times are seconds from the start of the episode, and its span is half-open.
"""

from hflow.testing.corpus import make_corpus
from hflow.testing.devices import SimulatedArm, SimulatedCamera
from hflow.testing.episode import make_episode
from hflow.testing.faults import (
    BadCrc,
    Black,
    Blocked,
    Blurred,
    CameraLag,
    ClockDrift,
    ClockStep,
    CorruptFrame,
    Fault,
    Frozen,
    Gap,
    Idle,
    JointJump,
    NonFinite,
    OverExposed,
    Shaken,
    StuckJoint,
    Truncated,
)

__all__ = [
    "BadCrc",
    "Black",
    "Blocked",
    "Blurred",
    "CameraLag",
    "ClockDrift",
    "ClockStep",
    "CorruptFrame",
    "Fault",
    "Frozen",
    "Gap",
    "Idle",
    "JointJump",
    "NonFinite",
    "OverExposed",
    "Shaken",
    "SimulatedArm",
    "SimulatedCamera",
    "StuckJoint",
    "Truncated",
    "make_corpus",
    "make_episode",
]
