"""How much of the time hands are in view, and where their joints are."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hflow.episode import Episode
from hflow.models import sampling
from hflow.models.hand_tracking.finder import Hand, HandFinder
from hflow.models.mediapipe_wheel import HANDS
from hflow.steps import Evidence, Step, step
from hflow.store import local_path
from hflow.units import nanoseconds

STATES = ("no_hands", "one_hand", "two_hands")
SHARES = tuple(f"{state}_share" for state in STATES)


def hands(
    folder: str | os.PathLike[str],
    *,
    revision: str = HANDS.revision,
    every_s: float = 0.5,
    confidence: float = 0.5,
    cameras: sampling.Cameras = "*",
) -> Step:
    """Make a check that looks for up to two hands in a frame of each of the `cameras` `every_s`.

    `folder` holds MediaPipe's palm and landmark models, loose or in the publisher's wheel.
    `revision` identifies those files, and others are refused. `confidence` is the lowest score that
    counts as a hand.
    """
    sampling.require_durations(every_s=every_s)
    sampling.require_confidence(confidence)
    return step(
        "check",
        version=1,
        name="hands",
        model=f"mediapipe/hands@{revision}",
        parameters={
            "every_s": float(every_s),
            "confidence": confidence,
            "cameras": sampling.patterns_of(cameras),
        },
        setup={"finder": HandFinderLoader(local_path(folder), revision)},
        measures=SHARES,
        lower_is_worse=SHARES[1:],
    )(_find_hands)


@dataclass(frozen=True)
class HandFinderLoader:
    """Equal ones are called once in a worker, so steps share the models."""

    folder: Path
    revision: str

    def __call__(self) -> HandFinder:
        return HandFinder(*HANDS.read(self.folder, self.revision))


def _find_hands(
    episode: Episode,
    finder: HandFinder,
    *,
    every_s: float,
    confidence: float,
    cameras: sampling.Cameras,
) -> Evidence:
    if not (topics := sampling.cameras_of(episode, cameras)):
        return Evidence.not_measurable(sampling.NO_CAMERA)
    evidence, sightings = Evidence(), list[tuple[str, int, Hand]]()
    for topic in topics:
        spans = sampling.periods(episode.log_times(topic), nanoseconds(every_s))
        states = []
        for frame in sampling.frames_of(episode, topic, np.array(list(spans))):
            found = finder.find(frame.array, confidence)
            states.append((STATES[len(found)], frame.time_ns, spans[frame.time_ns]))
            sightings += [(topic, frame.time_ns, hand) for hand in found]
        _describe(evidence, topic, states)
    return evidence.attach("hand_landmarks.parquet", _as_table(sightings))


def _describe(evidence: Evidence, topic: str, states: list[sampling.Stretch]) -> None:
    if not states:
        evidence.cannot_measure(*SHARES, because=sampling.NO_FRAME, topic=topic)
        return
    for state, share in zip(STATES, SHARES, strict=True):
        evidence.measure(topic, **{share: sampling.share_of(state, states)})
    for state, start_ns, end_ns in sampling.joined(states):
        evidence.add_interval(state, start_ns, end_ns, topic=topic)


def _as_table(sightings: list[tuple[str, int, Hand]]) -> Any:
    import pyarrow as pa

    points = pa.list_(pa.list_(pa.float32()))
    columns = {"topic": pa.utf8(), "time_ns": pa.int64(), "side": pa.utf8()}
    columns |= {"confidence": pa.float32(), "landmarks_px": points, "landmarks_m": points}
    rows = [
        (topic, time_ns, hand.side, hand.confidence, hand.pixels.tolist(), hand.metres.tolist())
        for topic, time_ns, hand in sightings
    ]
    return pa.Table.from_pylist(
        [dict(zip(columns, row, strict=True)) for row in rows], pa.schema(columns)
    )
