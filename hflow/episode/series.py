"""Numbers over time, and their alignment to another clock."""

from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hflow.errors import NotFoundError, UsageError
from hflow.units import nanoseconds, typical_period_ns

Times = NDArray[np.int64]
Method = Literal["nearest", "previous", "linear"]
TOLERANCE_PERIODS = {"nearest": 1.0, "previous": 1.5, "linear": 1.5}


@dataclass(frozen=True, eq=False)
class Series:
    """A topic's numbers over time.

    `values` has a row for each of the `times_ns`, and a column for each of the `names`.
    """

    times_ns: Times = field(repr=False)
    names: tuple[str, ...]
    values: NDArray[np.float64] = field(repr=False)
    present: NDArray[np.bool_] = field(repr=False)
    """False where a message lacked the number. A NaN that is present was recorded as NaN."""

    def __len__(self) -> int:
        """The number of samples."""
        return len(self.times_ns)

    def __contains__(self, name: object) -> bool:
        """Whether there is a column called `name`."""
        return name in self.names

    def __getitem__(self, name: str) -> NDArray[np.float64]:
        """The column called `name`."""
        if name not in self.names:
            raise NotFoundError(f"the series has no {name!r}; it has {', '.join(self.names)}")
        return self.values[:, self.names.index(name)]

    def __repr__(self) -> str:
        return f"<Series: {len(self):,} samples of {', '.join(self.names) or 'nothing'}>"

    def at(
        self, times_ns: ArrayLike, method: Method = "nearest", tolerance_s: float | None = None
    ) -> "Series":
        """Resample the series at `times_ns`. A time with no sample within `tolerance_s` is NaN.

        Each column is aligned on the samples that have it. The `method` "linear" needs the samples
        on both sides to be within the tolerance, which by default follows the column's own period.
        """
        wanted = as_times(times_ns)
        values = np.full((len(wanted), len(self.names)), np.nan)
        present = np.zeros(values.shape, bool)
        for column, has in enumerate(self.present.T):
            times, samples = self.times_ns[has], self.values[has, column]
            before, after, found = neighbours(times, wanted, method, tolerance_s)
            before, after = before[found], after[found]
            share = (wanted[found] - times[before]) / np.maximum(times[after] - times[before], 1)
            with np.errstate(invalid="ignore"):
                between = samples[before] + share * (samples[after] - samples[before])
            values[found, column] = np.where(before == after, samples[before], between)
            present[:, column] = found
        return Series(wanted, self.names, values, present)


def as_times(times_ns: ArrayLike) -> Times:
    times = np.asarray(times_ns)
    if times.ndim != 1 or (times.size and times.dtype.kind not in "iu"):
        raise UsageError("times_ns must be a flat sequence of integer nanoseconds")
    return times.astype(np.int64)


def neighbours(
    times: Times, wanted: Times, method: Method, tolerance_s: float | None
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.bool_]]:
    """For each wanted time: the two samples to use, and whether they are close enough.

    The two differ only where "linear" falls between samples.
    """
    if method not in get_args(Method):
        raise UsageError(f"method {method!r} is unknown; use {', '.join(get_args(Method))}")
    if not len(times):
        nowhere = np.zeros(len(wanted), np.intp)
        return nowhere, nowhere, np.zeros(len(wanted), bool)
    tolerance = TOLERANCE_PERIODS[method] * typical_period_ns(times)
    if tolerance_s is not None:
        tolerance = nanoseconds(tolerance_s)
    following = np.searchsorted(times, wanted, "right")
    before, after = np.maximum(following - 1, 0), np.minimum(following, len(times) - 1)
    age, wait = wanted - times[before], times[after] - wanted
    if method == "nearest":
        nearest = np.where(np.abs(age) <= np.abs(wait), before, after)
        return nearest, nearest, np.abs(times[nearest] - wanted) <= tolerance
    recent = (age >= 0) & (age <= tolerance)
    if method == "previous":
        return before, before, recent
    exact = age == 0
    return before, np.where(exact, before, after), exact | recent & (wait > 0) & (wait <= tolerance)
