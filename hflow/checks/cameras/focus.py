"""Pictures that are blurred."""

import numpy as np

from hflow.checks.cameras.exposure import is_black
from hflow.checks.cameras.timeline import NO_CAMERA, Timeline
from hflow.checks.spans import runs
from hflow.episode import Episode
from hflow.steps import Evidence, step

MEASURES = ("sharpness", "blurred_share")


@step("check", version=1, measures=MEASURES, lower_is_worse=["sharpness"])
def camera_focus(episode: Episode, *, blurred_below: float = 0.5) -> Evidence:
    """Find blurred frames."""
    if not episode.cameras:
        return Evidence.not_measurable(NO_CAMERA)
    evidence = Evidence()
    for topic in episode.cameras:
        signals = episode.signals(topic)
        judged = ~is_black(signals)
        if not judged.any():
            evidence.cannot_measure(*MEASURES, because="no frame shows an edge", topic=topic)
            continue
        usual = np.median(signals.sharpness[judged])
        blurred = judged & (signals.sharpness < blurred_below * usual)
        evidence.measure(topic, sharpness=usual, blurred_share=blurred.mean())
        Timeline(signals.times_ns).mark(evidence, "blurred", topic, *runs(blurred))
    return evidence
