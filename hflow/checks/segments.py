"""Propose where one part of a task ends and the next begins: at gripper events and at pauses."""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from hflow.checks.findings import runs
from hflow.checks.joints.motion import IDLE_RAD_S, TICK_NS, Motion
from hflow.checks.joints.reading import (
    GRIPPER,
    NO_JOINTS,
    Joint,
    joints_in,
    read_topics,
    robot_joints,
)
from hflow.episode import Episode, NamedRoles, Roles
from hflow.errors import UsageError
from hflow.steps import Evidence, step
from hflow.units import nanoseconds

LOW, HIGH = 0.3, 0.7
"""As shares of a gripper's travel. It has moved once it has crossed them both."""
LEAST_TRAVEL_IN_STEPS = 5
"""Less travel than this many of its mean steps between readings is noise."""

Boundary = tuple[int, str]
"""A log time, and what happens then."""


@step("label", version=1, measures=["segment_count"])
def segments(
    episode: Episode,
    *,
    pause_s: float = 0.5,
    shortest_s: float = 1.0,
    grippers: Sequence[str] = (),
    idle_rad_s: float = IDLE_RAD_S,
    topics: Mapping[str, str] | None = None,
    full_turn: float | None = None,
    roles: NamedRoles | None = None,
) -> Evidence:
    """Intervals called `segment` that cover the episode, each with what ends it.

    A segment ends when a gripper has opened or closed, or in the middle of a pause of `pause_s`.
    None is shorter than `shortest_s`, and a gripper's event goes before a pause that is too near.
    `grippers` are patterns for joints' names, where those do not say "gripper" or "finger".
    """
    if min(pause_s, shortest_s) <= 0 or isinstance(grippers, str):
        raise UsageError('pause_s and shortest_s must be above 0, and grippers a list: ["hand_*"]')
    named = Roles(episode, roles)
    if not (arm := robot_joints(episode, named, topics, full_turn)):
        return Evidence.not_measurable(NO_JOINTS)
    others = [each for each in named.to_check() if each.kind != "joints" and not topics]
    joints = list(joints_in([*arm, *read_topics(episode, others, full_turn)]))
    events = sorted(event for joint in _grippers(joints, grippers) for event in _events(joint))
    kept: list[Boundary] = [(episode.start_ns, ""), (episode.end_ns + 1, "the end")]
    for boundary in (*events, *_pauses(Motion.of(arm, idle_rad_s), pause_s)):
        at = bisect.bisect(kept, boundary, 1, len(kept) - 1)
        if min(boundary[0] - kept[at - 1][0], kept[at][0] - boundary[0]) >= nanoseconds(shortest_s):
            kept.insert(at, boundary)
    evidence = Evidence(segment_count=len(kept) - 1)
    for (start_ns, _), (end_ns, why) in itertools.pairwise(kept):
        evidence.add_interval("segment", start_ns, end_ns, detail=f"until {why}")
    return evidence


def _grippers(joints: Sequence[Joint], patterns: Sequence[str]) -> list[Joint]:
    """Their states, or their commands where no state is recorded."""
    found = [
        joint
        for joint in joints
        if any(fnmatchcase(joint.name, pattern) for pattern in patterns)
        or (not patterns and GRIPPER.search(f"{joint.topic.name} {joint.name}"))
    ]
    return [joint for joint in found if not joint.is_command] or found


def _events(gripper: Joint) -> Iterator[Boundary]:
    """Whether a rise opens or closes it differs between robots, so the words say only that."""
    position = gripper.position
    least, most = np.percentile(position, [1, 99])
    noise = np.mean(np.abs(np.diff(position))) if len(position) > 1 else 0
    if most - least <= LEAST_TRAVEL_IN_STEPS * noise:
        return
    share = (position - least) / (most - least)
    settled = np.flatnonzero((share < LOW) | (share > HIGH))
    name = gripper.topic.name if gripper.name.isdecimal() else gripper.name
    for at in settled[1:][np.diff(share[settled] > HIGH)]:
        yield int(gripper.times_ns[at]), f"{name} {'rises' if share[at] > HIGH else 'falls'}"


def _pauses(motion: Motion, pause_s: float) -> list[Boundary]:
    """The longest first. Rest at the very start or end is no pause between two things."""
    pauses = [
        (end - start, int(motion.times_ns[(start + end) // 2]))
        for start, end in zip(*runs(~motion.is_moving), strict=True)
        if start and end < len(motion.times_ns) and (end - start) * TICK_NS >= nanoseconds(pause_s)
    ]
    return [(time_ns, "a pause") for _, time_ns in sorted(pauses, reverse=True)]
