"""Which joints are grippers, and when they open or close."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from hflow.checks.joints.reading import GRIPPER, Joint
from hflow.episode import words_of

LOW, HIGH = 0.3, 0.7
"""As shares of a gripper's travel. It has moved once it has crossed them both."""
LEAST_TRAVEL, LEAST_TRAVEL_IN_STEPS = 0.2, 5
"""Less travel is noise: as a share of its largest reading, and in mean steps between readings."""
HAND_WORDS = frozenset({"hand", "thumb"})


class Move(NamedTuple):
    """Whether a rise opens or closes a gripper differs between robots."""

    time_ns: int
    name: str
    rises: bool


def is_gripper(joint: Joint, patterns: Sequence[str]) -> bool:
    if patterns:
        return any(fnmatchcase(joint.name, pattern) for pattern in patterns)
    name = f"{joint.topic.name} {joint.name}"
    return bool(GRIPPER.search(name) or words_of(joint.name) & HAND_WORDS)


def moves_of(grippers: Iterable[Joint]) -> list[list[Move]]:
    """Of each that has any. Of a hand's many joints, those that move far less only follow along."""
    found = [(np.ptp(joint.position), _moves(joint)) for joint in grippers]
    longest = max((travel for travel, _ in found), default=0)
    return [moves for travel, moves in found if moves and travel >= longest / 2]


def _moves(gripper: Joint) -> list[Move]:
    position = gripper.position
    least, most = np.percentile(position, [1, 99])
    noise = np.mean(np.abs(np.diff(position))) if len(position) > 1 else 0
    if most - least <= max(LEAST_TRAVEL_IN_STEPS * noise, LEAST_TRAVEL * max(most, -least)):
        return []
    share = (position - least) / (most - least)
    settled = np.flatnonzero((share < LOW) | (share > HIGH))
    name = gripper.topic.name if gripper.name.isdecimal() else gripper.name
    crossings = settled[1:][np.diff(share[settled] > HIGH)]
    return [Move(int(gripper.times_ns[at]), name, bool(share[at] > HIGH)) for at in crossings]
