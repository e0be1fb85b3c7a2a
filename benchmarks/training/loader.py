"""Samples a second from `Manifest.dataset`: from a disk, at 224x224, and from a distant bucket.

    python benchmarks/training/loader.py RECORDINGS [--rows N]

The bucket is SeaweedFS on loopback (`weed` must be on PATH), behind a relay that holds each request
back for 30 ms. Its video is never cached. With --rows, it also times the opening of a manifest of
that many spans. Exits with 1 if the bucket gives less than 70% of the disk's rate.
"""

import argparse
import asyncio
import multiprocessing
import os
import pickle
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import hflow

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from store import seaweed

DELAY_S, LEAST_SHARE = 0.03, 0.7
STEPS, BATCH, BATCHES, TRIES = 50, 32, 8, 3


def relay(port: int, server_port: int) -> None:
    async def copy(source: asyncio.StreamReader, target: asyncio.StreamWriter, delay_s: float):
        while data := await source.read(1 << 20):
            await asyncio.sleep(delay_s)
            target.write(data)
            await target.drain()
        target.close()

    async def serve(asked: asyncio.StreamReader, answer: asyncio.StreamWriter) -> None:
        answered, ask = await asyncio.open_connection(seaweed.HOST, server_port)
        both = copy(asked, ask, DELAY_S), copy(answered, answer, 0)
        await asyncio.gather(*both, return_exceptions=True)

    async def run() -> None:
        await (await asyncio.start_server(serve, seaweed.HOST, port)).serve_forever()

    asyncio.run(run())


def ingested(place: str | Path, recordings: Path) -> hflow.Workspace:
    workspace = hflow.Workspace(place)
    workspace.run(recordings, hflow.Pipeline("plain", defaults=False))
    workspace.curate("all", "SELECT episode_id FROM episodes")
    return workspace


def at_random(dataset) -> Iterable[object]:
    for indexes in np.random.default_rng(0).integers(len(dataset), size=(BATCHES, BATCH)):
        yield from dataset.__getitems__(indexes)


def rates(ways: dict[str, Callable[[], Iterable[object]]]) -> dict[str, float]:
    """By the clock on the wall. The ways take turns, and each is given its median."""
    found: dict[str, list[float]] = {name: [] for name in ways}
    for name, samples in [*ways.items()] * TRIES:
        start = time.perf_counter()
        found[name].append(sum(1 for _ in samples()) / (time.perf_counter() - start))
    return {name: float(np.median(own)) for name, own in found.items()}


def time_opening(place: str) -> None:
    start = time.perf_counter()
    dataset = hflow.Workspace(place).manifest("many").dataset(action_steps=STEPS)
    opened = time.perf_counter()
    next(iter(pickle.loads(pickle.dumps(dataset)).shuffled()))
    print(
        f"{dataset}: opened in {opened - start:.1f} s, and a worker's first sample took "
        f"{time.perf_counter() - opened:.1f} s more; "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB of memory"
    )


def open_many(workspace: hflow.Workspace, rows: int) -> None:
    """Twice, each time in a new process."""
    query = f"""
        SELECT episode_id, epoch_ns(recorded_at) + n * 400000 AS start_ns,
            start_ns + 1000000000 AS end_ns
        FROM episodes, range({rows}) AS numbers(n) ORDER BY n, episode_id LIMIT {rows}"""
    workspace.curate("many", query, spans=True)
    for _ in range(2):
        process = multiprocessing.get_context("spawn").Process(
            target=time_opening, args=[workspace.uri]
        )
        process.start()
        process.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--rows", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch, seaweed.serving(Path(scratch)) as endpoint:
        os.environ.update(seaweed.environment(endpoint), HFLOW_CACHE=f"{scratch}/cache")
        local = ingested(Path(scratch, "workspace"), arguments.recordings)
        ingested(f"s3://{seaweed.BUCKET}/workspace", arguments.recordings)
        (port,), spawning = seaweed.free_ports(1), multiprocessing.get_context("spawn")
        server_port = int(endpoint.rpartition(":")[2])
        spawning.Process(target=relay, args=[port, server_port], daemon=True).start()
        os.environ["AWS_ENDPOINT_URL"] = f"http://{seaweed.HOST}:{port}"
        distant = hflow.Workspace(f"s3://{seaweed.BUCKET}/workspace").manifest("all")
        bucket = distant.dataset(action_steps=STEPS, cache_gb=0)
        disk = local.manifest("all").dataset(action_steps=STEPS)
        small = local.manifest("all").dataset(action_steps=STEPS, size=(224, 224))
        found = rates(
            {
                "stream, disk": disk.shuffled,
                "stream, bucket": bucket.shuffled,
                "stream, disk, 224x224": small.shuffled,
                "random, disk": lambda: at_random(disk),
                "random, bucket": lambda: at_random(bucket),
            }
        )
        for name, rate in found.items():
            share = rate / found[f"{name.split(',')[0]}, disk"]
            print(f"{name:24}{rate:6.0f} samples a second, {share:4.0%} of that from the disk")
        if arguments.rows:
            open_many(local, arguments.rows)
    return found["stream, bucket"] < LEAST_SHARE * found["stream, disk"]


if __name__ == "__main__":
    sys.exit(main())
