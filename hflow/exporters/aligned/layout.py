"""What all the episodes of an export share: streams, columns, picture sizes and the rate."""

import statistics
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from hflow.curate.rows import Row, Rows
from hflow.episode.camera import WIDTH
from hflow.episode.window import outline_of
from hflow.errors import DecodeError, NotFoundError, UsageError, WorkspaceError
from hflow.exporters.aligned.streams import Streams, camera_sizes, find_streams
from hflow.exporters.aligned.takes import Tracks
from hflow.exporters.aligned.timing import plainest, rate_of
from hflow.exporters.job import Job
from hflow.store import locate
from hflow.units import some

ROWS_THAT_SET_THE_RATE = 15


class MisfitError(Exception):
    """Why a row cannot be exported with the others."""


@dataclass(frozen=True)
class Layout:
    streams: Streams
    columns: dict[str, tuple[str, ...]]
    """Of each vector."""
    sizes: dict[str, tuple[int, int]]
    """Each camera's width and height."""
    fps: float

    @classmethod
    def of(cls, rows: Rows, job: Job) -> Self:
        """The first row is the model. The rate is the middle one of several, unless it is given."""
        found = find_streams(rows[0], job.options)
        streams = Streams(
            {job.pseudonyms.topic(name): topic for name, topic in found.cameras.items()},
            {job.pseudonyms.topic(name): sources for name, sources in found.vectors.items()},
        )
        with rows[0].open(topics=streams.topics) as episode:
            columns = {name: tuple(c) for name, c in Tracks(episode, streams).vectors.items()}
            sizes = {name: camera_sizes(episode)[t] for name, t in streams.cameras.items()}
        for name in (name for name in columns if not columns[name]):
            named = " or ".join(map(str, streams.vectors[name]))
            raise UsageError(f"episode {rows[0].episode_id} has no numbers at {named}")
        layout = cls(streams, columns, sizes, job.options.fps or 0)
        return layout if layout.fps else replace(layout, fps=layout._usual_rate(rows))

    @contextmanager
    def open(self, row: Row, optional: Collection[str] = ()) -> Iterator[Tracks]:
        """With those of the `optional` topics that it has. Raises MisfitError if it differs."""
        known = topics_of(row).keys()
        if missing := self.streams.topics - known:
            raise MisfitError(f"there is no {some(sorted(missing))}")
        with row.open(topics=self.streams.topics | (known & optional)) as episode:
            try:
                tracks = Tracks(episode, self.streams)
            except (DecodeError, NotFoundError) as error:
                raise MisfitError(str(error).removeprefix(f"{episode.uri}: ")) from error
            for difference in self._differences(tracks):
                raise MisfitError(difference)
            yield tracks

    def _differences(self, tracks: Tracks) -> Iterator[str]:
        sizes = camera_sizes(tracks.episode)
        for topic in self.streams.topics:
            if not tracks.episode.topics[topic].count:
                yield f"{topic} has no messages"
        for name, topic in self.streams.cameras.items():
            if topic not in sizes:
                yield f"{topic} is not video"
            elif sizes[topic] != self.sizes[name]:
                own, usual = ("x".join(map(str, s)) for s in (sizes[topic], self.sizes[name]))
                yield f"{topic} is {own}, and {usual} in the first episode"
        for name, columns in self.columns.items():
            if lacking := set(columns) - set(tracks.vectors[name]):
                yield f"the {name} lacks {some(sorted(lacking))}"
            if further := set(tracks.vectors[name]) - set(columns):
                yield f"the {name} has {some(sorted(further))}, which the first episode lacks"

    def _usual_rate(self, rows: Rows) -> float:
        rates = []
        for row in rows[:: -(-len(rows) // ROWS_THAT_SET_THE_RATE)]:
            try:
                with self.open(row) as tracks:
                    rates.append(rate_of(tracks.lead.times_ns))
            except MisfitError:
                continue
        if not any(rates):
            raise UsageError("the episodes are too short to show their rate. Give one with --fps")
        return plainest(statistics.median_high(filter(None, rates)))


def topics_of(row: Row) -> dict[str, bool]:
    """Each with whether it is video. Only the file's summary is read."""
    try:
        channels = outline_of(locate(row.uri)).channels.values()
    except (OSError, DecodeError) as error:
        remedy = "`hflow verify` says whether it is lost or changed, and what to do."
        raise WorkspaceError(f"{row.uri} cannot be read. {remedy}") from error
    return {channel.topic: WIDTH in channel.metadata for channel in channels}
