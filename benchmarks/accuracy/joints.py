"""Plant joint faults in recorded trajectories, and print what the checks find."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from robot_data import (
    Take,
    as_mcap,
    bridge,
    data_folder,
    droid,
    error_summary,
    g1,
    gr00t,
    print_table,
    recorded,
    tally,
)

from hflow import Evidence, Workspace
from hflow.checks.joints import joint_health, joint_limits, joint_tracking
from hflow.units import MILLISECOND

Plant = Callable[[Take, np.ndarray, int, float], None]
"""Changes one joint's positions from a row on, by a fault of some size."""

JUMPS_RAD = (0.1, 0.2, 0.5, 1.0)
STUCK_S = (0.3, 1.0, 2.0)
DELAYS_MS = (-100, 0, 13, 40, 125, 333, 700)
LEAST_TRAVEL_RAD = 0.05
TRIALS = 100
G1_PARTS = {"arms": range(14), "hands": range(14, 26)}
G1_HAND_ROWS = 4
"""How many rows carry one reading of a hand, at most."""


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


def found_on_g1(takes: Sequence[Take], part: str, plant: Plant, size: float) -> str:
    """With the commands, which could excuse a fault. A hand's fault lasts for whole readings.

    A joint is made to stick only where it would have moved, as otherwise nothing is lost.
    """
    rng, outcomes = np.random.default_rng(0), []
    while len(outcomes) < TRIALS:
        take = takes[len(outcomes) % len(takes)]
        values, column = take.state.values.copy(), rng.choice(G1_PARTS[part])
        position, rows = values[:, column], round(size * take.rate_hz) * (plant is stick)
        fresh = np.flatnonzero(np.diff(position)) + 1
        row = int(rng.integers(1, len(position) - G1_HAND_ROWS - 1 - rows))
        end = row + rows + 1
        if part == "hands":
            if row not in fresh or end > fresh[-1]:
                continue
            end = min(fresh[fresh.searchsorted(end)], end + G1_HAND_ROWS - 1)
        travel_rad = abs(position[end] - position[row]) if plant is stick else np.ptp(position)
        if travel_rad <= LEAST_TRAVEL_RAD:
            continue
        plant(take, position, row, size)
        position[row:end] = position[row]
        with recorded(replace(take.state, values=values), take.command) as episode:
            intervals = joint_health(episode).intervals
        wanted = "stuck_joint" if plant is stick else "joint_jump"
        outcomes.append(
            any(
                (i.name, i.topic) == (wanted, take.state.topic)
                and i.detail.split()[0] == take.state.names[column]
                and i.start_ns <= take.state.logged_ns[row] < i.end_ns
                for i in intervals
            )
        )
    return tally(outcomes)


def clean_clips(takes: Sequence[Take]) -> int:
    """How many rows `hflow curate --clips 1` gives."""
    with tempfile.TemporaryDirectory() as folder:
        (recordings := Path(folder, "recordings")).mkdir()
        for number, take in enumerate(takes):
            (recordings / f"{number}.mcap").write_bytes(as_mcap(take.state, take.command))
        workspace = Workspace(Path(folder, "workspace"))
        workspace.run(recordings, workers=0)
        workspace.curate("clips", "FROM episodes", clips_s=1)
        return pq.read_metadata(
            Path(folder, "workspace/manifests/clips/1/episodes.parquet")
        ).num_rows


def print_g1(groups: dict[str, list[Take]]) -> None:
    print_table(
        "Clean clips of the untouched G1",
        ["Takes", "Episodes", "Clips"],
        ([name, len(takes), clean_clips(takes)] for name, takes in groups.items()),
    )
    faults = [(plant, size) for size in JUMPS_RAD for plant in (slip, spike)]
    faults += [(stick, size) for size in STUCK_S]
    print_table(
        "Faults found on the G1, by size in rad or s",
        ["Takes", "Joints", *(f"{plant.__name__} {size}" for plant, size in faults)],
        (
            [name, part, *(found_on_g1(takes, part, *fault) for fault in faults)]
            for name, takes in groups.items()
            for part in G1_PARTS
        ),
    )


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
    groups, real = {**long, "Bridge": short}, g1(data)
    halves = {"G1 0-24 (tuning)": real[:25], "G1 25-49": real[25:]}
    commands = [replace(take, state=take.command) for take in real[25:]]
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
        ([name, *untouched_row(takes)] for name, takes in (groups | halves).items()),
    )
    print_g1(halves)
    print_table(
        "Jumps found",
        ["Takes", "Fault", *(f"{size} rad" for size in JUMPS_RAD)],
        (
            [name, plant.__name__, *(found(takes, plant, s, "joint_jump") for s in JUMPS_RAD)]
            for name, takes in (groups | {"G1 25-49, commands": commands}).items()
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
