"""One episode, cut into stretches that all its streams cover, and aligned."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hflow.align.columns import Floats, SampleTimes, columns_of
from hflow.align.depth import Depth, depth_maps
from hflow.align.features import Features
from hflow.align.parts import DELTA, RELATIVE, SUM
from hflow.align.streams import STATE, Source, Streams, find_streams
from hflow.align.timing import (
    Picks,
    StreamClock,
    comes_in_bursts,
    is_close,
    plainest,
    rate_of,
    spaced_by_stamps,
)
from hflow.align.video import AlignedVideo
from hflow.checks.cadence import stamps_or_zeros
from hflow.episode import Episode
from hflow.episode.series import Times
from hflow.episode.window import Window
from hflow.errors import DecodeError, NotFoundError, UsageError, choices
from hflow.units import SECOND, plural

LONGEST_HOLD_NS = 600 * SECOND
"""A longer silence of the leading stream is a clock that was set, and always splits."""
SHORTEST_PIECE_S = 0.5
"""Less than this between two gaps is no episode."""


class StreamGap(NamedTuple):
    start_ns: int
    end_ns: int
    topic: str


class EpisodeStreams:
    """An open episode's chosen streams. The first camera leads, or else the first numbers."""

    def __init__(self, episode: Episode, streams: Streams) -> None:
        self.episode, self.streams = episode, streams
        self.cameras = {
            n: SampleTimes(t, _frame_times(episode, t)) for n, t in streams.cameras.items()
        }
        self.depth = {
            n: SampleTimes(d.topic, _frame_times(episode, d.topic))
            for n, d in streams.depth.items()
        }
        self.vectors = {n: columns_of(episode, sources) for n, sources in streams.vectors.items()}
        columns = [pair for own in self.vectors.values() for pair in own.items()]
        numbers = (column.track for _, column in columns)
        self.all = list(dict.fromkeys([*self.cameras.values(), *self.depth.values(), *numbers]))
        state = self.vectors.get(STATE, {})
        for name in (n for n, column in columns if column.how.form == RELATIVE):
            if name not in state:
                raise NotFoundError(
                    f"{name!r} is to be relative to the state, which has no joint of that name. "
                    + choices(name, state)
                )
            if (form := state[name].how.form) in (DELTA, SUM):
                raise UsageError(
                    f"{name!r} is to be relative to the state, which has it `as: {form}`, and so "
                    "holds no position. Leave one `as` out"
                )

    @property
    def lead(self) -> SampleTimes:
        return self.all[0]

    def align(self, fps: float, rule: str) -> tuple[list["AlignedSpan"], list[StreamGap]]:
        """Its spans, and the gaps that they were split at or else hold a sample over."""
        clocks = {track: StreamClock(track.times_ns, fps) for track in self.all}
        lead = clocks[self.lead]
        start_ns = max(int(clock.times_ns[0]) - clock.reach_ns for clock in clocks.values())
        ends = {t: int(clock.times_ns[-1]) + clock.reach_ns for t, clock in clocks.items()}
        end_ns = ends[self.lead] if rule == "hold" else min(ends.values())
        silences = {StreamGap(*gap, t.topic) for t, clock in clocks.items() for gap in clock.gaps()}
        silences |= {
            StreamGap(int(t.times_ns[-1]), end_ns, t.topic) for t in ends if ends[t] < end_ns
        }
        gaps = sorted(gap for gap in silences if gap.end_ns > start_ns and gap.start_ns < end_ns)
        cuts = [gap for gap in lead.gaps() if gap[1] - gap[0] > LONGEST_HOLD_NS]
        if rule != "hold":
            cuts = [(gap.start_ns, gap.end_ns) for gap in gaps]
        fewest = max(SHORTEST_PIECE_S * fps, 1) if cuts else 1
        spans = [
            AlignedSpan(
                self,
                fps,
                times_ns,
                {t: clock.pick(times_ns, t.method) for t, clock in clocks.items()},
            )
            for ends in _between(start_ns, end_ns, cuts)
            if len(times_ns := lead.rows(*ends)) >= fewest
        ]
        return spans, gaps

    def rows_outside(self, spans: list["AlignedSpan"], fps: float) -> int:
        """How many more rows the leading stream would have given on its own."""
        times_ns = self.lead.times_ns
        picked = (span._positions(self.lead) for span in spans)
        outside = len(times_ns) - sum(int(each[-1] - each[0]) + 1 for each in picked)
        rate_hz = rate_of(times_ns) or fps
        return outside if is_close(rate_hz, fps) else int(outside * fps / rate_hz)


@dataclass(frozen=True, eq=False, repr=False)
class AlignedSpan:
    """An episode's streams as rows at the rate `fps`. `Features.align` makes one.

    `rows["state"]` gives a vector, and `frames` gives a camera's pictures.
    """

    _tracks: EpisodeStreams
    fps: float
    _all_times_ns: Times
    _all_picks: Mapping[SampleTimes, Picks]
    _kept: slice = field(default_factory=lambda: slice(None))
    """Of a window, its share of the rows. Each is still worked out among all of them."""

    @property
    def times_ns(self) -> Times:
        """The log time of each row."""
        return self._all_times_ns[self._kept]

    @property
    def names(self) -> dict[str, list[str]]:
        """The names of each vector's columns."""
        return {vector: list(columns) for vector, columns in self._tracks.vectors.items()}

    @property
    def cameras(self) -> list[str]:
        """The names of the cameras, including depth cameras."""
        return [*self._tracks.cameras, *self._tracks.depth]

    @cached_property
    def held(self) -> NDArray[np.bool_]:
        """The rows for which some stream had no sample near."""
        flags = [each.is_held[self._kept] for each in self._all_picks.values()]
        return np.array(np.logical_or.reduce(flags))

    def __len__(self) -> int:
        """The number of rows."""
        return len(self.times_ns)

    def __getitem__(self, vector: str) -> Floats:
        """The `vector` "state" or "action", or an extra, as an array of rows by columns."""
        if vector not in self.names:
            raise NotFoundError(f"there is no vector {vector!r}. {choices(vector, self.names)}")
        return self._numbers(vector, self.names[vector])

    __iter__ = None  # or Python would try 0, 1, 2 and so on as names

    def __repr__(self) -> str:
        what = ", ".join([*self.cameras, *self.names])
        return f"<{plural(len(self), 'row')} at {self.fps:g} Hz of {what}>"

    def frames(self, camera: str) -> Iterator[NDArray[Any]]:
        """Iterate over a picture of `camera` for each row: RGB, or depth in millimetres."""
        if camera not in self.cameras:
            raise NotFoundError(f"there is no camera {camera!r}. {choices(camera, self.cameras)}")
        if camera in self._tracks.depth:
            return self._depth(camera)
        episode, track = self._tracks.episode, self._tracks.cameras[camera]
        stored = episode._camera(track.topic)
        if len(self) and stored.is_canonical and not stored.stream.picture_edits:
            return self._video(camera).pictures()
        if size := self._tracks.streams.sizes.get(camera):
            episode = episode.resize(*size, camera=track.topic)
        return _arrays(episode, track.topic, self._log_times(track))

    def _numbers(self, vector: str, names: Sequence[str]) -> Floats:
        return np.column_stack([self._column(vector, name) for name in names])[self._kept]

    def _column(self, vector: str, name: str) -> Floats:
        column = self._tracks.vectors[vector][name]
        values = column.at(self._all_times_ns, self._all_picks[column.track], self.fps)
        if column.how.form == RELATIVE:
            return column.difference(values, self._column(STATE, name))
        return values

    def _optional_numbers(
        self, sources: tuple[Source, ...], names: tuple[str, ...] | None
    ) -> Floats | None:
        """Of sources that had no say in the rows. None unless they cover every row and name."""
        try:
            columns = columns_of(self._tracks.episode, sources)
        except (DecodeError, NotFoundError):
            return None
        if not columns or not columns.keys() >= set(names or ()):
            return None
        chosen = [columns[name] for name in names or columns]
        picks = {
            track: StreamClock(track.times_ns, self.fps).pick(self.times_ns, track.method)
            for track in {column.track for column in chosen}
        }
        if any((each.is_held & ~self.held).any() for each in picks.values()):
            return None
        return np.column_stack([c.at(self.times_ns, picks[c.track], self.fps) for c in chosen])

    def _positions(self, track: SampleTimes) -> NDArray[np.intp]:
        return self._all_picks[track].positions[self._kept]

    def _log_times(self, track: SampleTimes) -> Times:
        return self._tracks.episode.log_times(track.topic)[self._positions(track)]

    def _video(self, camera: str, checkpoint: Callable[[], None] = lambda: None) -> AlignedVideo:
        track, size = self._tracks.cameras[camera], self._tracks.streams.sizes.get(camera)
        positions = self._positions(track)
        return AlignedVideo(self._tracks.episode, track.topic, positions, checkpoint, size)

    def _depth(self, camera: str, checkpoint: Callable[[], None] = lambda: None) -> Iterator[Depth]:
        times_ns, wanted = self._log_times(self._tracks.depth[camera]), self._tracks.streams.depth
        return depth_maps(self._tracks.episode, wanted[camera], times_ns, checkpoint)


def align_episode(episode: Episode, features: Features) -> AlignedSpan:
    """As `Features.align` describes it."""
    whole, window = episode, None
    if isinstance(episode, Window) and episode._open_row:
        whole, window = episode._whole_row(), episode._span
    streams = find_streams(whole, features, episode.uri)
    for topic in (topic for topic in streams.topics if not whole.topics[topic].count):
        raise UsageError(f"{episode.uri}: {topic} has no messages, so it cannot be aligned")
    tracks = EpisodeStreams(whole, streams)
    if not (fps := features._fps or plainest(rate_of(tracks.lead.times_ns))):
        raise UsageError(f"{episode.uri} is too short to show its rate. Give one with fps=")
    spans, gaps = tracks.align(fps, features._gaps)
    if gaps and features._gaps == "refuse":
        lasts_s = (gaps[0].end_ns - gaps[0].start_ns) / SECOND
        raise UsageError(
            f'{episode.uri}: {gaps[0].topic} has a gap of {lasts_s:.1f} s. With gaps="hold" the '
            "last sample repeats, and `held` marks those rows"
        )
    if window:
        parts = [replace(span, _kept=window.slice_of(span.times_ns)) for span in spans]
        spans = list(filter(len, parts)) or parts[:1]
    if len(spans) != 1:
        why = 'gaps split it. Use gaps="hold"' if spans else "its streams never run together"
        raise UsageError(f"{episode.uri} cannot be aligned as one stretch of rows: {why}")
    return spans[0]


def _arrays(episode: Episode, topic: str, times_ns: Times) -> Iterator[NDArray[Any]]:
    for frame in episode.frames_at(topic, times_ns, tolerance_s=0):
        if frame is None:
            raise DecodeError(f"{episode.uri}: a frame of {topic} does not decode")
        yield frame.array


def _frame_times(episode: Episode, topic: str) -> Times:
    logged_ns = episode.log_times(topic)
    if not comes_in_bursts(logged_ns):
        return logged_ns
    return spaced_by_stamps(logged_ns, stamps_or_zeros(episode, topic))


def _between(start_ns: int, end_ns: int, cuts: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for cut_start_ns, cut_end_ns in cuts:
        yield start_ns, min(cut_start_ns, end_ns)
        start_ns = max(start_ns, cut_end_ns)
    yield start_ns, end_ns
