"""Plant joint faults in recorded trajectories, and print what the checks find."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from robot_data import (
    Take,
    bridge,
    data_folder,
    droid,
    error_summary,
    gr00t,
    print_table,
    recorded,
    tally,
)

from hflow import Evidence
from hflow.checks.joints import joint_health, joint_limits, joint_tracking
from hflow.units import MILLISECOND

Plant = Callable[[Take, np.ndarray, int, float], None]
"""Changes one joint's positions from a row on, by a fault of some size."""

JUMPS_RAD = (0.1, 0.2, 0.5, 1.0)
STUCK_S = (0.3, 1.0, 2.0)
DELAYS_MS = (-100, 0, 13, 40, 125, 333, 700)
LEAST_TRAVEL_RAD = 0.05
TRIALS = 100


def slip(take: Take, position: np.ndarray, row: int, size_rad: float) -> None:
    position[row:] += size_rad * (-1) ** row


def spike(take: Take, position: np.ndarray, row: int, size_rad: float) -> None:
    position[row] += size_rad * (-1) ** row


def stick(take: Take, position: np.ndarray, row: int, seconds: float) -> None:
    position[row : row + round(seconds * take.rate_hz) + 1] = position[row]


def lose(take: Take, position: np.ndarray, row: int, samples: float) -> None:
    position[row : row + int(samples)] = np.nan


def found(takes: Sequence[Take], plant: Plant, size: float, interval: str) -> str:
    """A fault counts as found if an interval names its joint and holds its time."""
    rng, outcomes = np.random.default_rng(0), []
    for trial in range(TRIALS):
        take = takes[trial % len(takes)]
        values = take.state.values.copy()
        column = rng.choice(np.flatnonzero(np.ptp(values, axis=0) > LEAST_TRAVEL_RAD))
        row = int(rng.integers(1, len(values) - 1 - (plant is stick) * size * take.rate_hz))
        plant(take, values[:, column], row, size)
        with recorded(replace(take.state, values=values)) as episode:
            evidence = joint_health(episode)
        outcomes.append(
            any(
                (i.name, i.detail.split()[0]) == (interval, take.state.names[column])
                and i.start_ns <= take.state.logged_ns[row] < i.end_ns
                for i in evidence.intervals
            )
        )
    return tally(outcomes)


def untouched_row(takes: Sequence[Take]) -> Iterator[object]:
    results: list[Evidence] = []
    for take in takes:
        with recorded(*filter(None, (take.state, take.command))) as episode:
            results.append(joint_health(episode))
    yield f"{sum(take.state.values.size for take in takes):,}"
    for name in ("non_finite_samples", "joint_jumps", "longest_stuck_s"):
        yield tally(evidence[name]["/joint_states"] for evidence in results)
    yield f"{max(evidence['largest_jump_rad']['/joint_states'] for evidence in results):.2f}"
    commanded = [evidence["joint_jumps"].get("/action") for evidence in results]
    yield tally(commanded) if takes[0].command else ""


def limits_row(takes: Sequence[Take]) -> Iterator[object]:
    """Each moving joint's limits are set just outside what it reached, then just inside."""
    for kind, order in (("position", 0), ("velocity", 1), ("acceleration", 2)):
        for scale in (1.02, 0.98):
            outcomes = []
            for take in takes:
                state = take.state
                rates = np.diff(np.unwrap(state.values, axis=0), order, axis=0)
                peaks = np.abs(rates * take.rate_hz**order if order else state.values).max(axis=0)
                with recorded(state) as episode:
                    for column in np.flatnonzero(np.ptp(state.values, axis=0) > LEAST_TRAVEL_RAD):
                        most = scale * peaks[column]
                        limit = {state.names[column]: most if order else (-most, most)}
                        outcomes.append(joint_limits(episode, **{kind: limit}).intervals)
            yield tally(outcomes)


def delay_row(takes: Sequence[Take]) -> Iterator[object]:
    """The commands are the recorded ones, whose own delay is unknown, or else noisy states."""
    rng, own_delays, errors = np.random.default_rng(0), [], []
    for take in takes:
        noisy = take.state.values + rng.normal(0, 0.002, take.state.values.shape)
        command = take.command or replace(take.state, topic="/action", values=noisy)
        delays = {}
        for delay_ms in DELAYS_MS:
            with recorded(command, take.state.delayed(delay_ms * MILLISECOND)) as episode:
                delays[delay_ms] = joint_tracking(episode)["tracking_delay_ms"]["/action"]
        own_delays.append(delays.pop(0) if take.command else 0)
        errors += [None if got is None else got - own_delays[-1] - ms for ms, got in delays.items()]
    yield ", ".join(f"{delay:g}" for delay in sorted(set(own_delays)))
    yield error_summary(errors)


def main(data: Path) -> None:
    simulated, short = gr00t(data), bridge(data)
    long = {"GR00T 0-1 (tuning)": simulated[:2], "GR00T 2-4": simulated[2:], "DROID": droid(data)}
    groups = {**long, "Bridge": short}
    print_table(
        "Untouched takes with a finding",
        [
            "Takes",
            "Readings",
            "Non-finite",
            "Jump",
            "Stuck",
            "Largest jump, rad",
            "Jump in commands",
        ],
        ([name, *untouched_row(takes)] for name, takes in groups.items()),
    )
    print_table(
        "Jumps found",
        ["Takes", "Fault", *(f"{size} rad" for size in JUMPS_RAD)],
        (
            [name, plant.__name__, *(found(takes, plant, s, "joint_jump") for s in JUMPS_RAD)]
            for name, takes in groups.items()
            for plant in (slip, spike)
        ),
    )
    print_table(
        "One NaN and stuck joints found",
        ["Takes", "One NaN", *(f"Stuck {size} s" for size in STUCK_S)],
        (
            [name, found(takes, lose, 1, "non_finite")]
            + [found(takes, stick, size, "stuck_joint") for size in STUCK_S]
            for name, takes in long.items()
        ),
    )
    print_table(
        "Joints reported past a limit that is 2% above, or 2% below, their peak",
        ["Takes"]
        + [
            f"{k} {s}" for k in ("Position", "Velocity", "Acceleration") for s in ("above", "below")
        ],
        ([name, *limits_row(takes)] for name, takes in groups.items()),
    )
    print_table(
        "Tracking delay in ms",
        ["Takes", "Own delay", "Error: median, worst (trials with a figure)"],
        ([name, *delay_row(takes)] for name, takes in groups.items()),
    )


if __name__ == "__main__":
    main(data_folder(__doc__))
