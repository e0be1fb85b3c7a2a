"""Which cameras and frames a model is shown. Video is decoded from the keyframe before each."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hflow.episode import Episode, Frame
from hflow.errors import PipelineError

Times = NDArray[np.int64]
Cameras = str | Sequence[str]
"""Topics, or patterns such as "/head/*"."""
Stretch = tuple[str, int, int]
"""A state, and the half-open span of log time in which it holds."""

NO_CAMERA = "the episode has no such camera"
NO_FRAME = "no sampled frame could be decoded"


def patterns_of(cameras: Cameras) -> list[str]:
    patterns = [cameras] if isinstance(cameras, str) else cameras
    if not (isinstance(patterns, list | tuple) and {type(each) for each in patterns} == {str}):
        raise PipelineError(f"cameras must be a topic, a pattern or a list, not {cameras!r}")
    return list(patterns)


def cameras_of(episode: Episode, cameras: Cameras) -> list[str]:
    patterns = patterns_of(cameras)  # `Pipeline.add` can give a step others than it was made with
    return [
        topic
        for topic in episode.cameras
        if episode.topics[topic].count
        and any(topic == pattern or fnmatchcase(topic, pattern) for pattern in patterns)
    ]


def spread(times_ns: Times, count: int) -> Times:
    """The first, the last, and others evenly between. Of one, the last, where a task has ended."""
    places = np.linspace(len(times_ns) - 1, 0, min(count, len(times_ns)))
    return np.unique(times_ns[places.round().astype(np.intp)])


def periods(times_ns: Times, period_ns: int) -> dict[int, int]:
    """The end of each period in which there are frames, by the time of its first frame.

    One ends where the next starts, unless the camera was silent for a period or more in between.
    """
    _, firsts = np.unique((times_ns - times_ns[0]) // period_ns, return_index=True)
    frame_ns = int(np.median(np.diff(times_ns))) if len(times_ns) > 1 else 0
    starts_ns = times_ns[firsts]
    ends_ns = times_ns[np.append(firsts[1:], len(times_ns)) - 1] + max(frame_ns, 1)
    ends_ns[:-1] = np.where(starts_ns[1:] - ends_ns[:-1] < period_ns, starts_ns[1:], ends_ns[:-1])
    return dict(zip(starts_ns.tolist(), ends_ns.tolist(), strict=True))


def share_of(state: str, stretches: Sequence[Stretch]) -> float:
    lengths = [(each == state, end_ns - start_ns) for each, start_ns, end_ns in stretches]
    return sum(ns for holds, ns in lengths if holds) / sum(ns for _, ns in lengths)


def joined(stretches: Sequence[Stretch]) -> list[Stretch]:
    """With those of one state that touch made one."""
    whole: list[Stretch] = []
    for state, start_ns, end_ns in stretches:
        if whole and (whole[-1][0], whole[-1][2]) == (state, start_ns):
            _, start_ns, _ = whole.pop()
        whole.append((state, start_ns, end_ns))
    return whole


def frames_of(episode: Episode, topic: str, times_ns: Times) -> Iterator[Frame]:
    """At some of the camera's own log times. A corrupt frame is left out."""
    return filter(None, episode.frames_at(topic, times_ns))


def require_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise PipelineError(f"{name} must be a whole number, 1 or more, and not {count!r}")


def require_confidence(confidence: Any) -> None:
    if not isinstance(confidence, float) or not 0 < confidence < 1:
        raise PipelineError(f"confidence must be between 0 and 1, and not {confidence!r}")


def require_durations(**seconds: Any) -> None:
    for name, length in seconds.items():
        if not isinstance(length, int | float) or not 0.001 <= length <= 1e9:
            raise PipelineError(f"{name} must be a number of seconds above zero, not {length!r}")
