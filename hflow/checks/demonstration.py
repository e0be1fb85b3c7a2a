"""How well a sound recording shows its task: pauses, tremor, retries, detours and saturation.

Each figure is a share or a count, so that it holds in any unit, for joints and for poses alike.
They mean most beside those of the task's other episodes, which is what the view `quality` does.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hflow.checks.cadence import Times
from hflow.checks.findings import Finding, mark, runs, span_of
from hflow.checks.grippers import Move, is_gripper, moves_of
from hflow.checks.joints.motion import STEADY_TICKS, ticks_of
from hflow.checks.joints.reading import (
    NO_JOINTS,
    Floats,
    Joint,
    JointTopic,
    joints_in,
    read_topics,
    robot_joints,
)
from hflow.episode import Episode, NamedRoles, Roles, words_of
from hflow.errors import UsageError
from hflow.steps import Evidence, step
from hflow.units import SECOND

MOST_JOINTS, SAMPLES = 64, 16
FEWEST_TICKS, PAUSE_TICKS, TREMOR_TICKS = 20, 8, 11
SLOW, SHAKY = 0.15, 0.25
"""As shares of the arm's brisk speed."""
RETRY_NS, RETRY_REACH = 3 * SECOND, 0.25
"""A retry is this soon after the first try, and this near it, as a share of the arm's reach."""
DETOUR = 2.0
DELTA_WORDS = frozenset({"delta", "deltas", "vel", "velocity", "twist"})


@dataclass(frozen=True, eq=False)
class Track:
    """Where the arm is at even ticks, in the recording's own units."""

    times_ns: Times
    positions: Floats

    @classmethod
    def of(cls, joints: Iterable[Joint], times_ns: Times, *, adds_up: bool = False) -> Self:
        columns = [joint.angle_at(times_ns) / joint.rad_per_unit for joint in joints]
        positions = np.array(columns).reshape(-1, len(times_ns)).T
        return cls(times_ns, positions.cumsum(axis=0) if adds_up else positions)

    @cached_property
    def steady(self) -> Floats:
        """Averaged over a quarter of a second, which takes tremor and noise out."""
        return _averaged(self.positions, STEADY_TICKS)

    @cached_property
    def speed(self) -> Floats:
        return _lengths(np.diff(self.steady, axis=0, append=self.steady[-1:]))

    @cached_property
    def brisk(self) -> float:
        """The speed at which half of the way is covered, which no length of rest changes."""
        return float(np.quantile(self.speed, 0.5, weights=self.speed, method="inverted_cdf"))

    @cached_property
    def reach(self) -> float:
        return float(np.linalg.norm(np.ptp(self.steady, axis=0)))

    def tick_at(self, time_ns: int) -> int:
        return min(int(self.times_ns.searchsorted(time_ns)), len(self.times_ns) - 1)

    def distance(self, one: int, other: int) -> float:
        return float(np.linalg.norm(self.steady[one] - self.steady[other]))

    def findings(self, mask: NDArray[np.bool_], fewest: int) -> list[Finding]:
        """Each is sized by its count of ticks."""
        return [
            Finding(*span_of(self.times_ns, start, end), size=int(end - start))
            for start, end in zip(*runs(mask), strict=True)
            if end - start >= fewest
        ]


@step(
    "check",
    version=1,
    measures=[
        "pause_share",
        "tremor_ratio",
        "gripper_retries",
        "path_efficiency",
        "saturated_share",
    ],
)
def demonstration(
    episode: Episode,
    *,
    grippers: Sequence[str] = (),
    deltas: bool | None = None,
    topics: Mapping[str, str] | None = None,
    roles: NamedRoles | None = None,
) -> Evidence:
    """Measure hesitation, tremor, fumbles and detours, and keep samples of the trajectory.

    It reads the state, or the action where there is none. `deltas` says whether such an action
    holds deltas or velocities, if its name does not. `grippers` are patterns for joints' names.

    `topics` and `roles` are as for `joint_health`.
    """
    if isinstance(grippers, str):
        raise UsageError('grippers takes a list of patterns: ["hand_*"]')
    named = Roles(episode, roles)
    arm = robot_joints(episode, named, topics)
    rest = [each for each in named.to_check() if each not in [topic.source for topic in arm]]
    others = [] if topics else read_topics(episode, rest[:MOST_JOINTS])
    if not (arm := arm or [each for each in others if each.is_command and each.joint_names]):
        return Evidence.not_measurable(NO_JOINTS)
    if len(times_ns := ticks_of(arm)) < FEWEST_TICKS:
        return Evidence.not_measurable("it lasts under a second")

    def first(of: Iterable[JointTopic], *, hands: bool) -> Iterable[Joint]:
        found = (j for j in joints_in(of) if _is_hand(j, grippers) == hands)
        return itertools.islice(found, MOST_JOINTS)

    if not (names := [joint.name for joint in first(arm, hands=False)]):
        return Evidence.not_measurable("every joint is taken for a gripper; see `grippers`")
    adds_up = arm[0].is_command and (_names_deltas(arm[0]) if deltas is None else deltas)
    track = Track.of(first(arm, hands=False), times_ns, adds_up=adds_up)
    if track.reach <= 1e-9 * np.abs(track.positions).max(initial=1e-20):
        return Evidence.not_measurable("the arm does not move")
    commands = [each for each in dict.fromkeys([*arm, *others]) if each.is_command]
    states = [each for each in (*arm, *others) if not each.is_command]
    moves = moves_of(first(commands, hands=True)) or moves_of(first(states, hands=True))
    move_ticks = sorted({track.tick_at(move.time_ns) for own in moves for move in own})
    evidence = Evidence()
    _measure_pauses(evidence, track, move_ticks)
    _measure_tremor(evidence, track)
    _measure_retries(evidence, track, moves)
    _measure_path(evidence, track, move_ticks)
    if commands:
        _measure_saturation(evidence, track, first(commands, hands=False))
    ticks = np.linspace(0, len(times_ns) - 1, SAMPLES).astype(int)
    ahead = track.positions[(ticks + STEADY_TICKS).clip(max=len(times_ns) - 1)]
    return evidence.add_trajectory(names, track.positions[ticks], ahead - track.positions[ticks])


def _is_hand(joint: Joint, patterns: Sequence[str]) -> bool:
    """A gripper with no name comes last, and is only ever open or shut."""
    is_unnamed = joint.name.isdecimal() and not patterns and len(joint.topic.joint_names) > 3
    is_last = joint.name == joint.topic.joint_names[-1]
    return is_gripper(joint, patterns) or (is_unnamed and is_last and joint.is_switch)


def _names_deltas(topic: JointTopic) -> bool:
    return bool(words_of(f"{topic.name} {' '.join(topic.joint_names)}") & DELTA_WORDS)


def _measure_pauses(evidence: Evidence, track: Track, move_ticks: Sequence[int]) -> None:
    """Rest at either end is no pause, and nor is the moment in which a gripper works."""
    is_slow = track.speed < SLOW * track.brisk
    start, last = np.flatnonzero(~is_slow)[[0, -1]]
    is_slow[:start] = is_slow[last:] = False
    for tick in move_ticks:
        is_slow[max(tick - STEADY_TICKS, 0) : tick + 2 * STEADY_TICKS] = False
    pauses = track.findings(is_slow, PAUSE_TICKS)
    evidence.measure(pause_share=sum(each.size for each in pauses) / (last + 1 - start))
    mark(evidence, "arm_pause", None, pauses)


def _measure_tremor(evidence: Evidence, track: Track) -> None:
    """The motion that averaging takes out, against the motion that it leaves."""
    wobble = _lengths(np.diff(track.positions - track.steady, axis=0))
    evidence.measure(tremor_ratio=wobble.sum() / track.speed.sum())
    is_over = wobble > SHAKY * track.brisk
    is_shaky = np.convolve(is_over, np.ones(TREMOR_TICKS), "same") > 0.7 * TREMOR_TICKS
    mark(evidence, "arm_tremor", None, track.findings(is_shaky, TREMOR_TICKS))


def _measure_retries(evidence: Evidence, track: Track, moves: Sequence[list[Move]]) -> None:
    """A gripper goes one way, back, and that way again. The fingers of a hand count once."""
    if not moves:
        evidence.cannot_measure("gripper_retries", because="no gripper opens or closes")
        return
    is_retrying = np.zeros(len(track.times_ns), bool)
    for own in moves:
        for tried, again in zip(own, own[2:], strict=False):
            start, end = track.tick_at(tried.time_ns), track.tick_at(again.time_ns)
            is_near = track.distance(start, end) < RETRY_REACH * track.reach
            is_retrying[start : end + 1] |= is_near and again.time_ns - tried.time_ns < RETRY_NS
    retries = track.findings(is_retrying, 1)
    evidence.measure(gripper_retries=len(retries))
    mark(evidence, "gripper_retry", None, retries)


def _measure_path(evidence: Evidence, track: Track, move_ticks: Sequence[int]) -> None:
    """Straight lines are drawn through the gripper's moves and the arm's furthest point."""
    furthest = int(_lengths(track.steady - track.steady[0]).argmax())
    stops = sorted({0, *move_ticks, furthest, len(track.times_ns) - 1})
    direct, detours = 0.0, []
    for start, end in itertools.pairwise(stops):
        straight, travelled = track.distance(start, end), track.speed[start:end].sum()
        direct += straight
        if travelled > DETOUR * straight + track.reach / 2:
            detours.append(Finding(*span_of(track.times_ns, start, end), size=travelled))
    evidence.measure(path_efficiency=min(direct / track.speed.sum(), 1))
    mark(evidence, "arm_detour", None, detours)


def _measure_saturation(evidence: Evidence, track: Track, commands: Iterable[Joint]) -> None:
    """A command that is clipped holds exactly its largest size, while the arm moves briskly."""
    is_held = np.zeros(len(track.times_ns), bool)
    for joint in commands:
        size = np.abs(joint.position)
        is_largest = size == size.max()
        if np.count_nonzero(is_largest) > 2 and _is_a_bound(size.max(), size):
            rows = (joint.times_ns.searchsorted(track.times_ns, "right") - 1).clip(0)
            is_held |= is_largest[rows]
    is_held &= track.speed > track.brisk / 2
    held = track.findings(is_held, 3)
    evidence.measure(saturated_share=sum(each.size for each in held) / len(is_held))
    mark(evidence, "saturated_command", None, held)


def _is_a_bound(largest: float, sizes: Floats) -> bool:
    """Bounds are round numbers, and a command that never leaves one is only constant."""
    return bool(sizes.min() < largest and np.isclose(float(f"{largest:.2g}"), largest, 1e-6, 0))


def _lengths(vectors: Floats) -> Floats:
    lengths: Floats = np.linalg.norm(vectors, axis=1)
    return lengths


def _averaged(rows: Floats, count: int) -> Floats:
    """Over an odd `count` of rows around each."""
    padded = np.pad(rows, ((count // 2, count // 2), (0, 0)), "edge")
    total = np.zeros(rows.shape)
    for at in range(count):
        total += padded[at : at + len(rows)]
    return total / count
