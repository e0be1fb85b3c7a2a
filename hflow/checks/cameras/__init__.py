"""Checks of cameras. They are NumPy over each camera's signals, and never decode a frame."""

from hflow.checks.cameras.blockage import camera_blockage
from hflow.checks.cameras.exposure import camera_exposure
from hflow.checks.cameras.focus import camera_focus
from hflow.checks.cameras.freezes import camera_freezes
from hflow.checks.cameras.rate import camera_rate
from hflow.checks.cameras.shake import camera_shake

DEFAULT_GATES = {
    "black_video": "black_span_s < 0.9 AND black_share < 0.9",
    "frozen_video": "frozen_span_s < 0.9",
    "stalled_video": "stalled_span_s < 2",
}
"""What holds for a sound episode. A fault of 1 s can measure a frame less, hence 0.9.

A stall gets longer, as it shows no false picture, and recorders do not end all streams at once.
"""

__all__ = [
    "DEFAULT_GATES",
    "camera_blockage",
    "camera_exposure",
    "camera_focus",
    "camera_freezes",
    "camera_rate",
    "camera_shake",
]
