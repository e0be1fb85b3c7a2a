"""A vendor of head-camera footage: one size, no burnt-in clock, faces found, and evidence.

docs/tutorial-vendor.md takes it from videos to a redacted delivery.
"""

from pathlib import Path

import numpy as np

import hflow
from hflow import checks, models

pipeline = hflow.Pipeline("egocentric", state="none", encoding=hflow.Encoding(preset="small"))


@pipeline.transform(version=1)
def for_delivery(
    episode: hflow.Episode, *, height: int = 480, overlay_share: float = 0.06
) -> hflow.Episode:
    """Blank the strip where the camera prints its clock. Both edits share one encode."""

    def blank_overlay(frame: hflow.Frame) -> np.ndarray:
        frame.array[: round(overlay_share * len(frame.array))] = 0
        return frame.array

    return episode.drop("/gps*").resize(height=height).map_frames(blank_overlay)


@pipeline.check(version=1, critical=True)
def long_enough(episode: hflow.Episode, *, least_s: float = 2.0) -> bool:
    """The clip is long enough to show an action."""
    return episode.duration_s >= least_s


@pipeline.label(version=1, uses=["camera_focus"])
def grade(episode: hflow.Episode, camera_focus: hflow.Evidence) -> dict[str, str]:
    """The price list's grade, from the worst camera."""
    shares = (camera_focus["blurred_share"] or {}).values()
    blurred = max((share for share in shares if share is not None), default=0)
    return {"grade": "A" if blurred < 0.05 else "B"}


pipeline.add(checks.contact_sheet)

# Download the detectors into this folder. Until then, an export with `--cover face` is refused.
DETECTORS = Path(__file__).with_name("models")
if DETECTORS.is_dir():
    pipeline.add(models.faces(DETECTORS))

pipeline.gate("overexposed", "overexposed_share < 0.2", if_unmeasurable="fail")
pipeline.gate("dropped_frames", "frame_rate_ratio > 0.95", if_unmeasurable="fail")
