"""PyAV 15, which LeRobot requires, is enough to read with. To write video takes PyAV 18.

The older one cannot scale with the same result on every processor, which stored files and
evidence rely on, and it does not say whether a frame is HDR.
"""

from typing import Any

import av
from av.video.reformatter import Interpolation

from hflow.errors import UsageError

NEEDED = 18
IS_OLD = int(av.__version__.split(".")[0]) < NEEDED


def require_current_pyav(purpose: str) -> None:
    if IS_OLD:
        raise UsageError(
            f"{purpose} needs PyAV {NEEDED} or newer, and this environment has {av.__version__}. "
            "That is enough to read, curate and train. For the rest, install hflow in an "
            "environment without LeRobot, or run `pip install --upgrade av` if this one has none."
        )


def scaling(method: Interpolation, *, exactly: bool, full_chroma: bool = False) -> dict[str, Any]:
    """Arguments of `reformat`, which make it use one thread."""
    if IS_OLD:
        return {"interpolation": method}
    if exactly:
        method |= Interpolation.BITEXACT | Interpolation.ACCURATE_RND
    if exactly and full_chroma:
        method |= Interpolation.FULL_CHR_H_INT
    return {"interpolation": method, "threads": 1}
