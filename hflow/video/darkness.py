"""What counts as a black picture, for the check and for the recorder's alert alike."""

import numpy as np
from numpy.typing import NDArray

BLACK_LEVEL, BLACK_CONTRAST = 32, 6
OVERLAY_CELLS = 4
"""Cells of the grid that a burnt-in clock or label may light up in a black picture."""


def looks_black(
    grids: NDArray[np.uint8], level: float = BLACK_LEVEL, contrast: float = BLACK_CONTRAST
) -> NDArray[np.bool_]:
    """Dark and featureless. Cells average sensor noise away, and keep a dim scene's shapes."""
    black = np.count_nonzero(grids > level, axis=1) <= OVERLAY_CELLS
    cells = np.sort(grids[black], axis=1)
    black[black] = cells[:, -1 - OVERLAY_CELLS] - cells[:, 0] <= contrast
    return np.asarray(black)
