"""Hashes by which copies of an episode find each other, through equality alone.

Two takes on one rig show the same things, so footage is hashed by how it changes. A *moment* is a
few successive changes of the picture's grid, and each bit of its hash says on which side of a fixed
plane one change lies. Only the moments furthest from all their planes are kept: coding noise flips
none of their bits, and a trimmed copy picks the same ones.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from hflow.checks.cameras.timeline import Timeline
from hflow.episode import Episode
from hflow.steps import Evidence, step
from hflow.units import MILLISECOND
from hflow.video.signals import GRID, Signals

BYTES_HASHED_PER_TOPIC = 4 << 20

BITS, CHANGES = 64, 4
CHANGE_NS = 400 * MILLISECOND
"""A whole number of frames at most common rates."""
MOST_MOMENTS = 48
PLANES = np.frombuffer(hashlib.shake_128(b"footage").digest(GRID * GRID * BITS), np.int8)


@step("check", version=1)
def fingerprint(episode: Episode) -> Evidence:
    """Hash the episode's messages and each camera's footage, for the `duplicates` view."""
    topics = [name for name, topic in episode.topics.items() if topic.count]
    if not topics:
        return Evidence.not_measurable("the episode has no messages")
    digests = sorted(_digest_of_topic(episode, topic) for topic in topics)
    whole = hashlib.sha256(b"".join(digests)).digest()
    evidence = Evidence().add_fingerprint("messages", [int.from_bytes(whole[:8])])
    for topic in episode.cameras:
        if hashes := _hashes_of_footage(episode.signals(topic)):
            evidence.add_fingerprint("footage", hashes, topic)
    return evidence


def _digest_of_topic(episode: Episode, topic: str) -> bytes:
    """A camera counts by its signals, which do not depend on how ingest encoded it."""
    digest = hashlib.sha256(episode.log_times(topic).tobytes())
    if topic in episode.cameras and len(signals := episode.signals(topic)):
        digest.update(signals.grid.tobytes() + signals.change[1:].tobytes())
        return digest.digest()
    hashed = 0
    for payload in episode.payloads(topic):
        digest.update(payload)
        if (hashed := hashed + len(payload)) >= BYTES_HASHED_PER_TOPIC:
            break
    return digest.digest()


def _hashes_of_footage(signals: Signals) -> list[int]:
    period_ns = Timeline(signals.times_ns).period_ns
    lag = max(round(CHANGE_NS / period_ns), 1) if period_ns else len(signals)
    count = len(signals) - (CHANGES + 1) * lag + 1
    if count <= 0 or not period_ns:
        return []
    sums = np.cumsum(np.pad(signals.grid, ((1, 0), (0, 0))), axis=0, dtype=np.float64)
    means = (sums[lag:] - sums[:-lag]) / lag
    changes = (means[lag:] - means[:-lag]) @ PLANES.reshape(-1, BITS)
    parts = np.split(changes, CHANGES, axis=1)
    sides: NDArray[np.float64] = np.hstack([p[n * lag :][:count] for n, p in enumerate(parts)])
    hashes = np.packbits(sides > 0, axis=1).view("<u8").ravel()
    margins = np.abs(sides).min(axis=1)
    best = np.argsort(-margins, kind="stable")[:MOST_MOMENTS]
    return sorted(set(hashes[best[margins[best] > 10]].tolist()))
