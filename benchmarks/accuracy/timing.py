"""Plant gaps, clock faults and picture lag in recorded data, and print what the checks find."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from robot_data import (
    Stream,
    Take,
    bag_stream,
    data_folder,
    droid,
    error_summary,
    gr00t,
    print_table,
    recorded,
    tally,
)

from hflow import Evidence
from hflow.checks.motion_lag import motion_lag
from hflow.checks.timing import clocks, topic_rates
from hflow.checks.topics import topic_coverage
from hflow.units import MILLISECOND, SECOND

STREAMS = {
    "tilt IMU (tuning)": ("ros1_tilt_laser.bag", "/imu_data", 20),
    "1 kHz joints (tuning)": ("ros1_fake_joint_state.bag", "/fake_joints_state", 1000),
    "tilt laser": ("ros1_tilt_laser.bag", "/scan", 10),
    "db3 IMU": ("db3_plotjuggler", "/imu", 25),
    "db3 battery": ("db3_plotjuggler", "/battery", 25),
    "db3 pose": ("db3_plotjuggler", "/pose", 25),
    "turtle pose": ("ros1_turtlesim_bz2.bag", "/turtle1/pose", 62.5),
    "turtle command": ("ros1_turtlesim_bz2.bag", "/turtle2/cmd_vel", 10),
}
GAP_PERIODS = (2, 3, 5, 20)
LATE_S = (0.2, 0.5, 1)
JUMPS_MS = (3, 10, 30, 100, 1000)
OFFSETS_MS = (-500, -20, 5, 100, 10_000)
DRIFTS_PPM = (-5000, -1000, -200, 50, 200, 1000, 5000)
LAGS_MS = (-500, -133, -30, 0, 45, 100, 270, 700)
WINDOWS_S = (10, 20)
TRIALS = 40


def places(stream: Stream, trials: int = TRIALS) -> list[int]:
    count = len(stream.logged_ns)
    return np.random.default_rng(0).integers(count // 8, count * 7 // 8 - 20, trials).tolist()


def found_at(evidence: Evidence, name: str, time_ns: int) -> bool:
    return any(i.name == name and i.start_ns <= time_ns <= i.end_ns for i in evidence.intervals)


def gap_row(stream: Stream, rate_hz: float) -> Iterator[object]:
    with recorded(stream) as episode:
        yield f"{topic_rates(episode)['gaps'][stream.topic]}/{len(stream.logged_ns) - 1:,}"
    for periods in GAP_PERIODS:
        found = []
        for at in places(stream):
            kept = np.delete(np.arange(len(stream.logged_ns)), slice(at, at + periods - 1))
            with recorded(stream.take(kept)) as episode:
                found.append(found_at(topic_rates(episode), "gap", stream.logged_ns[at]))
        yield tally(found)
    for late_s in LATE_S:
        late = replace(stream.take(slice(round(late_s * rate_hz), None)), topic="/late")
        with recorded(stream, late) as episode:
            found_late = found_at(topic_coverage(episode), "late_start", stream.logged_ns[0])
        yield "yes" if found_late else "no"


def with_stamps_moved(stream: Stream, error_ns: np.ndarray | int) -> Evidence:
    moved = replace(stream, stamps_ns=stream.stamps_ns + np.int64(error_ns))
    with recorded(moved) as episode:
        return clocks(episode)


def clock_row(stream: Stream) -> Iterator[object]:
    topic, elapsed_ns = stream.topic, stream.stamps_ns - stream.stamps_ns[0]
    yield sum(i.name == "clock_jump" for i in with_stamps_moved(stream, 0).intervals)
    for size_ms in JUMPS_MS:
        found = []
        for sign, at in zip(itertools.cycle((1, -1)), places(stream, 20)):
            error_ns = (elapsed_ns >= elapsed_ns[at]) * sign * size_ms * MILLISECOND
            evidence = with_stamps_moved(stream, error_ns)
            found.append(found_at(evidence, "clock_jump", stream.logged_ns[at]))
        yield tally(found)
    yield error_summary(
        [
            with_stamps_moved(stream, ms * MILLISECOND)["clock_offset_ms"][topic] - abs(ms)
            for ms in OFFSETS_MS
        ]
    )
    drifts = [with_stamps_moved(stream, elapsed_ns * ppm / 1e6) for ppm in DRIFTS_PPM]
    yield error_summary(
        [
            None if (drift := evidence["clock_drift_ppm"][topic]) is None else drift - abs(ppm)
            for evidence, ppm in zip(drifts, DRIFTS_PPM, strict=True)
        ]
    )


def lags_ms(camera: Stream, states: list[Stream]) -> list[float | None]:
    """The camera's lag behind each of the states, for one decoding of its frames."""
    states = [replace(state, topic=f"/joints_{n}") for n, state in enumerate(states)]
    with recorded(camera, *states) as episode:
        results = [motion_lag(episode, topics={state.topic: "position"}) for state in states]
    return [(evidence["motion_lag_ms"] or {}).get(camera.topic) for evidence in results]


def lag_row(take: Take, others: list[Take]) -> Iterator[object]:
    """A simulator has no lag. DROID's is unknown, and is taken from the whole, unshifted take."""
    camera, state = take.camera(), take.state
    (own_ms,) = lags_ms(camera, [state])
    yield "none" if own_ms is None else f"{own_ms:.0f}"
    true_ms = 0 if take.is_simulated else own_ms
    for window_s in (None, *WINDOWS_S):
        length = round(window_s * take.rate_hz) if window_s else len(state.logged_ns)
        states, truths = [], []
        for start in range(0, max(len(state.logged_ns) - length, 0) + 1, round(5 * take.rate_hz)):
            for lag_ms in LAGS_MS:
                states += [state.take(slice(start, start + length)).delayed(-lag_ms * MILLISECOND)]
                truths += [true_ms + lag_ms]
        estimates = zip(lags_ms(camera, states), truths, strict=True)
        yield error_summary([None if lag is None else lag - truth for lag, truth in estimates])
    unrelated = [
        other.state.delayed(shift_s * SECOND)
        for other in others
        for shift_s in (-9, -7, -5, -3, 3, 5, 7, 9)
    ]
    yield tally(lag is not None for lag in lags_ms(camera, unrelated))


def main(data: Path) -> None:
    streams = {
        name: (bag_stream(data / "bags" / bag, topic), rate_hz)
        for name, (bag, topic, rate_hz) in STREAMS.items()
    }
    print_table(
        "Gaps and late starts found",
        ["Stream", "Gaps, untouched", *(f"{n} periods" for n in GAP_PERIODS)]
        + [f"{s} s late" for s in LATE_S],
        ([name, *gap_row(*stream)] for name, stream in streams.items()),
    )
    print_table(
        "Clock jumps found, and errors: median, worst (trials with a figure)",
        [
            "Stream",
            "Jumps, untouched",
            *(f"{ms} ms" for ms in JUMPS_MS),
            "Offset, ms",
            "Drift, ppm",
        ],
        ([name, *clock_row(s)] for name, (s, _) in streams.items() if s.stamps_ns.any()),
    )
    simulated = gr00t(data)
    takes = {f"GR00T {n}{' (tuning)' * (n < 2)}": take for n, take in enumerate(simulated)}
    takes["DROID"] = droid(data)[0]
    print_table(
        "Motion lag, and errors in ms: median, worst (trials with a figure)",
        [
            "Take",
            "Own lag",
            "Whole",
            *(f"{s} s" for s in WINDOWS_S),
            "Figures for unrelated joints",
        ],
        ([name, *lag_row(take, list(takes.values()))] for name, take in takes.items()),
    )


if __name__ == "__main__":
    main(data_folder(__doc__))
