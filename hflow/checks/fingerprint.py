"""Hashes by which copies of an episode find each other, through equality alone.

Two takes on one rig show the same things, so footage is hashed by how it changes. A *moment* is a
few successive changes of the picture's grid, and each of its bits says on which side of a fixed
plane one change lies. Coding noise flips the bits that lie nearest to their planes. So a moment is
hashed twice, with its weakest bit either way, and only the moments whose other bits are firmest are
kept. A trimmed copy picks the same ones.

A moment's hash is what it was in version 1, so episodes that either version hashed still match.
"""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hflow.checks.cameras.exposure import BLACK_LEVEL, OVERLAY_CELLS
from hflow.checks.cameras.timeline import Timeline
from hflow.episode import Episode, Signals
from hflow.steps import Evidence, step
from hflow.units import MILLISECOND

GRID_CELLS = 64
"""Of `Signals.grid`."""
BYTES_HASHED_PER_TOPIC = 4 << 20

CHANGES, BITS_PER_CHANGE = 5, 14
MOMENTS_KEPT = {400 * MILLISECOND: 48, 800 * MILLISECOND: 24}
"""For each camera, by how long one change takes. The slower changes lift a creep above the noise.

Both are a whole number of frames at most common rates.
"""
LONG_EPISODE_S = 48
"""Beyond this, the moments that are kept grow in step with the length."""
VISIBLE_CHANGE = 1
"""Of a cell, in levels."""
MOMENTS_AT_ONCE = 1024
"""Keeps memory flat on a long episode."""
PLANES = np.frombuffer(
    hashlib.shake_128(b"footage").digest(CHANGES * GRID_CELLS * BITS_PER_CHANGE), np.int8
).reshape(CHANGES, GRID_CELLS, BITS_PER_CHANGE)
"""Random, and the same in every version of NumPy."""


class _Moments(NamedTuple):
    """Each has an entry for the moment that starts at each frame."""

    bits: NDArray[np.bool_]
    weakest: NDArray[np.intp]
    """Which bit is nearest to its plane."""
    margins: NDArray[np.float64]
    """How far the next nearest is from its own."""


@step("check", version=2)
def fingerprint(episode: Episode) -> Evidence:
    """Hash the episode's messages and each camera's footage, for the `duplicates` view."""
    topics = [name for name, topic in episode.topics.items() if topic.count]
    if not topics:
        return Evidence.not_measurable("the episode has no messages")
    digests = sorted(_digest_of_topic(episode, topic) for topic in topics)
    evidence = Evidence().add_fingerprint("messages", [_hash(b"".join(digests))])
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
    timeline = Timeline(signals.times_ns)
    if not timeline.period_ns:
        return []
    scale = max(min(timeline.length_s, len(signals)) / LONG_EPISODE_S, 1)
    hashes: set[int] = set()
    for change_ns, kept in MOMENTS_KEPT.items():
        lag = max(round(change_ns / timeline.period_ns), 1)
        hashes |= _firmest(_moments(signals.grid, lag), round(kept * scale))
    return sorted(hashes)


def _firmest(moments: _Moments, wanted: int) -> set[int]:
    hashes: set[int] = set()
    for moment in np.argsort(-moments.margins, kind="stable"):
        if len(hashes) >= 2 * wanted or not moments.margins[moment]:
            break
        bits = moments.bits[moment].copy()
        for either in (False, True):
            bits[moments.weakest[moment]] = either
            hashes.add(_hash(bits.tobytes()))
    return hashes


def _moments(grid: NDArray[np.uint8], lag: int) -> _Moments:
    parts = []
    for start in range(0, len(grid), MOMENTS_AT_ONCE):
        changes = _changes(grid[start : start + MOMENTS_AT_ONCE + (CHANGES + 1) * lag - 1], lag)
        count = max(len(changes) - (CHANGES - 1) * lag, 0)
        sides = np.hstack([changes[n * lag :][:count] @ planes for n, planes in enumerate(PLANES)])
        distances = np.abs(sides)
        parts.append((sides > 0, distances.argmin(axis=1), np.partition(distances, 1)[:, 1]))
    return _Moments(*map(np.concatenate, zip(*parts, strict=True)))


def _changes(grid: NDArray[np.uint8], lag: int) -> NDArray[np.float64]:
    """From the mean of `lag` frames to the mean of the next, with changes of exposure taken out.

    They are zero where the picture rests, since idle cameras all rest alike.
    """
    sums = np.vstack([np.zeros(GRID_CELLS), grid]).cumsum(axis=0)
    means = (sums[lag:] - sums[:-lag]) / lag
    brightness = means.mean(axis=1, keepdims=True)
    scale = brightness.clip(min=BLACK_LEVEL)
    shapes = (means - brightness) / scale
    changes: NDArray[np.float64] = shapes[lag:] - shapes[:-lag]
    visible = np.abs(changes) > VISIBLE_CHANGE / scale[lag:]
    changes[np.count_nonzero(visible, axis=1) <= OVERLAY_CELLS] = 0
    return changes


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])
