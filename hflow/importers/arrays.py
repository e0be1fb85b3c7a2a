"""What formats of bare arrays leave unsaid: their rate, and which of the arrays are pictures."""

from typing import Any

from hflow.importers.interface import Options
from hflow.importers.recording import Recording

SMALLEST_PICTURE_SIDE = 16


def rate_of(stated: object, usual: float, options: Options, out: Recording) -> float:
    """The file's own rate, or else the user's, or else that of the format's own recorder."""
    if isinstance(stated, int | float) and stated > 0:
        return stated
    if options.fps is None:
        out.warn(f"no rate is stored, so {usual} Hz is assumed; `hflow import --fps` sets it")
    return options.fps or usual


def is_pictures(array: Any) -> bool:
    is_planar = array.ndim == 3 or (array.ndim == 4 and array.shape[3] in (1, 3, 4))
    return is_planar and min(array.shape[1:3]) >= SMALLEST_PICTURE_SIDE
