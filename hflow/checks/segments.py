"""Propose where one part of a task ends and the next begins: at gripper events and at pauses."""

import bisect
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from hflow.checks.cadence import Times
from hflow.checks.findings import runs
from hflow.checks.grippers import is_gripper, moves_of
from hflow.checks.joints.motion import IDLE_RAD_S, STEADY_TICKS, TICK_NS, ticks_of
from hflow.checks.joints.reading import (
    NO_JOINTS,
    Joint,
    joints_in,
    read_topics,
    robot_joints,
)
from hflow.episode import Episode, NamedRoles, Roles
from hflow.errors import UsageError
from hflow.steps import Evidence, step
from hflow.units import SECOND, nanoseconds

SLOW = 0.15
"""As a share of the arm's brisk speed. An arm in a person's hand never stands quite still."""

Boundary = tuple[int, str]
"""A log time, and what happens then."""


@step("label", version=1, measures=["segment_count"])
def segments(
    episode: Episode,
    *,
    pause_s: float = 0.5,
    shortest_s: float = 1.0,
    grippers: Sequence[str] = (),
    topics: Mapping[str, str] | None = None,
    full_turn: float | None = None,
    roles: NamedRoles | None = None,
) -> Evidence:
    """Divide the episode into intervals called `segment`, each of which says what ends it.

    A segment ends when a gripper has opened or closed, or in the middle of a pause of `pause_s`.
    None is shorter than `shortest_s`, and a gripper's event wins over a pause that is too near.
    `grippers` are patterns for joints' names, where those do not say "gripper" or "hand". `topics`,
    `full_turn` and `roles` are as for `joint_health`.
    """
    if min(pause_s, shortest_s) <= 0 or isinstance(grippers, str):
        raise UsageError('pause_s and shortest_s must be above 0, and grippers a list: ["hand_*"]')
    named = Roles(episode, roles)
    if not (arm := robot_joints(episode, named, topics, full_turn)):
        return Evidence.not_measurable(NO_JOINTS)
    read = {each.source for each in arm}
    others = [] if topics else [each for each in named.to_check() if each not in read]
    joints = joints_in([*arm, *read_topics(episode, others, full_turn)])
    events = _events([joint for joint in joints if is_gripper(joint, grippers)])
    rest = (joint for joint in joints_in(arm) if not is_gripper(joint, grippers))
    kept: list[Boundary] = [(episode.start_ns, ""), (episode.end_ns + 1, "the end")]
    for boundary in (*events, *_pauses(rest, ticks_of(arm), pause_s)):
        at = bisect.bisect(kept, boundary, 1, len(kept) - 1)
        if min(boundary[0] - kept[at - 1][0], kept[at][0] - boundary[0]) >= nanoseconds(shortest_s):
            kept.insert(at, boundary)
    evidence = Evidence(segment_count=len(kept) - 1)
    for (start_ns, _), (end_ns, why) in itertools.pairwise(kept):
        evidence.add_interval("segment", start_ns, end_ns, detail=f"until {why}")
    return evidence


def _events(grippers: Sequence[Joint]) -> list[Boundary]:
    """By their states, or by their commands where no state shows any."""
    for are_commands in (False, True):
        if found := moves_of(joint for joint in grippers if joint.is_command == are_commands):
            moves = sorted(itertools.chain(*found))
            return [(m.time_ns, f"{m.name} {'rises' if m.rises else 'falls'}") for m in moves]
    return []


def _pauses(arm: Iterable[Joint], ticks_ns: Times, pause_s: float) -> list[Boundary]:
    """The longest first. Rest at the very start or end is no pause between two things."""
    half_ns, speed = STEADY_TICKS * TICK_NS // 2, np.zeros(len(ticks_ns))
    for joint in arm:
        moved = joint.angle_at(ticks_ns + half_ns) - joint.angle_at(ticks_ns - half_ns)
        speed = np.hypot(speed, moved * SECOND / (2 * half_ns))
    is_slow = speed < max(IDLE_RAD_S, SLOW * np.percentile(speed, 90))
    pauses = [
        (end - start, int(ticks_ns[(start + end) // 2]))
        for start, end in zip(*runs(is_slow), strict=True)
        if start and end < len(ticks_ns) and (end - start) * TICK_NS >= nanoseconds(pause_s)
    ]
    return [(time_ns, "a pause") for _, time_ns in sorted(pauses, reverse=True)]
