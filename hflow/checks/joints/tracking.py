"""How closely, and how late, the joints follow their commands."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hflow.checks.cadence import GAP_PERIODS, Times
from hflow.checks.findings import Finding, above, mark
from hflow.checks.joints import mixups
from hflow.checks.joints.pairing import States
from hflow.checks.joints.reading import Floats, Joint, JointTopic, joint_sources, read_topics
from hflow.episode import ACTION, Episode, NamedRoles, Roles
from hflow.steps import Evidence, step
from hflow.units import MILLISECOND

OF_TRACKING = ("tracking_error_rad", "tracking_delay_ms")
DELAYS_NS = np.arange(-250, 1001, 50) * MILLISECOND
REFINEMENTS_NS = (np.arange(-4, 5) * 10 * MILLISECOND, np.arange(-5, 6) * MILLISECOND)
FEWEST_PROBES, MOST_PROBES = 8, 300
MOST_JOINTS_TIMED = 6
LEAST_TRAVEL_RAD = 0.02
WORST_MISFIT = 0.5
COMMANDS_AT_ONCE = 1 << 16


class _Pair(NamedTuple):
    """A joint that is both commanded and read. It holds no readings, as there may be many."""

    commands: JointTopic
    states: JointTopic
    name: str

    def joints(self) -> tuple[Joint, Joint]:
        return Joint(self.commands, self.name), Joint(self.states, self.name)


@step("check", version=3, measures=[*OF_TRACKING, "action_copy", "swapped_joints"])
def joint_tracking(
    episode: Episode,
    *,
    pairs: Mapping[str, str] | None = None,
    topics: Mapping[str, str] | None = None,
    full_turn: float | None = None,
    tolerance_rad: float = 0.1,
    roles: NamedRoles | None = None,
) -> Evidence:
    """Measure how long the state trails each command topic, and the error that remains.

    It also reports commands that only copy the state, or that move other joints than their own. An
    error over `tolerance_rad` becomes an interval. `pairs` gives the state topic of each command
    topic, in place of those paired by name. `topics`, `full_turn` and `roles` are as for
    `joint_health`.
    """
    sources = joint_sources(episode, Roles(episode, roles), topics)
    commands = {
        each
        for each in sources
        if (each.topic in pairs or str(each) in pairs if pairs else each.role == ACTION)
    }
    if not commands:
        return Evidence.not_measurable("there are no joint commands")
    read = {topic.name: topic for topic in read_topics(episode, sources, full_turn)}
    state_topics = [topic for topic in read.values() if topic.source not in commands]
    states, evidence = States(state_topics), Evidence()
    for command in (topic for topic in read.values() if topic.source in commands):
        state = read.get(pairs.get(command.name, "")) if pairs else states.following(command)
        if state:
            _measure(evidence, command, state, tolerance_rad)
        elif len(state_topics) == 1 and not pairs:
            _measure_unpaired(evidence, command, state_topics[0])
    if not evidence.names:
        return Evidence.not_measurable("no command topic has readings to compare with one state")
    return evidence


def _shared_joints(commands: JointTopic, states: JointTopic) -> list[str]:
    return list(filter(set(states.joint_names).__contains__, commands.joint_names))


def _match(commands: JointTopic, states: JointTopic) -> list[_Pair]:
    """A gripper that holds something falls short of its command, so it counts only if alone."""
    pairs, arm = [], []
    for name in _shared_joints(commands, states):
        command, state = (pair := _Pair(commands, states, name)).joints()
        if min(len(command.times_ns), len(state.times_ns)) > FEWEST_PROBES:
            pairs.append(pair)
            arm += [pair] * (not command.is_gripper and not _is_toggled(command))
    return arm or pairs


def _is_toggled(joint: Joint) -> bool:
    return joint.is_switch and bool(np.ptp(joint.position))


def _measure_unpaired(evidence: Evidence, commands: JointTopic, states: JointTopic) -> None:
    """Numbered dimensions need not be the same joints, but a mix-up shows all the same."""
    names = _shared_joints(commands, states)
    if copied := mixups.copied_state(commands, states, names):
        evidence.measure(commands.name, action_copy=copied)
    elif swapped := mixups.swapped_joints(commands, states, names, 0):
        evidence.measure(commands.name, swapped_joints=swapped)


def _measure(
    evidence: Evidence, commands: JointTopic, states: JointTopic, tolerance_rad: float
) -> None:
    topic, pairs = commands.name, _match(commands, states)
    if copied := mixups.copied_state(commands, states, [pair.name for pair in pairs]):
        evidence.measure(topic, action_copy=copied)
        because = f"the commands are a copy of the {copied}"
        evidence.cannot_measure(*OF_TRACKING, because=because, topic=topic)
        return
    delay_ns = _delay_ns(pairs)
    worst_rad, findings, following = None, [], set()
    for pair in pairs:
        if compared := _compare(pair, delay_ns or 0, tolerance_rad):
            worst_rad = max(worst_rad or 0, compared[0])
            findings += compared[1]
            if compared[0] < tolerance_rad / 2:
                following.add(pair.name)
    if worst_rad is None:
        return
    astray = [name for name in _shared_joints(commands, states) if name not in following]
    if swapped := mixups.swapped_joints(commands, states, astray, delay_ns or 0):
        evidence.measure(topic, swapped_joints=swapped)
    evidence.measure(topic, tracking_error_rad=worst_rad)
    mark(evidence, "tracking_error", topic, findings)
    if delay_ns is None:
        because = "the commands move too little, or the joints do not follow within a second"
        evidence.cannot_measure("tracking_delay_ms", because=because, topic=topic)
    else:
        evidence.measure(topic, tracking_delay_ms=delay_ns / MILLISECOND)


def _compare(
    pair: _Pair, delay_ns: int, tolerance_rad: float
) -> tuple[float, list[Finding]] | None:
    """The RMS error, and where the error is over the tolerance."""
    times_ns, errors = _errors(pair, delay_ns)
    if not len(errors):
        return None
    findings = above(times_ns, errors, tolerance_rad, f"{pair.name} is off by")
    return math.sqrt(np.mean(errors**2)), findings


def _errors(pair: _Pair, delay_ns: int) -> tuple[Times, Floats]:
    """The distance from each command to the state a delay later, where that was recorded."""
    command, state = pair.joints()
    longest_ns = max(GAP_PERIODS * state.period_ns, 100 * MILLISECOND)
    times_ns, distances = np.empty_like(command.times_ns), np.empty_like(command.position)
    count = 0
    for start in range(0, len(times_ns), COMMANDS_AT_ONCE):
        some = slice(start, start + COMMANDS_AT_ONCE)
        due_ns = command.times_ns[some] + delay_ns
        following = np.searchsorted(state.times_ns, due_ns).clip(1, len(state.times_ns) - 1)
        before_ns, after_ns = state.times_ns[following - 1], state.times_ns[following]
        seen = (before_ns <= due_ns) & (due_ns <= after_ns) & (after_ns - before_ns <= longest_ns)
        errors = state.angle_at(due_ns[seen]) - command.angle_rad[some][seen]
        filled = slice(count, count := count + len(errors))
        times_ns[filled] = due_ns[seen]
        distances[filled] = np.abs(errors - math.tau * np.round(errors / math.tau))
    return times_ns[:count], distances[:count]


def _delay_ns(pairs: list[_Pair]) -> int | None:
    misfits: dict[_Pair, Floats] = {}
    travel_rad = {pair: np.ptp(Joint(pair.commands, pair.name).angle_rad) for pair in pairs}
    for pair in sorted(pairs, key=lambda pair: -travel_rad[pair]):
        if len(misfits) == MOST_JOINTS_TIMED or travel_rad[pair] < LEAST_TRAVEL_RAD:
            break
        if (misfit := _misfit(pair, DELAYS_NS)).min() < WORST_MISFIT:
            misfits[pair] = misfit
    if not misfits:
        return None
    best = _best_fit(list(misfits.values()))
    if best in (0, len(DELAYS_NS) - 1):
        return None
    delay_ns = DELAYS_NS[best]
    for offsets_ns in REFINEMENTS_NS:
        delay_ns += offsets_ns[
            _best_fit([_misfit(pair, delay_ns + offsets_ns) for pair in misfits])
        ]
    return int(delay_ns)


def _best_fit(misfits: list[Floats]) -> int:
    """By logarithms, so that one joint with a fault of its own cannot outweigh the rest."""
    return int(np.log(misfits).sum(axis=0).argmin())


def _misfit(pair: _Pair, delays_ns: Times) -> Floats:
    """For each delay, the share of the command's variance that the state does not follow."""
    command, state = pair.joints()
    probes = slice(None, None, len(command.times_ns) // MOST_PROBES + 1)
    due_ns, wanted = delays_ns[:, None] + command.times_ns[probes], command.angle_rad[probes]
    seen = (due_ns >= state.times_ns[0]) & (due_ns <= state.times_ns[-1])
    count = seen.sum(axis=1)
    errors = (state.angle_at(due_ns) - wanted) * seen
    errors -= seen * (errors.sum(axis=1) / np.maximum(count, 1))[:, None]
    share = (errors**2).sum(axis=1) / np.maximum(count, 1) / max(wanted.var(), 1e-12)
    return np.where(count >= max(FEWEST_PROBES, count.max() / 2), share + 1e-9, 1)
