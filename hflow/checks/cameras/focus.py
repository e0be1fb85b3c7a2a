"""Pictures that are blurred, by the lens or by movement."""

import numpy as np

from hflow.checks.cameras.exposure import is_black
from hflow.checks.cameras.timeline import NO_CAMERA, Timeline
from hflow.checks.findings import runs
from hflow.episode import Episode
from hflow.steps import Evidence, step

MEASURES = ("sharpness", "blurred_share")
BLURRED_BELOW = 0.56


@step("check", version=1, measures=MEASURES, lower_is_worse=["sharpness"])
def camera_focus(episode: Episode, *, blurred_below: float = BLURRED_BELOW) -> Evidence:
    """Measure each camera's median sharpness, and find the frames under `blurred_below`."""
    if not episode.cameras:
        return Evidence.not_measurable(NO_CAMERA)
    evidence = Evidence()
    for topic in episode.cameras:
        signals = episode.signals(topic)
        judged = np.isfinite(signals.sharpness) & ~is_black(signals)
        if not judged.any():
            evidence.cannot_measure(*MEASURES, because="no frame shows an edge", topic=topic)
            continue
        blurred = judged & (signals.sharpness < blurred_below)
        evidence.measure(
            topic, sharpness=np.median(signals.sharpness[judged]), blurred_share=blurred.mean()
        )
        Timeline(signals.times_ns).mark(evidence, "blurred", topic, *runs(blurred))
    return evidence
