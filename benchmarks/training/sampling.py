"""How race.py measures a loader. Both environments import this, so it needs neither loader."""

import random
import time
from collections.abc import Iterable
from pathlib import Path

STEPS, TIMED = 50, 200


def per_cpu_second(samples: Iterable[object]) -> float:
    """The CPU time of all the process's threads counts."""
    start = time.process_time()
    count = sum(1 for _ in samples)
    return count / (time.process_time() - start)


def some_indexes(dataset, count: int) -> list[int]:
    """The same for any two datasets of one length."""
    return random.Random(0).sample(range(len(dataset)), min(count, len(dataset)))


def random_rate(dataset) -> float:
    """The first sample pays for opening files, and is not timed."""
    first, *indexes = some_indexes(dataset, 1 + TIMED)
    dataset[first]
    return per_cpu_second(dataset[index] for index in indexes)


def video_mb(export: Path) -> float:
    return sum(path.stat().st_size for path in export.glob("videos/**/*.mp4")) / 1e6
