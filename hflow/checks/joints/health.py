"""Whether the joint readings can be believed, and what they say of the take."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hflow.checks.findings import Finding, mark, runs, span_of
from hflow.checks.joints import encoders
from hflow.checks.joints.motion import IDLE_RAD_S, TICK_NS, Motion
from hflow.checks.joints.pairing import States
from hflow.checks.joints.reading import NO_JOINTS, JointTopic, joints_in, read_topics, sources_in
from hflow.episode import STATE, Episode, NamedRoles, Roles
from hflow.steps import Evidence, step
from hflow.units import SECOND

SHORTEST_IDLE_NS = SECOND


@step(
    "check",
    version=3,
    measures=[
        *("non_finite_samples", "nan_commands", "unread_joints"),
        *("joint_jumps", "largest_jump_rad", "longest_stuck_s", "idle_share", "smoothness"),
        *("state_missing", "constant_joints", "reading_size", "refresh_hz"),
    ],
    lower_is_worse=["refresh_hz"],
)
def joint_health(
    episode: Episode,
    *,
    topics: Mapping[str, str] | None = None,
    full_turn: float | None = None,
    smallest_jump_rad: float = 0.02,
    shortest_stuck_s: float = 0.25,
    idle_rad_s: float = IDLE_RAD_S,
    roles: NamedRoles | None = None,
) -> Evidence:
    """Find non-finite, leaping and stuck positions, and measure idleness and smoothness.

    - `topics` maps each topic to the field that holds its positions, in place of those that are
      found automatically.
    - `full_turn` is what one turn reads, such as 360, if the guess from the values is wrong.
    - A step under `smallest_jump_rad` is never a jump.
    - A joint that holds still for less than `shortest_stuck_s` is never stuck.
    - A joint that is slower than `idle_rad_s` is at rest.
    - The pipeline supplies `roles`, from its `state` and `action`.
    """
    known = Roles(episode, roles)
    read = read_topics(episode, sources_in(episode, known, topics), full_turn)
    has_state = any(not topic.is_command for topic in read) and not known.absent(STATE)
    evidence = Evidence() if read else Evidence.not_measurable(NO_JOINTS)
    evidence.measure(state_missing=not (has_state or known.is_ruled_out(STATE)))
    if not read:
        return evidence
    found = [topic for topic in read if topic.source.kind == "joints" and topic.joint_names]
    commands = _commands_of(found)
    for topic in read:
        _measure_non_finite(evidence, topic)
        if topic.source.kind == "joints":
            own = commands.get(topic)
            _measure_encoders(evidence, topic, own, smallest_jump_rad, shortest_stuck_s)
    states = [topic for topic in found if not topic.is_command] or found
    if not any(np.ptp(joint.times_ns) > TICK_NS for joint in joints_in(states)):
        return evidence.cannot_measure("idle_share", "smoothness", because="too few readings")
    _measure_motion(evidence, Motion.of(states, idle_rad_s))
    return evidence


def _commands_of(topics: list[JointTopic]) -> dict[JointTopic, JointTopic]:
    """For each topic of states, the commands that it follows."""
    commands = [topic for topic in topics if topic.is_command]
    if not commands:
        return {}
    states = States([topic for topic in topics if not topic.is_command])
    return {state: topic for topic in commands if (state := states.following(topic))}


def _measure_non_finite(evidence: Evidence, topic: JointTopic) -> None:
    """NaN has two innocent meanings: no command, and a passive joint that is never read."""
    unread, nans, has_finite = [], 0, False
    broken: list[Finding] = []
    for name in topic.columns.names:
        values, present = topic.columns[name]
        is_nan = np.isnan(values) & present
        has_finite |= bool(np.isfinite(values).any())
        if is_nan.any() and np.array_equal(is_nan, present):
            unread.append(name)
            continue
        nans += int(np.count_nonzero(is_nan))
        is_broken = np.isinf(values) if topic.is_command else np.isinf(values) | is_nan
        broken += _stretches(topic, name, is_broken, present)
    if topic.is_command:
        evidence.measure(topic.name, nan_commands=nans)
    else:
        evidence.measure(topic.name, unread_joints=len(unread))
        whole = span_of(topic.times_ns, 0, len(topic.times_ns))
        mark(evidence, "unread_joint", topic.name, (Finding(*whole, name) for name in unread))
        for name in unread if topic.source.kind == "joints" and not has_finite else ():
            present = topic.columns[name].present
            broken += _stretches(topic, name, present, present)
    evidence.measure(topic.name, non_finite_samples=sum(int(each.size) for each in broken))
    mark(evidence, "non_finite", topic.name, broken)


def _stretches(
    topic: JointTopic, name: str, is_broken: NDArray[np.bool_], present: NDArray[np.bool_]
) -> list[Finding]:
    """Each is sized by its count of samples."""
    if not is_broken.any():
        return []
    times_ns, (starts, ends) = topic.times_ns[present], runs(is_broken[present])
    return [
        Finding(*span_of(times_ns, start, end), name, end - start)
        for start, end in zip(starts, ends, strict=True)
    ]


def _measure_encoders(
    evidence: Evidence,
    topic: JointTopic,
    commands: JointTopic | None,
    jump_rad: float,
    stuck_s: float,
) -> None:
    jumps, stuck, is_long_enough = [], [], False
    constant, refresh_hz = [], 0.0
    for joint in topic:
        if len(joint.position) > encoders.NEIGHBOURS:
            command = commands.joint(joint.name) if commands else None
            is_long_enough, leaps = True, encoders.jumps(joint, jump_rad, command)
            jumps += leaps
            stuck += encoders.stuck_spans(joint, leaps, stuck_s, command)
            if joint.position[0] == joint.position[-1] and not np.ptp(joint.position):
                constant.append(joint.name)
            elif not topic.is_command and joint.refresh_periods and joint.period_ns:
                refresh_hz = max(refresh_hz, SECOND / (joint.refresh_periods * joint.period_ns))
    if not is_long_enough:
        return
    evidence.measure(topic.name, reading_size=float(max(topic.telling_sizes, default=0)))
    if constant:
        evidence.measure(topic.name, constant_joints=", ".join(constant))
    if refresh_hz:
        evidence.measure(topic.name, refresh_hz=refresh_hz)
    largest_rad = max((jump.size for jump in jumps), default=0.0)
    evidence.measure(topic.name, joint_jumps=len(jumps), largest_jump_rad=largest_rad)
    mark(evidence, "joint_jump", topic.name, jumps)
    if not topic.is_command:
        longest_s = max((span.size for span in stuck), default=0.0)
        evidence.measure(topic.name, longest_stuck_s=longest_s)
        mark(evidence, "stuck_joint", topic.name, stuck)


def _measure_motion(evidence: Evidence, motion: Motion) -> None:
    evidence.measure(idle_share=1 - motion.is_moving.mean())
    if motion.smoothness is None:
        evidence.cannot_measure("smoothness", because="the joints do not move")
    else:
        evidence.measure(smoothness=motion.smoothness)
    rests = [
        Finding(*span_of(motion.times_ns, start, end), "no joint moves")
        for start, end in zip(*runs(~motion.is_moving), strict=True)
        if (end - start) * TICK_NS >= SHORTEST_IDLE_NS
    ]
    mark(evidence, "idle", None, rests)
