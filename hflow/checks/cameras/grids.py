"""Comparing pictures by their 8x8 grids, in which sensor noise averages out."""

import numpy as np
from numpy.typing import NDArray

from hflow.checks.cameras.exposure import OVERLAY_CELLS

Grids = NDArray[np.uint8]
Mask = NDArray[np.bool_]


def alike(grids: Grids, others: Grids) -> Mask:
    """Whether each pair is equal, but for rounding and a burnt-in clock."""
    differing = np.abs(grids.astype(np.int16) - others) > 1
    return np.asarray(np.count_nonzero(differing, axis=1) <= OVERLAY_CELLS)


def mean_changes(grids: Grids) -> NDArray[np.float64]:
    """The mean change of the cells since the frame before, in levels. It is 0 for the first."""
    return np.append(0, np.abs(np.diff(grids.astype(np.int16), axis=0)).mean(axis=1))


def beyond_lighting(before: Grids, after: Grids) -> NDArray[np.float64]:
    """The change of each cell between two grids that no gain and offset explain."""
    old, new = before - before.mean(), after - after.mean()
    return np.asarray(new - old * (old @ new) / max(old @ old, 1))
