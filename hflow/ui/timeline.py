"""An episode's log times as seconds on the page, with any long silence cut short.

Otherwise a clock that leapt ahead would squeeze the whole recording into the timeline's two ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hflow.episode.clock import Times, extent
from hflow.units import SECOND

LONGEST_SILENCE_NS, SHORTENED_S = 60 * SECOND, 1.0


@dataclass(frozen=True, eq=False)
class Timeline:
    start_ns: int
    elapsed_ns: Times
    """Since the start, at both ends of each stretch of messages."""
    shown_s: NDArray[np.float64]

    @classmethod
    def of(cls, streams: Sequence[Times]) -> Self:
        start_ns, end_ns, _ = extent(streams)
        times = np.unique(np.clip(np.concatenate([*streams, [start_ns]]), start_ns, end_ns))
        breaks = np.flatnonzero(np.diff(times) > LONGEST_SILENCE_NS)
        elapsed_ns = times[[0, *np.column_stack([breaks, breaks + 1]).flat, -1]] - start_ns
        lengths_s = np.diff(elapsed_ns) / SECOND
        lengths_s[1::2] = SHORTENED_S
        return cls(start_ns, elapsed_ns, np.cumsum([0, *lengths_s]))

    @property
    def duration_s(self) -> float:
        return float(self.shown_s[-1])

    def seconds(self, times_ns: ArrayLike) -> NDArray[np.float64]:
        elapsed_ns = np.asarray(times_ns, np.int64) - self.start_ns
        return np.asarray(np.interp(elapsed_ns, self.elapsed_ns, self.shown_s))

    def log_time(self, seconds: float) -> int:
        """The timeline's end is just past the last message, as a half-open span needs."""
        elapsed_ns = round(float(np.interp(seconds, self.shown_s, self.elapsed_ns)))
        return self.start_ns + elapsed_ns + (seconds >= self.duration_s)
