"""A stretch of a canonical file, read by range, that serves as an `Episode`."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

from numpy.typing import ArrayLike

from hflow.container import Channel, McapFile, MessageRows
from hflow.container.window import Outline
from hflow.episode.camera import LONGEST_GOP
from hflow.episode.episode import Episode
from hflow.episode.series import Method, Series, as_times
from hflow.episode.stream import Span, Stream
from hflow.episode.topics import TopicSet
from hflow.episode.values import Frame
from hflow.errors import DecodeError, EpisodeError, NotFoundError, choices
from hflow.store import Blob, DiskLocation, Location
from hflow.units import SECOND

MARGIN_NS = SECOND // 4
"""How far past a window's edges alignment may look for a neighbouring sample."""
OUTLINES_KEPT = 4096
VIDEO_SCHEMAS = ("CompressedVideo", "FFMPEGPacket")


class Window(Episode):
    """It holds only what was logged in its span, but aligns as the whole episode would."""

    def __init__(self, file: McapFile, span: Span, reach: Span) -> None:
        super().__init__(file)
        self._span, self._reach = span, reach
        self._open_row: Callable[[], Episode] | None = None
        """Gives the same topics of all of the manifest's row, if this is only a part of one."""
        self._rows_opened: list[Episode] = []
        cut = {t: _WindowStream(file, s.channel_ids, span) for t, s in self._topics.streams.items()}
        self._topics = TopicSet(file.uri, cut)

    def series(self, topic: str, field: str = "") -> Series:
        wider = Episode.series(self._with_margins(), topic, field)
        kept = self._stream(topic).span.slice_of(wider.times_ns)
        return _WindowSeries(
            wider.times_ns[kept], wider.names, wider.values[kept], wider.present[kept], wider
        )

    def frames_at(
        self,
        topic: str,
        times_ns: ArrayLike,
        method: Method = "nearest",
        tolerance_s: float | None = None,
    ) -> Iterator[Frame | None]:
        if not len(self._stream(topic).all_rows):
            return (None for _ in as_times(times_ns))
        return Episode.frames_at(self._with_margins(), topic, times_ns, method, tolerance_s)

    def close(self) -> None:
        for row in self._rows_opened:
            row.close()
        super().close()

    def _whole_row(self) -> Episode:
        assert self._open_row
        if not self._rows_opened:
            self._rows_opened.append(self._open_row())
        return self._rows_opened[0]

    def _with_streams(self, streams: Mapping[str, Stream]) -> Self:
        edited = super()._with_streams(streams)
        edited._open_row = None  # the row has none of its edits
        return edited

    def _with_derived(self, streams: Mapping[str, Stream]) -> Self:
        cut = {t: _WindowStream(s.file, s.channel_ids, self._span) for t, s in streams.items()}
        return super()._with_derived(cut)

    def _with_margins(self) -> Self:
        streams = self._topics.streams
        untrimmed = {topic: s for topic, s in streams.items() if s.span == self._span}
        widened = {topic: replace(s, span=self._reach) for topic, s in untrimmed.items()}
        return self._with_streams({**streams, **widened})


class _WindowStream(Stream):
    @property
    def rows(self) -> MessageRows:
        """Unlike a trim, it carries nothing in from earlier, since that was not fetched."""
        return self.all_rows[self.span.slice_of(self.all_rows["log_time"])]


@dataclass(frozen=True, eq=False, repr=False)
class _WindowSeries(Series):
    _wider: Series

    def at(
        self, times_ns: ArrayLike, method: Method = "nearest", tolerance_s: float | None = None
    ) -> Series:
        return self._wider.at(times_ns, method, tolerance_s)


def open_window(
    location: Location, span: Span, bounds: Span, topics: Collection[str] | None
) -> Window:
    """`span` of some topics, or of all. Nothing outside `bounds` shows, even through alignment."""
    reach = bounds.within(span.start_ns - MARGIN_NS, span.end_ns + MARGIN_NS)
    remedy = "`hflow verify` says whether it is lost or changed, and what to do."
    try:
        with ExitStack() as unless_opened:
            outline = outline_of(location)
            leads = {n: _lead(c) for n, c in _channels(outline, topics, location).items()}
            blob = unless_opened.enter_context(closing(_open(location)))
            file = outline.open(blob, reach.start_ns, reach.end_ns, leads)
            unless_opened.pop_all()
    except OSError as error:
        raise EpisodeError(location.uri, "unreadable", error.strerror or "", remedy) from error
    except DecodeError as error:
        raise EpisodeError(location.uri, "bad_crc", str(error), remedy) from error
    return Window(file, span, reach)


@lru_cache(OUTLINES_KEPT)
def outline_of(location: Location) -> Outline:
    """Stored files are named by their content, so an outline never goes stale."""
    with closing(_open(location)) as blob:
        return Outline.read(blob)


def _open(location: Location) -> Blob:
    return location.open() if isinstance(location, DiskLocation) else _open_remote(location)


@lru_cache(OUTLINES_KEPT)
def _open_remote(location: Location) -> Blob:
    """Opening costs a request, and a remote blob holds nothing that closing would release."""
    return location.open()


def _channels(
    outline: Outline, topics: Collection[str] | None, location: Location
) -> dict[int, Channel]:
    known = {channel.topic for channel in outline.channels.values()}
    for topic in topics or ():
        if topic not in known:
            raise NotFoundError(f"{location} has no topic {topic!r}. {choices(topic, known)}")
    return {n: c for n, c in outline.channels.items() if topics is None or c.topic in topics}


def _lead(channel: Channel) -> float:
    """How many earlier messages are sure to hold a keyframe."""
    if LONGEST_GOP in channel.metadata:
        return int(channel.metadata[LONGEST_GOP]) - 1
    return math.inf if channel.schema.name.endswith(VIDEO_SCHEMAS) else 0
