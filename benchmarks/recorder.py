"""Whether the recorder keeps up with a rig, and how long a log call takes.

    python benchmarks/recorder.py [--seconds 60] [--cameras 3] [--size 640x480] [--jpeg]

Each camera has a thread that logs at 30 fps. A control loop logs 14 joints' states and commands at
500 Hz. The frames are simulated beforehand, and given noise in every pixel as a sensor's have.
The file is read back, and the exit status is 1 if it lacks any message that was logged.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import hflow
from hflow import testing
from hflow.units import MILLISECOND, SECOND, format_bytes
from hflow.video.thumbnails import to_jpeg

FPS, JOINT_HZ, JOINTS, CORES = 30, 500, 14, 2
DRAWN_FRAMES = 45
NOISE_LEVELS = 2.0
VIEWS = ("front", "left_wrist", "right_wrist")


def footage(name: str, size: tuple[int, int], jpeg: bool) -> list[np.ndarray | bytes]:
    """Frames that run forwards and then back, so that they can be shown round and round."""
    camera = testing.SimulatedCamera(testing.SimulatedArm(), name, size=size, rate_hz=FPS)
    rng, frames = np.random.default_rng(0), []
    for drawn in [camera.read() for _ in range(DRAWN_FRAMES)]:
        noisy = drawn + NOISE_LEVELS * rng.standard_normal(drawn.shape, np.float32)
        frame = noisy.round().clip(0, 255).astype(np.uint8)
        frames.append(to_jpeg(frame) if jpeg else frame)
    return frames + frames[-2:0:-1]


def keep_rate(
    rate_hz: int, seconds: float, calls: Sequence[Callable[[], None]]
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--cameras", type=int, default=3)
    parser.add_argument("--size", default="640x480")
    parser.add_argument("--jpeg", action="store_true", help="log JPEG instead of RGB arrays")
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    size = tuple(map(int, options.size.split("x")))
    films = [footage(name, size, options.jpeg) for name in VIEWS[: options.cameras]]
    names, pose = [f"joint_{n}" for n in range(JOINTS)], np.linspace(-1, 1, JOINTS)

    with tempfile.TemporaryDirectory() as folder, hflow.Recorder(folder) as recorder:
        state = recorder.joints("/joint_states", names, rate_hz=JOINT_HZ)
        command = recorder.joints("/joint_commands", names, rate_hz=JOINT_HZ)
        loops = [(JOINT_HZ, [lambda: state.log(pose, pose, pose), lambda: command.log(pose)])]
        for number in range(options.cameras):
            camera = recorder.camera(f"/camera/{number}", rate_hz=FPS)
            frames = itertools.cycle(films[number % len(films)])
            loops.append((FPS, [lambda camera=camera, frames=frames: camera.log(next(frames))]))

        recorder.start("benchmark")
        cpu_s = time.process_time()
        with ThreadPoolExecutor(len(loops)) as pool:
            running = [pool.submit(keep_rate, hz, options.seconds, calls) for hz, calls in loops]
        (joint_ns, late_ns), *filmed = (each.result() for each in running)
        stopping = time.perf_counter()
        take = recorder.stop()
        stop_s, cpu_s = time.perf_counter() - stopping, time.process_time() - cpu_s
        with hflow.Episode.open(take.path) as episode:
            written = sum(topic.count for topic in episode.topics.values())
        size_bytes = take.path.stat().st_size

    frame_ns = np.concatenate([took_ns for took_ns, _ in filmed])
    logged = len(joint_ns) + len(frame_ns)
    print(f"{'Milliseconds':32} {'count':>8} {'median':>8} {'99%':>8} {'worst':>8}")
    show("a frame's log call", frame_ns)
    show("a joint log call", joint_ns)
    show("the control loop wakes late by", late_ns)
    print(
        f"\n{take.duration_s:.1f} s: {logged:,} messages logged, {written:,} in the file, "
        f"{sum(take.dropped.values()):,} dropped. {format_bytes(size_bytes)}.\n"
        f"{cpu_s / take.duration_s:.2f} cores busy. stop() took {stop_s:.2f} s."
    )
    return int(written != logged)


if __name__ == "__main__":
    sys.exit(main())
