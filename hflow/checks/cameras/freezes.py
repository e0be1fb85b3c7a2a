"""Cameras that keep sending one picture.

A still scene looks much the same, and a video encoder can leave it exactly the same. So a
motionless stretch is called frozen only on one of two proofs:

- Frames that were coded apart from each other are identical, which a sensor's noise never allows.
- It begins or ends as no real motion does. This proof outlasts further coding: see `jumps`.
"""

from functools import partial

import numpy as np

from hflow.checks.cameras.exposure import is_black
from hflow.checks.cameras.grids import Mask, alike
from hflow.checks.cameras.jumps import Jumps
from hflow.checks.cameras.timeline import NO_CADENCE, NO_CAMERA, Positions, Timeline
from hflow.checks.cameras.witnesses import Witnesses
from hflow.checks.findings import runs
from hflow.episode import Episode, NamedRoles, Signals
from hflow.steps import Evidence, step

MEASURES = ("frozen_span_s", "motionless_span_s", "repeated_frame_share")
SHORTEST_INTERVAL_S = 0.2


@step("check", version=2, measures=MEASURES)
def camera_freezes(
    episode: Episode,
    *,
    motionless_share: float = 0.01,
    jump_ratio: float = 2.0,
    roles: NamedRoles | None = None,
) -> Evidence:
    """Find the stretches in which a camera shows one picture. Black ones do not count.

    A frame is motionless if at most `motionless_share` of it changed, as under a burnt-in clock.
    A jump is `jump_ratio` times the largest change between the frames that follow it.

    The pipeline supplies `roles`.
    """
    if not episode.cameras:
        return Evidence.not_measurable(NO_CAMERA)
    evidence, witnesses = Evidence(), Witnesses(episode, roles)
    for topic in episode.cameras:
        signals = episode.signals(topic)
        timeline = Timeline(signals.times_ns)
        if not timeline.period_ns:
            evidence.cannot_measure(*MEASURES, because=NO_CADENCE, topic=topic)
            continue
        lit = ~is_black(signals)
        motionless = lit & _motionless(signals, motionless_share)
        frozen = (lit & signals.repeat) | (motionless & _before_a_repeat(signals))
        jumps = Jumps(signals, timeline, motionless, jump_ratio, partial(witnesses.of, topic))
        starts, ends = _showings(motionless)
        notable = timeline.durations_s(starts, ends) >= SHORTEST_INTERVAL_S
        for start, end in zip(starts[notable].tolist(), ends[notable].tolist(), strict=True):
            if (first := jumps.frozen_from(start, end)) is not None:
                frozen[first + 1 : end] = True
        starts, ends = _showings(frozen)
        evidence.measure(
            topic,
            frozen_span_s=timeline.longest_s(starts, ends),
            motionless_span_s=timeline.longest_s(*_showings(motionless | frozen)),
            repeated_frame_share=np.mean(lit & (signals.change == 0)),
        )
        notable = timeline.durations_s(starts, ends) >= SHORTEST_INTERVAL_S
        timeline.mark(evidence, "frozen", topic, starts[notable], ends[notable])
    return evidence


def _showings(unchanged: Mask) -> tuple[Positions, Positions]:
    """Runs of frames that are like the one before, each with the frame that began it."""
    starts, ends = runs(unchanged[1:])
    return starts, ends + 1


def _motionless(signals: Signals, share: float) -> Mask:
    """Frames that are like the one before, and like the last of their run: a creep is motion."""
    quiet = signals.changed_share <= share
    if signals.predicted.any():  # a keyframe renews every pixel's noise, which the grid evens out
        keyframes = np.flatnonzero(~signals.predicted[1:]) + 1
        quiet[keyframes] |= alike(signals.grid[keyframes], signals.grid[keyframes - 1])
    starts, ends = runs(quiet)
    quiet[quiet] = alike(signals.grid[quiet], signals.grid[np.repeat(ends - 1, ends - starts)])
    return quiet


def _before_a_repeat(signals: Signals) -> Mask:
    """In video, the frames from a keyframe up to the next, where that one repeats it."""
    standalone = np.flatnonzero(~signals.predicted)
    following = np.searchsorted(standalone, np.arange(len(signals)))
    return np.asarray(np.append(signals.repeat[standalone], False)[following])
