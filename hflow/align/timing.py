"""The rule of alignment, on times alone.

Where the leading stream runs at the rate asked for, or at a multiple of it, its samples are the
rows. Otherwise rows are evenly spaced. Every stream gives each row its nearest sample, unless it is
asked for the previous one. A row with no sample near it holds the last one before it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hflow.checks.cadence import GAP_PERIODS, RATE_TOLERANCE, Cadence
from hflow.episode.series import Method, Times, neighbours
from hflow.units import MILLISECOND, SECOND

NEAR_PERIODS = 0.75
"""Half a period, and room for jitter."""
SHORTEST_GAP_NS = 200 * MILLISECOND
SLOWEST_BEAT_NS = 250 * MILLISECOND
"""A slower stream reports events, and the nearest of those may not have happened yet."""
CATCHING_UP = 8
"""Samples within which a stream that was merely late is on time again."""
BURSTY_SHARE = 0.1


@dataclass(frozen=True)
class Picks:
    """The sample that one stream gives to each row."""

    positions: NDArray[np.intp]
    errors_ns: Times
    is_held: NDArray[np.bool_]

    @property
    def repeated(self) -> int:
        return int((np.diff(self.positions) == 0).sum())

    @property
    def dropped(self) -> int:
        """Samples that are passed over between the first row and the last."""
        return int(np.maximum(np.diff(self.positions) - 1, 0).sum())


@dataclass(frozen=True)
class StreamClock:
    """When a stream has samples, seen from rows that come `fps` times a second."""

    times_ns: Times
    fps: float

    @cached_property
    def _period_ns(self) -> float:
        return max(min(Cadence(self.times_ns).beat_ns, SLOWEST_BEAT_NS), SECOND / self.fps)

    @property
    def reach_ns(self) -> int:
        """How far from a row a sample still counts as near."""
        return round(NEAR_PERIODS * self._period_ns)

    @property
    def longest_wait_ns(self) -> float:
        """Any longer silence is a gap."""
        return max(GAP_PERIODS * self._period_ns, SHORTEST_GAP_NS)

    def gaps(self) -> list[tuple[int, int]]:
        """The times of the samples on both sides of each silence that is more than a hiccup."""
        before = np.flatnonzero(np.diff(self.times_ns) > self.longest_wait_ns)
        return [(int(self.times_ns[at]), int(self.times_ns[at + 1])) for at in before]

    def samples_before(self, row_ns: int) -> int:
        """How many come before the one that a row at this time would get."""
        half_ns = int(min(Cadence(self.times_ns).period_ns, self._period_ns) / 2)
        return int(np.searchsorted(self.times_ns, row_ns - half_ns))

    def pick(self, rows_ns: Times, method: Method = "nearest") -> Picks:
        nearest, _, is_near = neighbours(self.times_ns, rows_ns, "nearest", self.reach_ns / SECOND)
        previous, *_ = neighbours(self.times_ns, rows_ns, "previous", None)
        if method == "previous":
            return Picks(previous, self._errors(previous, rows_ns), ~is_near)
        positions = np.maximum.accumulate(np.where(is_near, nearest, previous))
        # Out of phase with the rows, jitter would make the nearest sample skip and repeat.
        in_turn = np.arange(len(rows_ns))
        in_turn += int(np.median(positions - in_turn))
        fits = in_turn[0] >= 0 and in_turn[-1] < len(self.times_ns)
        if fits and self._runs_at_rate and self._errors(in_turn, rows_ns).max() <= self.reach_ns:
            positions, is_near = in_turn, np.ones_like(is_near)
        return Picks(positions, self._errors(positions, rows_ns), ~is_near)

    def rows(self, start_ns: int, end_ns: int) -> Times:
        """The times of the rows that this stream leads, from `start_ns` up to `end_ns` itself."""
        times = self.times_ns[(self.times_ns >= start_ns) & (self.times_ns <= end_ns)]
        if len(times) < 2:
            return times
        period_ns, elapsed_ns = SECOND / self.fps, int(times[-1] - times[0])
        stride = max(round(self.rate_hz / self.fps), 1)
        own: Times = _completed(times, period_ns / stride)[::stride]
        since_ns = own - own[0]
        drift_ns = np.abs(since_ns - np.arange(len(own)) * period_ns)
        if (drift_ns <= GAP_PERIODS * period_ns + RATE_TOLERANCE * since_ns).all() and (
            is_close(self.rate_hz, stride * self.fps)
        ):
            return own
        slack_ns = SECOND / max(self.rate_hz, self.fps) / 2
        even: Times = np.rint(np.arange(0, elapsed_ns + slack_ns, period_ns)).astype(np.int64)
        even += times[0]
        return even

    @cached_property
    def rate_hz(self) -> float:
        return rate_of(self.times_ns)

    @property
    def _runs_at_rate(self) -> bool:
        return is_close(self.rate_hz, self.fps)

    def _errors(self, positions: NDArray[np.intp], rows_ns: Times) -> Times:
        errors: Times = np.abs(self.times_ns[positions] - rows_ns)
        return errors


def rate_of(times_ns: Times) -> float:
    """The rate that a stream is set to, whatever it has lost. Zero if it cannot be told."""
    cadence = Cadence(times_ns)
    if not cadence.period_ns:
        return 0.0
    if cadence.is_regular and cadence.beat_ns < 1.25 * cadence.period_ns:
        beats = len(_completed(times_ns, cadence.beat_ns, up_to=CATCHING_UP)) - 1
        waits_ns = np.minimum(cadence.waits_ns, (CATCHING_UP + 1) * cadence.beat_ns)
        return float(beats * SECOND / waits_ns.sum())
    return SECOND / cadence.period_ns


def comes_in_bursts(times_ns: Times) -> bool:
    cadence = Cadence(times_ns)
    is_hasty = cadence.waits_ns < cadence.period_ns / 2
    return bool(is_hasty.sum() > BURSTY_SHARE * len(times_ns))


def spaced_by_stamps(logged_ns: Times, stamps_ns: Times) -> Times:
    """As if each message had come with the least delay seen, if the stamps keep better time."""
    stamps_ns = np.sort(stamps_ns)
    has_same_pace = 0.8 * np.ptp(logged_ns) < np.ptp(stamps_ns) < 1.25 * np.ptp(logged_ns)
    if not (has_same_pace and np.diff(stamps_ns).std() < np.diff(logged_ns).std()):
        return logged_ns
    return stamps_ns + int((logged_ns - stamps_ns).min())


def is_close(rate_hz: float, fps: float) -> bool:
    return abs(rate_hz - fps) <= RATE_TOLERANCE * fps


def plainest(rate_hz: float) -> float:
    """30 for 29.97, and 12.5 for 12.49."""
    rounded = (round(rate_hz, digits or None) for digits in range(9))
    return next((fps for fps in rounded if is_close(rate_hz, fps)), rate_hz)


def _completed(times_ns: Times, period_ns: float, up_to: int | None = None) -> Times:
    """The times, with those of lost samples put in between. A late sample is not a lost one."""
    lateness = (times_ns - times_ns[0]) / period_ns - np.arange(len(times_ns))
    ahead = np.pad(lateness, (0, CATCHING_UP), "edge")
    lasting = sliding_window_view(ahead, CATCHING_UP + 1).min(axis=1)
    counts = 1 + np.floor(np.diff(lasting) + 1 - NEAR_PERIODS).clip(0, up_to).astype(np.intp)
    earlier = np.repeat(np.arange(len(counts)), counts)
    share = (np.arange(len(earlier)) - (np.cumsum(counts) - counts)[earlier]) / counts[earlier]
    between = times_ns[earlier] + np.rint(share * np.diff(times_ns)[earlier]).astype(np.int64)
    return np.append(between, times_ns[-1])
