"""Commands that were stored wrongly: copied from the state, or in another order than it."""

from collections.abc import Sequence

import numpy as np

from hflow.checks.cadence import Times
from hflow.checks.joints.reading import Floats, Joint, JointTopic

COPIES = {0: "state in the same row", 1: "next state", -1: "previous state"}
"""By how many rows later the state has the command's value."""
FEWEST_PROBES, MOST_PROBES = 5, 100
LEAST_COPIED_SHARE = 0.9
ROUNDING = 1e-6
"""Of single precision, in which either may have been stored."""
MOST_JOINTS_COMPARED = 100
CLOSER_BY = 3
"""How many times better than its own joint another must fit a command."""


def copied_state(commands: JointTopic, states: JointTopic, names: Sequence[str]) -> str | None:
    """Which state the commands repeat digit for digit, in every joint that moves. No servo does."""
    shifts, is_shown = list(COPIES), False
    for name in names:
        command, state = Joint(commands, name), Joint(states, name)
        rows = np.flatnonzero(command.position[1:] != command.position[:-1])
        if len(rows) < FEWEST_PROBES:
            continue
        rows = rows[:: len(rows) // MOST_PROBES + 1]
        same_rows = state.times_ns.searchsorted(command.times_ns[rows] - round(state.period_ns / 2))
        read = state.position.take(np.add.outer(shifts, same_rows), mode="clip")
        is_equal = np.abs(read - command.position[rows]) <= ROUNDING * np.abs(read)
        shares = (is_equal | (np.add.outer(shifts, same_rows) < 0)).mean(axis=1)
        shifts = [s for s, share in zip(shifts, shares, strict=True) if share >= LEAST_COPIED_SHARE]
        if not shifts:
            return None
        is_shown = True
    return COPIES[shifts[0]] if is_shown else None


def swapped_joints(
    commands: JointTopic, states: JointTopic, names: Sequence[str], delay_ns: int
) -> str | None:
    """In words, the commands that another joint follows in place of its own.

    Coupled joints, such as fingers, follow each other's commands and their own, so are not named.
    """
    if not 1 < len(names) <= MOST_JOINTS_COMPARED:
        return None
    times_ns = commands.times_ns[:: len(commands.times_ns) // MOST_PROBES + 1]
    wanted = np.array([_held_at(Joint(commands, name), times_ns) for name in names])
    read = np.array([_held_at(Joint(states, name), times_ns + delay_ns) for name in names])
    misfits = np.array([np.sqrt(((read - each) ** 2).mean(axis=1)) for each in wanted])
    own, best, least = misfits.diagonal(), misfits.argmin(axis=1), misfits.min(axis=1)
    is_closer = CLOSER_BY * least < np.minimum(own, own[best])
    is_followed = (least < wanted.std(axis=1)) & (best[best] != best)
    swaps = [
        f"the command for {names[at]} moves {names[best[at]]}"
        for at in np.flatnonzero(is_closer & is_followed).tolist()
    ]
    return ", ".join(swaps) or None


def _held_at(joint: Joint, times_ns: Times) -> Floats:
    return joint.position.take(joint.times_ns.searchsorted(times_ns, "right") - 1, mode="clip")
