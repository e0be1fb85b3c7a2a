"""Whether the recorder keeps up with a rig, and how long a log call takes.

    python benchmarks/recorder.py [--seconds 60] [--cameras 3] [--size 640x480] [--kills 10]

Each camera has a thread that logs at 30 fps. A control loop logs 14 joints' states and commands at
500 Hz. The frames are simulated beforehand, and given noise in every pixel as a sensor's have.
The file is read back, and the exit status is 1 if it lacks any message that was logged.
"""

import argparse
import itertools
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import hflow
from hflow import testing
from hflow.units import MILLISECOND, SECOND, format_bytes
from hflow.video.thumbnails import to_jpeg

FPS, JOINT_HZ, JOINTS, CORES = 30, 500, 14, 2
DRAWN_FRAMES = 45
NOISE_LEVELS = 2.0
VIEWS = ("front", "left_wrist", "right_wrist")

Film = list[np.ndarray | bytes]
Loop = tuple[int, list[Callable[[], None]]]
"""A rate, and the calls to make at each tick."""


def footage(name: str, size: tuple[int, int], jpeg: bool) -> Film:
    """Frames that run forwards and then back, so that they can be shown round and round."""
    camera = testing.SimulatedCamera(testing.SimulatedArm(), name, size=size, rate_hz=FPS)
    rng, frames = np.random.default_rng(0), []
    for drawn in [camera.read() for _ in range(DRAWN_FRAMES)]:
        noisy = drawn + NOISE_LEVELS * rng.standard_normal(drawn.shape, np.float32)
        frame = noisy.round().clip(0, 255).astype(np.uint8)
        frames.append(to_jpeg(frame) if jpeg else frame)
    return frames + frames[-2:0:-1]


def keep_rate(
    rate_hz: int, calls: Sequence[Callable[[], None]], seconds: float
) -> tuple[np.ndarray, np.ndarray]:
    """Make the calls at each tick. Gives how long each took, and how late each tick was."""
    ticks, start_ns = round(rate_hz * seconds), time.perf_counter_ns()
    took_ns, late_ns = np.zeros((ticks, len(calls))), np.zeros(ticks)
    for tick in range(ticks):
        due_ns = start_ns + tick * SECOND // rate_hz
        time.sleep(max(due_ns - time.perf_counter_ns(), 0) / SECOND)
        late_ns[tick] = time.perf_counter_ns() - due_ns
        for number, call in enumerate(calls):
            before_ns = time.perf_counter_ns()
            call()
            took_ns[tick, number] = time.perf_counter_ns() - before_ns
    return took_ns.ravel(), late_ns


def show(what: str, times_ns: np.ndarray) -> None:
    median, p99, worst = np.percentile(times_ns, [50, 99, 100]) / MILLISECOND
    print(f"{what:32} {len(times_ns):8,} {median:8.3f} {p99:8.3f} {worst:8.3f}")


def loops_of(recorder: hflow.Recorder, films: Sequence[Film]) -> list[Loop]:
    """The control loop, and then each camera's."""
    names, pose = [f"joint_{n}" for n in range(JOINTS)], np.linspace(-1, 1, JOINTS)
    state = recorder.joints("/joint_states", names, rate_hz=JOINT_HZ)
    command = recorder.joints("/joint_commands", names, rate_hz=JOINT_HZ)
    loops = [(JOINT_HZ, [lambda: state.log(pose, pose, pose), lambda: command.log(pose)])]
    for number, frames in enumerate(map(itertools.cycle, films)):
        camera = recorder.camera(f"/camera/{number}", rate_hz=FPS)
        loops.append((FPS, [lambda camera=camera, frames=frames: camera.log(next(frames))]))
    return loops


def run(loops: Sequence[Loop], seconds: float) -> list[tuple[np.ndarray, np.ndarray]]:
    with ThreadPoolExecutor(len(loops)) as pool:
        return list(pool.map(lambda loop: keep_rate(*loop, seconds), loops))


def measure_speed(folder: str, films: Sequence[Film], seconds: float) -> bool:
    """Says whether every message is in the file."""
    with hflow.Recorder(folder) as recorder:
        loops = loops_of(recorder, films)
        recorder.start("benchmark")
        cpu_s = time.process_time()
        (joint_ns, late_ns), *filmed = run(loops, seconds)
        stopping = time.perf_counter()
        take = recorder.stop()
        stop_s, cpu_s = time.perf_counter() - stopping, time.process_time() - cpu_s
    with hflow.Episode.open(take.path) as episode:
        written = sum(topic.count for topic in episode.topics.values())
    frame_ns = np.concatenate([took_ns for took_ns, _ in filmed])
    logged = len(joint_ns) + len(frame_ns)
    print(f"{'Milliseconds':32} {'count':>8} {'median':>8} {'99%':>8} {'worst':>8}")
    show("a frame's log call", frame_ns)
    show("a joint log call", joint_ns)
    show("the control loop wakes late by", late_ns)
    print(
        f"\n{take.duration_s:.1f} s: {logged:,} messages logged, {written:,} in the file, "
        f"{sum(take.dropped.values()):,} dropped. {format_bytes(take.path.stat().st_size)}.\n"
        f"{cpu_s / take.duration_s:.2f} cores busy. stop() took {stop_s:.2f} s."
    )
    return written == logged


def record_until_killed(folder: str, films: Sequence[Film], after_s: float) -> None:
    recorder = hflow.Recorder(folder)
    loops = loops_of(recorder, films)
    take = recorder.start("benchmark")
    threading.Thread(target=run, args=(loops, 2 * after_s)).start()
    time.sleep(after_s)
    take.path.with_name("killed_ns").write_text(str(time.time_ns()))
    os.kill(os.getpid(), signal.SIGKILL)


def measure_loss(folder: str, films: Sequence[Film], kills: int) -> None:
    for after_s in np.linspace(2, 3, kills, endpoint=False):
        process = multiprocessing.get_context("spawn").Process(
            target=record_until_killed, args=(folder, films, after_s)
        )
        process.start()
        process.join()
    lost_s = []
    for path in Path(folder).rglob("*.mcap"):
        with hflow.Episode.open(path, salvage=True) as episode:
            complete_ns = min(episode.log_times(topic)[-1] for topic in episode.topics)
        lost_s.append((int(path.with_name("killed_ns").read_text()) - complete_ns) / SECOND)
    print(f"{len(lost_s)} kills lost from {min(lost_s):.2f} to {max(lost_s):.2f} s of some stream.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--cameras", type=int, default=3)
    parser.add_argument("--size", default="640x480")
    parser.add_argument("--jpeg", action="store_true", help="log JPEG instead of RGB arrays")
    parser.add_argument("--kills", type=int, help="instead, measure what SIGKILL loses")
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    size = tuple(map(int, options.size.split("x")))
    drawn = [footage(name, size, options.jpeg) for name in VIEWS[: options.cameras]]
    films = list(itertools.islice(itertools.cycle(drawn), options.cameras))
    with tempfile.TemporaryDirectory() as folder:
        if options.kills:
            measure_loss(folder, films, options.kills)
            return 0
        return int(not measure_speed(folder, films, options.seconds))


if __name__ == "__main__":
    sys.exit(main())
