"""Cameras that keep sending one picture."""

from hflow.checks.cameras.exposure import is_black
from hflow.checks.cameras.timeline import NO_CADENCE, NO_CAMERA, Timeline
from hflow.checks.spans import runs
from hflow.episode import Episode
from hflow.steps import Evidence, step

MEASURES = ("frozen_span_s", "repeated_frame_share")


@step("check", version=1, measures=MEASURES)
def camera_freezes(episode: Episode) -> Evidence:
    """Find the stretches in which a camera shows one picture."""
    if not episode.cameras:
        return Evidence.not_measurable(NO_CAMERA)
    evidence = Evidence()
    for topic in episode.cameras:
        signals = episode.signals(topic)
        timeline = Timeline(signals.times_ns)
        if not timeline.period_ns:
            evidence.cannot_measure(*MEASURES, because=NO_CADENCE, topic=topic)
            continue
        repeated = signals.repeat & ~is_black(signals)
        starts, ends = runs(repeated)
        evidence.measure(
            topic,
            frozen_span_s=timeline.longest_s(starts - 1, ends),
            repeated_frame_share=repeated.mean(),
        )
        timeline.mark(evidence, "frozen", topic, starts - 1, ends)
    return evidence
