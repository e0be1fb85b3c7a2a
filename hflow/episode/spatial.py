"""An episode's topics as coordinate frames, point clouds, laser scans and GPS fixes."""

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from hflow.episode import edits
from hflow.episode.episode import Episode
from hflow.episode.series import Series
from hflow.episode.stream import WHOLE, Span, Stream
from hflow.episode.topics import TopicSet
from hflow.episode.window import Window, open_window
from hflow.errors import DamageWarning, DecodeError, NotFoundError, UsageError, choices
from hflow.messages import short_name
from hflow.spatial import clouds, gps, links, scans
from hflow.spatial.tf import TfTree
from hflow.store import locate
from hflow.units import plural

Reader = TypeVar("Reader")
Value = TypeVar("Value")

CLOCKS = ("stamp", "log")
_TREES: WeakKeyDictionary[TopicSet, dict[tuple[str, ...], TfTree]] = WeakKeyDictionary()
"""So that `episode.tf().lookup(...)` in a loop decodes the topics once."""


def point_clouds(topic: str, stream: Stream, span: Span) -> Iterator[clouds.PointCloud]:
    return _read(topic, stream, span, _readers(topic, stream, clouds.READERS))


def laser_scans(topic: str, stream: Stream, span: Span) -> Iterator[scans.LaserScan]:
    return _read(topic, stream, span, _readers(topic, stream, scans.READERS))


def gps_series(topic: str, stream: Stream) -> Series:
    fixes = _read(topic, stream, WHOLE, _readers(topic, stream, gps.READERS))
    values = np.fromiter(itertools.chain.from_iterable(fixes), float).reshape(-1, len(gps.NAMES))
    return Series(stream.log_times, gps.NAMES, values, ~np.isnan(values))


def tf_tree(episode: Episode, patterns: Sequence[str], clock: str) -> TfTree:
    if clock not in CLOCKS:
        raise UsageError(f"clock {clock!r} is unknown; use {' or '.join(CLOCKS)}")
    topics, trees = _tf_topics(episode._topics, patterns), _TREES.setdefault(episode._topics, {})
    if (clock, *topics) not in trees:
        trees[clock, *topics] = _build_tree(episode, topics, clock)
    return trees[clock, *topics]


def _tf_topics(topics: TopicSet, patterns: Sequence[str]) -> list[str]:
    types = {topic: _type_of(stream.schema) for topic, stream in topics.streams.items()}
    known = [topic for topic in types if types[topic] in links.READERS]
    named = edits.keep(topics, patterns)
    for pattern in patterns:
        if not edits.keep(topics, [pattern]).keys() & known:
            raise NotFoundError(
                f"{topics.uri} has no topic of coordinate frames that matches {pattern!r}. "
                f"{choices(pattern, known)}"
            )
    if patterns:
        return [topic for topic in known if topic in named]
    if usual := [topic for topic in known if types[topic] != links.ONLY_IF_NAMED]:
        return usual
    remedy = f" To use another, name it, as in episode.tf({known[0]!r})." if known else ""
    raise NotFoundError(f"{topics.uri} has no topic of coordinate frames, such as /tf.{remedy}")


def _build_tree(episode: Episode, topics: Sequence[str], clock: str) -> TfTree:
    builders: dict[tuple[str, str], links.LinkBuilder] = {}
    refused: dict[str, str] = {}
    count = 0
    for topic in topics:
        for sample in _samples_for(episode, topic):
            try:
                links.require_usable(sample)
            except DecodeError as error:
                count += 1
                why = f"A pose of {sample.child!r} on {topic} was left out, since {error}"
                refused.setdefault(sample.child, why)
                refused.setdefault(sample.parent, why)
                continue
            if (sample.child, topic) not in builders:
                builders[sample.child, topic] = links.LinkBuilder(topic)
            at_ns = sample.time_ns if clock == "log" else sample.stamp_ns
            builders[sample.child, topic].add(sample, at_ns)
    if count:
        text = (
            f"{episode.uri} has {plural(count, 'unusable pose')}. {next(iter(refused.values()))}."
        )
        warnings.warn(text, DamageWarning, stacklevel=4)
    by_child: dict[str, list[links.Link]] = {}
    for (child, _), builder in builders.items():
        by_child.setdefault(child, []).append(builder.build())
    return TfTree(episode.uri, by_child, refused)


def _samples(topic: str, stream: Stream) -> Iterator[links.Sample]:
    readers = _readers(topic, stream, links.READERS)
    return itertools.chain.from_iterable(_read(topic, stream, WHOLE, readers))


def _samples_for(episode: Episode, topic: str) -> Iterable[links.Sample]:
    """A window fetches only its own span, but what is fixed was published before it."""
    if not isinstance(episode, Window):
        return _samples(topic, episode._stream(topic))
    stream = episode._with_margins()._stream(topic)
    if links.is_static(topic):
        return _fetched(topic, stream, WHOLE.within(None, stream.span.end_ns))
    if not _type_of(stream.schema).startswith("foxglove/"):
        return _samples(topic, stream)
    samples = _fetched(topic, stream, WHOLE)  # only all of the topic shows what was sent once
    counts = Counter(sample.child for sample in samples)
    return [
        sample._replace(holds_if_alone=counts[sample.child] == 1)
        for sample in samples
        if counts[sample.child] == 1 or sample.time_ns in stream.span
    ]


def _fetched(topic: str, stream: Stream, span: Span) -> list[links.Sample]:
    recorded = stream.channels[0].topic
    with open_window(locate(stream.file.uri), span, WHOLE, [recorded]) as wider:
        return list(_samples(topic, wider._stream(recorded)))


def _type_of(schema_name: str) -> str:
    return short_name(schema_name).replace("foxglove_msgs/", "foxglove/")


def _readers(topic: str, stream: Stream, known: Mapping[str, Reader]) -> dict[int, Reader]:
    """The reader for each of a topic's channels, which may differ in type."""
    types = {n: _type_of(stream.file.channels[n].schema.name) for n in stream.channel_ids}
    for name in types.values():
        if name not in known:
            raise UsageError(
                f"{stream.file.uri}: {topic} holds {name or 'messages with no schema'}, "
                f"not {' or '.join(known)}. Read it with messages() or series()."
            )
    return {number: known[name] for number, name in types.items()}


def _read(
    topic: str, stream: Stream, span: Span, readers: Mapping[int, Callable[[Any, int], Value]]
) -> Iterator[Value]:
    for batch in stream.batches(span):
        heads = batch.heads[["channel", "log_time"]].tolist()
        for (channel, time_ns), payload in zip(heads, batch.payloads, strict=True):
            try:
                value = readers[channel](stream.decoder(channel).decode(payload), time_ns)
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
                raise DecodeError(
                    f"{stream.file.uri}: the message on {topic} at log time {time_ns} cannot be "
                    f"used: {_cause(error)}. Trim it away, or read the topic with messages()."
                ) from error
            yield value


def _cause(error: Exception) -> str:
    """JSON, or a changed schema, can put anything under a known type's name."""
    if isinstance(error, DecodeError):
        return str(error)
    if isinstance(error, KeyError):
        return f"it has no field {error}"
    return f"a field is not what its type calls for ({error})"
