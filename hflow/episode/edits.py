"""Lazy edits. Each gives an episode's new streams at once, which do the work when they are read."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from hflow.episode import derived, tasks
from hflow.episode.endings import ENDING_CUT, Endings, listed
from hflow.episode.images import ImageFields
from hflow.episode.picture_edits import Crop, PictureEdit, Resize
from hflow.episode.stream import WHOLE, Stream
from hflow.episode.topics import TopicSet
from hflow.errors import UsageError
from hflow.units import nanoseconds
from hflow.video.records import require_size

Streams = dict[str, Stream]


def trim(
    topics: TopicSet,
    metadata: Mapping[str, str],
    start_s: float | None,
    end_s: float | None,
    keep_ending: bool,
) -> tuple[Streams, dict[str, str]]:
    """With the streams come the metadata fields that the trim changes."""
    start_ns, end_ns = (
        None if s is None else topics.extent_ns[0 if s >= 0 else 1] + nanoseconds(s)
        for s in (start_s, end_s)
    )
    if start_s is not None and end_s is not None and 0 <= end_s <= start_s:
        raise UsageError(f"trim's end_s ({end_s}) must come after its start_s ({start_s})")
    span = WHOLE.within(start_ns, end_ns)
    trimmed = {topic: stream.within(span) for topic, stream in topics.streams.items()}
    fields = tasks.after_trim(metadata, topics.streams, span) if start_s else {}
    lost = {} if end_ns is None else Endings(topics.streams).lost_by(end_ns)
    if lost and keep_ending:
        ends_ns = [int(s.log_times[-1]) for s in trimmed.values() if len(s.rows)]
        for topic, at in lost.items() if ends_ns else ():
            trimmed[topic] = trimmed[topic].ending_on(
                topics.streams[topic].rows[[at]], max(ends_ns)
            )
    elif lost:
        fields[ENDING_CUT] = ", ".join(sorted({*listed(metadata.get(ENDING_CUT)), *lost}))
    return trimmed, fields


def keep(topics: TopicSet, patterns: Sequence[str]) -> Streams:
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise UsageError('give topics one by one, as in drop("/a", "/b") or drop(*topics)')
    return {
        topic: stream
        for topic, stream in topics.streams.items()
        if any(topic == pattern or fnmatch.fnmatchcase(topic, pattern) for pattern in patterns)
    }


def drop(topics: TopicSet, patterns: Sequence[str]) -> Streams:
    dropped = keep(topics, patterns)
    return {topic: stream for topic, stream in topics.streams.items() if topic not in dropped}


def rename(topics: TopicSet, names: Mapping[str, str]) -> Streams:
    renamed: Streams = {}
    for topic, stream in topics.streams.items():
        if renamed.setdefault(names.get(topic, topic), stream) is not stream:
            raise UsageError(f"two topics would be called {names.get(topic, topic)}; drop one")
    return renamed


def resize(topics: TopicSet, width: int | None, height: int | None, camera: str | None) -> Streams:
    sides = [side for side in (width, height) if side is not None]
    if not sides or not all(isinstance(side, int) and side > 0 for side in sides):
        raise UsageError("resize needs a width, a height or both, in whole pixels")
    require_size(width or 1, height or 1)
    return edit_pictures(topics, Resize(width, height), camera)


def crop(
    topics: TopicSet, left: int, top: int, width: int, height: int, camera: str | None
) -> Streams:
    if min(left, top) < 0 or min(width, height) < 1:
        raise UsageError("crop needs a corner inside the picture and a size of at least 1x1")
    return edit_pictures(topics, Crop(left, top, width, height), camera)


def edit_pictures(topics: TopicSet, edit: PictureEdit, camera: str | None) -> Streams:
    edited = dict(topics.streams)
    for topic in topics.video_topics if camera is None else [camera]:
        if topics.stream(topic).all_rows.size:
            stream = topics.video_camera(topic).stream
            edited[topic] = replace(stream, picture_edits=(*stream.picture_edits, edit))
    return edited


def as_camera(topics: TopicSet, topic: str, fields: ImageFields) -> Streams:
    return {**topics.streams, topic: replace(topics.stream(topic), image_fields=fields)}


def lossless(topics: TopicSet, patterns: Sequence[str]) -> Streams:
    exact = {t: replace(stream, lossless=True) for t, stream in keep(topics, patterns).items()}
    return {**topics.streams, **exact}


def add_series(
    topics: TopicSet, topic: str, times_ns: ArrayLike, columns: Mapping[str, ArrayLike]
) -> Streams:
    if topic in topics.streams:
        raise UsageError(f"{topic} already exists; drop it first, or choose another name")
    series = derived.as_series(topic, times_ns, columns)
    return {**topics.streams, **derived.as_streams(topic, series)}
