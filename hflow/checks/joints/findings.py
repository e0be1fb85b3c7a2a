"""Stretches in which something is wrong with a joint, and how they become intervals."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hflow.checks.spans import runs
from hflow.checks.topics import MOST_INTERVALS, Times
from hflow.steps import Evidence


class Finding(NamedTuple):
    start_ns: int
    end_ns: int
    size: float
    """Ranks it among findings of its kind."""
    detail: str


def above(times_ns: Times, values: NDArray[np.float64], limit: float, detail: str) -> list[Finding]:
    """The stretches with the highest peaks over a limit. The peak follows the detail."""
    starts, ends = runs(values > limit)
    peaks = np.maximum.reduceat(values, starts)
    return [
        Finding(*span_of(times_ns, starts[at], ends[at]), peaks[at], f"{detail} {peaks[at]:.3g}")
        for at in np.argsort(-peaks)[:MOST_INTERVALS]
    ]


def span_of(times_ns: Times, start: int | np.integer, end: int | np.integer) -> tuple[int, int]:
    """The half-open span of log time that holds the samples `start:end`."""
    return int(times_ns[start]), int(times_ns[end - 1]) + 1


def add_largest(
    evidence: Evidence, name: str, topic: str | None, findings: Iterable[Finding]
) -> None:
    largest = sorted(findings, key=lambda finding: -finding.size)[:MOST_INTERVALS]
    for start_ns, end_ns, _, detail in sorted(largest):
        evidence.add_interval(name, start_ns, end_ns, topic=topic, detail=detail)
