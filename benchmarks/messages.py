"""A threshold query with `hflow sql`, beside a loop over `mcap-ros2-support`. Linux only.

    python benchmarks/messages.py FOLDER [--episodes 1000] [--loop-over 1000]

Each episode is a minute of 14 joints at 200 Hz, with noise in every number. The corpus and its
workspace are made in FOLDER once, and take 8 GB. Times include starting the program. Memory is the
highest sum over its processes. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory

import hflow
from hflow.container import Batch, Channel, McapWriter, MetadataRecord
from hflow.container.records import MESSAGE_HEAD
from hflow.episode import cdr

JOINTS = [f"{side}_joint_{number}" for side in ("left", "right") for number in range(1, 8)]
TOPIC, MESSAGES, PERIOD_NS, START_NS = "/joint_states", 12_000, 5_000_000, 1_800_000_000 * 10**9
COUNT = f"SELECT count(*) AS n FROM messages('{TOPIC}')"
QUERIES = {
    "any joint": f"{COUNT} WHERE effort_peak > 9",
    "one joint by name": f"{COUNT} WHERE effort_by_name.left_joint_3 > 9",
    "one joint by position": f"{COUNT} WHERE effort[3] > 9",
    "any joint, by list_max": f"{COUNT} WHERE list_max(effort) > 9",
}
TEN = f"{COUNT} JOIN episodes USING (episode_id) WHERE robot < '0010' AND effort_peak > 9"
LEAST_RATIO, LONGEST_SECOND_S, MOST_MB = 15, 1, 1000


def write_episode(path: Path, number: int) -> None:
    """In one episode of twenty, a joint's effort passes 9 for half a second."""
    random, times_ns = np.random.default_rng(number), START_NS + np.arange(MESSAGES) * PERIOD_NS
    phases = np.linspace(0, 30, MESSAGES)[:, None, None] + random.uniform(0, 6, (3, len(JOINTS)))
    values = np.sin(phases) * [[1], [1], [6]] + random.normal(0, 0.05, phases.shape)
    if number % 20 == 0:
        values[4000:4100, 2, 2] = 11
    heads, names = np.zeros(MESSAGES, MESSAGE_HEAD), cdr.name_list(JOINTS)
    heads["log_time"] = heads["publish_time"] = times_ns
    payloads = [
        cdr.joint_state(t, names, v) for t, v in zip(times_ns.tolist(), values, strict=True)
    ]
    with path.open("wb") as file:
        writer = McapWriter(file, "ros2")
        writer.add_metadata(MetadataRecord("episode/v1", {"robot": f"{number:04}"}))
        heads["channel"] = writer.add_channel(Channel(TOPIC, "cdr", cdr.JOINT_STATE))
        writer.add_messages(TOPIC, Batch(heads, payloads))
        writer.finish()


def loop(paths: list[Path]) -> tuple[int, float]:
    started, found = time.perf_counter(), 0
    for path in paths:
        with path.open("rb") as file:
            reader = make_reader(file, decoder_factories=[DecoderFactory()])
            for *_, message in reader.iter_decoded_messages(topics=[TOPIC]):
                found += max(map(abs, message.effort)) > 9
    return found, time.perf_counter() - started


def timed(folder: Path, query: str) -> tuple[int, float, float]:
    """The count that it gives, its seconds and its megabytes."""
    command = [sys.executable, "-m", "hflow", "sql", query, "-w", str(folder / "workspace")]
    started, peak, pipe = time.perf_counter(), 0, subprocess.PIPE
    with psutil.Popen(
        [*command, "--format", "json"], stdout=pipe, stderr=subprocess.DEVNULL
    ) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [run, *run.children()]))
            time.sleep(0.03)
        seconds = time.perf_counter() - started
        return json.load(run.stdout)[0]["n"], seconds, peak / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--loop-over", type=int, help="time fewer episodes, and scale that up")
    options = parser.parse_args()
    folder, cache = options.folder, options.folder / "cache"
    os.environ["HFLOW_CACHE"] = str(cache)
    (folder / "recordings").mkdir(parents=True, exist_ok=True)
    paths = [folder / "recordings" / f"{number:04}.mcap" for number in range(options.episodes)]
    for number, path in enumerate(paths):
        if not path.exists():
            write_episode(path, number)
    hflow.Workspace(folder / "workspace").run(paths, hflow.Pipeline("plain", defaults=False))

    looped = paths[: options.loop_over]
    expected, loop_s = loop(looped)
    print(f"loop over {len(looped):,} episodes: {expected:,} messages in {loop_s:.0f} s")
    loop_s, is_met = loop_s * len(paths) / len(looped), True
    for name, query in QUERIES.items():
        shutil.rmtree(cache, ignore_errors=True)
        found, first_s, first_mb = timed(folder, query)
        _, second_s, second_mb = timed(folder, query.replace("> 9", "> 8.5"))
        cache_mb = sum(file.stat().st_size for file in cache.rglob("*.parquet")) / 1e6
        print(
            f"{name}: {found:,} messages; first {first_s:.1f} s ({loop_s / first_s:.0f} times the "
            f"loop), then {second_s:.2f} s; {max(first_mb, second_mb):.0f} MB of memory, "
            f"{cache_mb:.0f} MB of cache"
        )
        is_met &= (found == expected or looped != paths) and max(first_mb, second_mb) < MOST_MB
        is_met &= loop_s / first_s >= LEAST_RATIO
        is_met &= second_s < LONGEST_SECOND_S or "list_max" in query  # which reads every number
    shutil.rmtree(cache)
    _, seconds, _ = timed(folder, TEN)
    opened = len(list(cache.rglob("*.parquet")))
    print(f"ten episodes: {opened} files decoded in {seconds:.1f} s")
    return not (is_met and opened == 10)


if __name__ == "__main__":
    sys.exit(main())
