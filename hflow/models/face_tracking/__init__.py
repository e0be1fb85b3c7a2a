"""Where faces are in each camera, as boxes over time that an export can cover."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hflow.episode import Episode
from hflow.errors import PipelineError
from hflow.models import sampling
from hflow.models.face_tracking import tracks
from hflow.models.face_tracking.finder import Face, FaceFinder
from hflow.models.mediapipe_wheel import FACES
from hflow.steps import Evidence, Step, step
from hflow.steps.boxes import NO_TRACK
from hflow.store import local_path
from hflow.units import nanoseconds

FACE, UNSEARCHED, NO_FACE = "face", "face_unsearched", "no_face"
SHARES = {FACE: "face_share", UNSEARCHED: "face_unsearched_share"}
LEAST_SMALLEST_PX = 8


def faces(
    folder: str | os.PathLike[str],
    *,
    revision: str = FACES.revision,
    every_s: float = 0.1,
    confidence: float = 0.65,
    smallest_px: int = 24,
    margin: float = 0.5,
    hold_s: float = 0.5,
    bridge_s: float = 2.0,
    cameras: sampling.Cameras = "*",
) -> Step:
    """Make a check that tracks faces, and stores boxes called "face" for an export to cover.

    - `folder` holds MediaPipe's two face detectors, loose or in the publisher's wheel. `revision`
      identifies those files, and others are refused.
    - A frame of each of the `cameras` is searched `every_s`, for faces from about `smallest_px`
      high.
    - `confidence` is the score that a track must reach once.
    - A box is wider than its face by `margin` of it on each side. It is held for `hold_s` before a
      face is found and after it is lost, and throughout a loss of up to `bridge_s`.
    """
    settings = {
        "every_s": every_s,
        "confidence": confidence,
        "margin": margin,
        "hold_s": hold_s,
        "bridge_s": bridge_s,
    }
    _require_sound(smallest_px=smallest_px, **settings)
    return step(
        "check",
        version=1,
        name="faces",
        model=f"mediapipe/faces@{revision}",
        parameters={
            **{name: float(value) for name, value in settings.items()},
            "smallest_px": smallest_px,
            "cameras": sampling.patterns_of(cameras),
        },
        setup={"finder": FaceFinderLoader(local_path(folder), revision)},
        measures=tuple(SHARES.values()),
    )(_find_faces)


def _require_sound(confidence: float, smallest_px: int, margin: float, **seconds: float) -> None:
    sampling.require_durations(**seconds)
    sampling.require_confidence(confidence)
    if not isinstance(smallest_px, int) or smallest_px < LEAST_SMALLEST_PX:
        raise PipelineError(
            f"smallest_px must be a whole number, {LEAST_SMALLEST_PX} or more, "
            f"and not {smallest_px!r}"
        )
    if not isinstance(margin, int | float) or not 0 <= margin <= 5:
        raise PipelineError(f"margin must be a share of the face's size, 0 to 5, not {margin!r}")


@dataclass(frozen=True)
class FaceFinderLoader:
    """Equal ones are called once in a worker, so steps share the models."""

    folder: Path
    revision: str

    def __call__(self) -> FaceFinder:
        return FaceFinder(*FACES.read(self.folder, self.revision))


def _find_faces(
    episode: Episode,
    finder: FaceFinder,
    *,
    every_s: float,
    confidence: float,
    smallest_px: int,
    margin: float,
    hold_s: float,
    bridge_s: float,
    cameras: sampling.Cameras,
) -> Evidence:
    # `Pipeline.add` can give a step other settings than it was made with.
    _require_sound(
        confidence, smallest_px, margin, every_s=every_s, hold_s=hold_s, bridge_s=bridge_s
    )
    if not (topics := sampling.cameras_of(episode, cameras)):
        return Evidence.not_measurable(sampling.NO_CAMERA)
    evidence = Evidence()
    for topic in topics:
        spans = _sampled_spans(episode.log_times(topic), nanoseconds(every_s))
        seen, size = dict[int, list[Face]](), np.zeros(2)
        for frame in sampling.frames_of(episode, topic, np.array(list(spans))):
            seen[frame.time_ns] = finder.find(frame.array, smallest_px)
            size = np.maximum(size, frame.array.shape[1::-1])
        if not seen:  # It gets no boxes, so an export does not take it for searched.
            evidence.cannot_measure(*SHARES.values(), because=sampling.NO_FRAME, topic=topic)
            continue
        searched_ns = list(seen)
        found_tracks = tracks.tracks_of(seen, confidence, margin, nanoseconds(bridge_s))
        boxes = [
            (start_ns, end_ns, *corners.clip(0, size).ravel(), number)
            for number, track in enumerate(found_tracks)
            for start_ns, end_ns, corners in tracks.boxes_of(
                track, searched_ns, nanoseconds(hold_s)
            )
            if (np.diff(corners.clip(0, size), axis=0) >= 1).all()
        ]
        boxes += [(*span, 0, 0, *size, NO_TRACK) for span in _unsearched(spans, searched_ns)]
        evidence.add_boxes(FACE, topic, boxes)
        _describe(evidence, topic, _states(spans, searched_ns, found_tracks))
    return evidence


def _sampled_spans(times_ns: sampling.Times, every_ns: int) -> dict[int, int]:
    """The end of each sampled frame's span, by its time.

    The last frame is among them, and so is the last before each silence of the camera.
    """
    spans = sampling.periods(times_ns, every_ns)
    for start_ns, end_ns in list(spans.items()):
        if end_ns not in spans:
            last_ns = int(times_ns[np.searchsorted(times_ns, end_ns) - 1])
            spans |= {start_ns: last_ns} | {last_ns: end_ns}
    return dict(sorted(spans.items()))


def _unsearched(spans: dict[int, int], searched_ns: list[int]) -> Iterator[tuple[int, int]]:
    """Around each sample that was not decoded, all the time between the two that were."""
    starts_ns = [min(spans), *(time_ns + 1 for time_ns in searched_ns)]
    ends_ns = [*searched_ns, max(spans.values())]
    for gap in np.unique(np.searchsorted(searched_ns, list(spans.keys() - searched_ns))):
        yield starts_ns[gap], ends_ns[gap]


def _states(
    spans: dict[int, int], searched_ns: list[int], found: list[tracks.Track]
) -> list[sampling.Stretch]:
    """A face is in view from its track's first sighting to its last."""
    states = dict.fromkeys(searched_ns, NO_FACE)
    for track in found:
        states |= dict.fromkeys(searched_ns[track[0].sample : track[-1].sample + 1], FACE)
    return [(states.get(start, UNSEARCHED), start, end) for start, end in spans.items()]


def _describe(evidence: Evidence, topic: str, states: list[sampling.Stretch]) -> None:
    for state, share in SHARES.items():
        evidence.measure(topic, **{share: sampling.share_of(state, states)})
    for state, start_ns, end_ns in sampling.joined(states):
        if state in SHARES:
            evidence.add_interval(state, start_ns, end_ns, topic=topic)
