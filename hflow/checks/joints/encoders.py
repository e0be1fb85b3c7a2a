"""Readings that no moving joint gives: one that leaps, and one that stops changing."""

import numpy as np
from numpy.typing import NDArray

from hflow.checks.findings import Finding, runs, span_of
from hflow.checks.joints.reading import Floats, Joint
from hflow.units import SECOND

NEIGHBOURS = 5
JUMP_RATIO = 4
SLOWEST_JUMP_RAD_S = 1.5
FEWEST_STUCK_SAMPLES = 4
MOST_CHANCE_REPEATS = 0.01
"""A joint that repeats itself more often has a coarse encoder, which holds still at rest."""
WIDEST_DEAD_ZONE_RAD = 0.2
LONGEST_LAG_NS = SECOND // 4
FASTEST_FOLLOWING_RAD_S = 6
LEAST_CATCH_UP_RAD = 0.05


def jumps(joint: Joint, smallest_rad: float, command: Joint | None) -> list[Finding]:
    """Steps far larger than those around them, allowing for the time that each one had.

    Crossing a dead zone is no jump, and nor is following the `command`.
    """
    steps = np.diff(joint.angle_rad)
    if max(steps.max(), -steps.min()) <= smallest_rad or joint.is_switch:
        return []
    least_rad = max(smallest_rad, SLOWEST_JUMP_RAD_S * joint.period_ns / SECOND)
    changes = np.flatnonzero(steps)  # a reading may be published many times before the next
    refresh = 1 if command else joint.refresh_periods or 1  # `_follows` allows for it otherwise

    def paces_of(places: NDArray[np.intp]) -> Floats:
        """Of some of the changes. There is none beyond the ends."""
        at = changes.take(places, mode="clip")
        periods = (joint.times_ns[at + 1] - joint.times_ns[at]) / max(joint.period_ns, 1)
        held = np.where(places > 0, at - changes.take(places - 1, mode="clip"), refresh)
        periods = np.maximum(periods, held.clip(1, refresh))
        return np.where((places >= 0) & (places < len(changes)), steps[at] / periods, 0)

    large = changes.searchsorted(np.flatnonzero((steps > least_rad) | (steps < -least_rad)))
    suspects = large[np.abs(paces_of(large)) > least_rad]
    if not len(suspects):
        return []
    around = paces_of(suspects[:, None] + np.arange(-NEIGHBOURS, NEIGHBOURS + 1))
    sudden = np.abs(around[:, NEIGHBOURS]) > JUMP_RATIO * _pace_around(around)
    if joint.is_command:
        sudden &= ~_sets_off(around)
    return [
        Finding(
            *span_of(joint.times_ns, at, at + 2),
            f"{joint.name} moves by {steps[at] / joint.rad_per_unit:+.3g}",
            abs(steps[at]),
        )
        for at in changes[suspects[sudden]]
        if not _crosses_dead_zone(joint, at) and not (command and _follows(joint, at, command))
    ]


def stuck_spans(
    joint: Joint, leaps: list[Finding], shortest_s: float, command: Joint | None
) -> list[Finding]:
    """Stretches of one exact reading that the joint's being at rest does not explain.

    Either the reading leaps to catch up afterwards, or it never repeats otherwise and did not
    ease to a halt.
    """
    steps = np.diff(joint.position)
    if joint.is_command or steps.all() or joint.is_switch:
        return []
    starts, ends = runs(steps == 0)
    held_s = (joint.times_ns[ends] - joint.times_ns[starts]) / SECOND
    fewest = FEWEST_STUCK_SAMPLES * (joint.refresh_periods or 1)
    long = (held_s >= shortest_s) & (ends - starts >= fewest)
    if not long.any():
        return []
    changes = np.count_nonzero(steps)
    is_fine = changes >= 20 and (ends - starts)[~long].sum() <= MOST_CHANCE_REPEATS * changes
    end_stops = joint.position.min(), joint.position.max()
    leaps_ns = {leap.start_ns for leap in leaps}
    found = []
    for start, end, seconds in zip(starts[long], ends[long], held_s[long], strict=True):
        reading = joint.position[start]
        catches_up = start > 0 and joint.times_ns[end] in leaps_ns and changes > 2 * len(leaps)
        if command and start > 0 and end < len(steps) and not catches_up:
            catches_up = _follows_late(joint, end, command)
        eases = _eases(steps[:start][::-1]) and _eases(steps[end:])
        if catches_up or (is_fine and not eases and reading not in end_stops):
            span = span_of(joint.times_ns, start, end + 1)
            found.append(Finding(*span, f"{joint.name} stays at {reading:.4g}", seconds))
    return found


def _pace_around(around: Floats) -> Floats:
    """The usual step on the quicker side of each suspect, or the next step if it carries on."""
    before, after = around[:, :NEIGHBOURS], around[:, NEIGHBOURS + 1 :]
    direction = np.sign(around[:, NEIGHBOURS])
    candidates = [np.median(np.abs(side), axis=1) for side in (before, after)]
    pace: Floats = np.max([*candidates, before[:, -1] * direction, after[:, 0] * direction], axis=0)
    return pace


def _sets_off(around: Floats) -> NDArray[np.bool_]:
    """Whether each suspect begins a quick move, as a smoothed command does for a new goal."""
    onward = around[:, NEIGHBOURS + 1 :].sum(axis=1) / around[:, NEIGHBOURS]
    earlier = around[:, :NEIGHBOURS].sum(axis=1) / around[:, NEIGHBOURS]
    sets_off: NDArray[np.bool_] = (onward > 0.5) & (onward > earlier)
    return sets_off


def _crosses_dead_zone(joint: Joint, at: int) -> bool:
    """Some sensors read exactly zero anywhere near it, so that no reading lies in between."""
    before, after = joint.position[at : at + 2]
    edge = before + after
    if (before and after) or abs(edge) * joint.rad_per_unit > WIDEST_DEAD_ZONE_RAD:
        return False
    shares = joint.position / edge
    return bool(np.count_nonzero(shares == 0) > 1 and not ((shares > 0) & (shares < 0.5)).any())


def _follows(joint: Joint, at: int, command: Joint) -> bool:
    """Whether the step goes at an easy pace towards the command, or at a motor's just after it."""
    step_rad = joint.angle_rad[at + 1] - joint.angle_rad[at]
    speed_rad_s = abs(step_rad) * SECOND / max(_refresh_ns(joint), 1)
    if speed_rad_s > FASTEST_FOLLOWING_RAD_S:
        return False
    lead = _lead(joint, at, command)
    if speed_rad_s <= SLOWEST_JUMP_RAD_S:
        return bool((lead > 0.5).any()) or not len(lead)
    return bool((np.logical_or.accumulate(lead < 0.1) & (lead > 0.75)).any())


def _follows_late(joint: Joint, at: int, command: Joint) -> bool:
    """Whether the step makes up, all at once, for a command that has long been waiting."""
    step_rad = joint.angle_rad[at + 1] - joint.angle_rad[at]
    if abs(step_rad) < LEAST_CATCH_UP_RAD or _crosses_dead_zone(joint, at):
        return False
    lead = _lead(joint, at, command)
    return bool(len(lead) and lead.min() > 0.5)


def _lead(joint: Joint, at: int, command: Joint) -> Floats:
    """The commands that a step could be answering: 0 is where it starts, and 1 where it ends."""
    before, after = joint.angle_rad[at : at + 2]
    end_ns = joint.times_ns[at + 1]
    start, end = command.times_ns.searchsorted(
        [end_ns - _refresh_ns(joint) - LONGEST_LAG_NS, end_ns]
    )
    lead: Floats = (command.angle_rad[max(start - 1, 0) : end] - before) / (after - before)
    return lead


def _refresh_ns(joint: Joint) -> int:
    return round((joint.refresh_periods or 1) * joint.period_ns)


def _eases(steps_from_rest: Floats) -> bool:
    """Whether the joint gathers speed in one direction, as it does beside a true rest."""
    if len(steps_from_rest) < 3:
        return True
    first, second, third = steps_from_rest[:3] * np.sign(steps_from_rest[0])
    return bool(first < second < third and 2 * first < third)
