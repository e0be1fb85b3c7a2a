"""A vector's columns: chosen and named as described, and worked out for each row.

Deltas are taken after resampling, so at any rate they add up to the motion.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from hflow.align.parts import DELTA, SUM, Numbers
from hflow.align.streams import Source
from hflow.align.timing import Picks, StreamClock
from hflow.episode import Episode, Series
from hflow.episode.series import Method, Times, neighbours
from hflow.errors import NotFoundError, UsageError, choices
from hflow.units import SECOND

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class SampleTimes:
    """A camera, or columns that always come in the same messages."""

    topic: str
    times_ns: Times
    method: Method = "nearest"
    can_repeat: bool = True
    """False if a row with no new sample still gets a value of its own."""


@dataclass(frozen=True)
class VectorColumn:
    track: SampleTimes
    values: Floats
    """For each of the track's times, and already scaled."""
    how: Numbers

    def at(self, rows_ns: Times, picks: Picks, fps: float) -> Floats:
        """A relative column still has the state in it."""
        if self.how.form not in (DELTA, SUM):
            return self._levels(rows_ns, picks.positions, fps)
        clock, end_ns = StreamClock(self.track.times_ns, fps), rows_ns[-1:] + round(SECOND / fps)
        if self.how.form == SUM:
            return self._sums(picks.positions, clock.samples_before(int(end_ns[0])))
        following = max(clock.pick(end_ns, self.how.method).positions[0], picks.positions[-1])
        levels = self._levels(
            np.append(rows_ns, end_ns), np.append(picks.positions, following), fps
        )
        return self.difference(levels[1:], levels[:-1])

    def difference(self, later: Floats, earlier: Floats) -> Floats:
        """Angles that wrap around go the short way."""
        with np.errstate(invalid="ignore"):
            steps: Floats = later - earlier
            turn = self.how.full_turn
            return steps if turn is None else steps - turn * np.rint(steps / turn)

    def _levels(self, rows_ns: Times, positions: NDArray[np.intp], fps: float) -> Floats:
        """Nothing is interpolated across a gap, or beyond the first or last sample."""
        levels: Floats = self.values[positions]
        if self.how.method == "linear":
            times = self.track.times_ns
            before, after, _ = neighbours(times, rows_ns, "linear", None)
            apart_ns = times[after] - times[before]
            rows = (apart_ns > 0) & (apart_ns <= StreamClock(times, fps).longest_wait_ns)
            share = (rows_ns - times[before])[rows] / apart_ns[rows]
            first, second = self.values[before[rows]], self.values[after[rows]]
            levels[rows] = first + share * self.difference(second, first)
        return levels

    def _sums(self, positions: NDArray[np.intp], end: int) -> Floats:
        """Each sample counts once: for the first row that has it, or else for the row before."""
        starts = np.where(np.diff(positions, prepend=-1) > 0, positions, positions + 1)
        end = max(end, int(positions[-1]) + 1)
        sums: Floats = np.add.reduceat(np.append(self.values[:end], 0), starts)
        sums[np.diff(starts, append=end) == 0] = 0
        return sums


def columns_of(episode: Episode, sources: tuple[Source, ...]) -> dict[str, VectorColumn]:
    """By name. An arm and its gripper may share a topic, and yet come in messages of their own."""
    found = [
        (source, name, column)
        for source in sources
        for name, column in _chosen(episode.series(source.topic, source.field), source)
    ]
    is_clear = set(Counter(name for _, name, _ in found).values()) <= {1}
    columns = {
        name if is_clear else f"{_label(source, sources)}.{name}": column
        for source, name, column in found
    }
    ways = {replace(source.how, topic="") for source in sources}
    if len(columns) < len(found) and ways != {Numbers()}:
        names = Counter((source.topic, source.field, name) for source, name, _ in found)
        (((topic, _, name), _),) = names.most_common(1)
        raise UsageError(
            f"{name!r} of {topic} is chosen twice. Give one another name, as in "
            f"joints: {{{name}_2: {name}}}"
        )
    return columns


def _chosen(series: Series, source: Source) -> Iterator[tuple[str, VectorColumn]]:
    how, tracks = source.how, dict[bytes, SampleTimes]()
    present = {n: has for n, has in zip(series.names, series.present.T, strict=True) if has.any()}
    joints = list(_joints(source, list(present)))
    some_joint = next((recorded for _, recorded in joints if recorded), None)
    for name, recorded in joints:
        has = present.get(recorded or some_joint or "", np.ones(len(series), bool))
        can_repeat = how.method != "linear" and how.form not in (DELTA, SUM)
        track = SampleTimes(source.topic, series.times_ns[has], how.method, can_repeat)
        track = tracks.setdefault(has.tobytes(), track)
        if recorded is None:
            yield name, VectorColumn(track, np.zeros(has.sum()), Numbers())
        else:
            yield name, VectorColumn(track, series[recorded][has] * how.scale, how)


def _joints(source: Source, recorded: list[str]) -> Iterator[tuple[str, str | None]]:
    """A name that is no joint's may be a pattern, whose joints come in their recorded order."""
    for name, wanted in source.how.joints or zip(recorded, recorded, strict=True):
        if wanted is None or wanted in recorded:
            yield name, wanted
        elif name == wanted and (matches := [n for n in recorded if fnmatchcase(n, wanted)]):
            yield from zip(matches, matches, strict=True)
        else:
            raise NotFoundError(f"{source} has no joint {wanted!r}. {choices(wanted, recorded)}")


def _label(source: Source, sources: tuple[Source, ...]) -> str:
    fields = {other.field for other in sources if other.topic == source.topic}
    return source.topic.strip("/").replace("/", ".") + f".{source.field}" * (len(fields) > 1)
