"""Lenses with something in front of them, such as a finger, a cable or a cloth.

What is that near is out of focus, so it shows as an even shading without any shape.
"""

import numpy as np
from numpy.typing import NDArray

from hflow.checks.cameras.exposure import CLIPPED_SHARE, is_black
from hflow.checks.cameras.focus import BLURRED_BELOW
from hflow.checks.cameras.grids import Grids
from hflow.checks.cameras.timeline import NO_CAMERA, NO_FRAMES, Timeline
from hflow.checks.findings import runs
from hflow.episode import Episode
from hflow.steps import Evidence, step

MEASURES = ("blocked_span_s", "blocked_share")
SHORTEST_S = 0.3
EVEN_LEVELS = 2
"""How far four neighbouring cells may be from an even slope."""
ABOVE_USUAL = 0.3
"""A plain wall or table is shapeless all the time, so a blockage must add this share to it."""
WHOLE = 0.95


@step("check", version=1, measures=MEASURES)
def camera_blockage(episode: Episode, *, shapeless_share: float = 0.6) -> Evidence:
    """Find where something blocks a camera.

    A frame is blocked if at least `shapeless_share` of it shows no detail, although it is neither
    black nor white.
    """
    if not episode.cameras:
        return Evidence.not_measurable(NO_CAMERA)
    evidence = Evidence()
    for topic in episode.cameras:
        signals = episode.signals(topic)
        if not len(signals):
            evidence.cannot_measure(*MEASURES, because=NO_FRAMES, topic=topic)
            continue
        shapeless = _shapeless_shares(signals.grid)
        usual = np.sort(shapeless)[len(shapeless) // 5]
        blocked = shapeless >= max(shapeless_share, usual + ABOVE_USUAL)
        blocked |= (shapeless >= max(shapeless_share, WHOLE)) & ~(signals.sharpness > BLURRED_BELOW)
        blocked &= ~is_black(signals) & (signals.bright_share < CLIPPED_SHARE)
        timeline = Timeline(signals.times_ns)
        starts, ends = runs(blocked)
        notable = timeline.durations_s(starts, ends) >= SHORTEST_S
        starts, ends = starts[notable], ends[notable]
        evidence.measure(
            topic,
            blocked_span_s=timeline.longest_s(starts, ends),
            blocked_share=(ends - starts).sum() / len(signals),
        )
        timeline.mark(evidence, "blocked", topic, starts, ends)
    return evidence


def _shapeless_shares(grids: Grids) -> NDArray[np.float64]:
    """For each frame, the share of its squares of four cells that are evenly shaded."""
    cells = grids.reshape(-1, 8, 8).astype(np.int16)
    unevenness = np.abs(np.diff(np.diff(cells, axis=1), axis=2))
    return np.asarray((unevenness <= EVEN_LEVELS).mean(axis=(1, 2)))
