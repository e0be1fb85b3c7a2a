"""Pictures that are black or burnt out. The recorder's alert goes by the same rule."""

import numpy as np
from numpy.typing import NDArray

from hflow.checks.cameras.timeline import NO_CAMERA, NO_FRAMES, Timeline
from hflow.checks.findings import runs
from hflow.episode import Episode, Signals
from hflow.steps import Evidence, step

BLACK_LEVEL, BLACK_CONTRAST = 32, 6
CLIPPED_SHARE = 0.3
OVERLAY_CELLS = 4
"""Cells of the grid that a burnt-in clock or label may light up in a black picture."""
MEASURES = ("black_span_s", "black_share", "overexposed_share")


def looks_black(
    grids: NDArray[np.uint8], level: float = BLACK_LEVEL, contrast: float = BLACK_CONTRAST
) -> NDArray[np.bool_]:
    """Dark and featureless. Cells average sensor noise away, and keep a dim scene's shapes."""
    black = np.count_nonzero(grids > level, axis=1) <= OVERLAY_CELLS
    cells = np.sort(grids[black], axis=1)
    black[black] = cells[:, -1 - OVERLAY_CELLS] - cells[:, 0] <= contrast
    return np.asarray(black)


@step("check", version=1, measures=MEASURES)
def camera_exposure(
    episode: Episode,
    *,
    black_level: float = BLACK_LEVEL,
    black_contrast: float = BLACK_CONTRAST,
    clipped_share: float = CLIPPED_SHARE,
) -> Evidence:
    """Find black frames, and frames in which `clipped_share` of the pixels are white.

    A black frame is nearly all at most `black_level` bright, and varies by at most `black_contrast`
    levels.
    """
    if not episode.cameras:
        return Evidence.not_measurable(NO_CAMERA)
    evidence = Evidence()
    for topic in episode.cameras:
        signals = episode.signals(topic)
        if not len(signals):
            evidence.cannot_measure(*MEASURES, because=NO_FRAMES, topic=topic)
            continue
        timeline = Timeline(signals.times_ns)
        black = is_black(signals, black_level, black_contrast)
        overexposed = signals.bright_share >= clipped_share
        evidence.measure(
            topic,
            black_span_s=timeline.longest_s(*runs(black)),
            black_share=black.mean(),
            overexposed_share=overexposed.mean(),
        )
        timeline.mark(evidence, "black", topic, *runs(black))
        timeline.mark(evidence, "overexposed", topic, *runs(overexposed))
    return evidence


def is_black(
    signals: Signals, level: float = BLACK_LEVEL, contrast: float = BLACK_CONTRAST
) -> NDArray[np.bool_]:
    """Dark and featureless, but for an overlay that stays in its place."""
    lit, black = signals.grid > level, looks_black(signals.grid, level, contrast)
    for start, end in zip(*runs(black), strict=True):
        if np.count_nonzero(lit[start:end].any(axis=0)) > 2 * OVERLAY_CELLS:
            black[start:end] = ~lit[start:end].any(axis=1)  # what travels is no overlay
    return np.asarray(black)
