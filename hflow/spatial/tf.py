"""Looking up one coordinate frame in another, by the rules of ROS's tf2.

A frame's parent can change, so the way between two frames is found for each time. Times that
share a way are worked out together, and only the links on that way need to be known then.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hflow.errors import DecodeError, NotFoundError, UsageError, choices
from hflow.spatial import poses
from hflow.spatial.links import UNKNOWN, Link, Times, agreed, frame_name
from hflow.spatial.poses import Pose
from hflow.units import SECOND, some

Rows = NDArray[np.intp]
Chain = tuple[str, ...]
"""A frame, its parent, and so on upwards."""

MOST_NAMES = 20
ANOTHER_CLOCK_NS = 60 * SECOND
"""A time that misses by more than this is unlikely to be on the clock of the stamps."""


@dataclass(frozen=True)
class _Query:
    times_ns: Times
    max_gap_ns: float
    is_timeless: bool


class TfTree:
    """An episode's coordinate frames. Get one from `Episode.tf`."""

    def __init__(
        self, _uri: str, _links: Mapping[str, Sequence[Link]], _refused: Mapping[str, str]
    ) -> None:
        """`_refused` says, for each frame that had an unusable sample, what was wrong with one."""
        self._uri, self._published, self._refused = _uri, _links, _refused
        self._links = {child: agreed(links) for child, links in _links.items()}
        self._neighbours: dict[str, set[str]] = {}
        for child, links in _links.items():
            for parent in {name for link in links for name in link.parent_names}:
                self._neighbours.setdefault(child, set()).add(parent)
                self._neighbours.setdefault(parent, set()).add(child)

    @property
    def frame_ids(self) -> tuple[str, ...]:
        """The names of the coordinate frames, sorted and without leading slashes."""
        return tuple(sorted(self._neighbours))

    def lookup(
        self, target: str, source: str, stamp_ns: ArrayLike | None = None, *, max_gap_s: float = 10
    ) -> Pose:
        """The pose of `source` in `target`, which takes points from `source` into `target`.

            tf.lookup("map", scan.frame_id, scan.stamp_ns).apply(scan.points)

        `stamp_ns` is one time or an array of times, and can be left out where all is static.
        Nothing is extrapolated, nor interpolated across more than `max_gap_s`. Where the pose is
        not known, one time raises an error that says why, and an array gets a row of NaN.
        """
        target, source = frame_name(target), frame_name(source)
        given = np.asarray(0 if stamp_ns is None else stamp_ns)
        if given.ndim > 1 or (given.size and given.dtype.kind not in "iu"):
            raise UsageError("stamp_ns must be integer nanoseconds: one, or a flat sequence")
        if not max_gap_s >= 0:
            raise UsageError(f"max_gap_s is {max_gap_s}; give zero or more seconds")
        if target != source:
            self._require_connected(target, source)
        query = _Query(given.astype(np.int64).ravel(), max_gap_s * SECOND, stamp_ns is None)
        found = np.full((given.size, 7), np.nan)
        for rows, up, down in self._ways(target, source, query):
            if down[-1] in up:
                times_ns = query.times_ns[rows]
                in_shared = self._along(up[: up.index(down[-1])], times_ns)
                pose = poses.compose(poses.invert(self._along(down[:-1], times_ns)), in_shared)
                found[rows, :3], found[rows, 3:] = pose.translation, pose.rotation
            else:
                stuck = max(up[-1], down[-1], key=self._depth)  # the other may be above the way
                self._require_one_topic(stuck)
                if not given.ndim:
                    reason = self._why_not(stuck, query)
                    raise NotFoundError(f"{self._uri}: no pose of {source!r} in {target!r}{reason}")
        return poses.from_rows(found if given.ndim else found[0])

    def __repr__(self) -> str:
        return f"<TfTree: {some(self.frame_ids, MOST_NAMES) or 'no coordinate frames'}>"

    def _ways(self, target: str, source: str, query: _Query) -> Iterator[tuple[Rows, Chain, Chain]]:
        """The chains above `source` and `target`. If they meet, the second ends there."""
        for rows, up in self._chains(source, np.arange(len(query.times_ns)), query, (target,)):
            for fewer, down in self._chains(target, rows, query, up):
                yield fewer, up, down

    def _chains(
        self, start: str, rows: Rows, query: _Query, ends: Chain
    ) -> Iterator[tuple[Rows, Chain]]:
        """Up to one of `ends`, or to a frame whose parent is not known at those times."""
        waiting: list[tuple[Rows, Chain]] = [(rows, (start,))]
        while waiting:
            rows, chain = waiting.pop()
            link = self._links.get(chain[-1])
            if chain[-1] in ends or link is None or (query.is_timeless and not link.is_static):
                yield rows, chain
                continue
            parents = link.parents_at(query.times_ns[rows], query.max_gap_ns)
            for number in np.unique(parents).tolist():
                if number == UNKNOWN:
                    yield rows[parents == number], chain
                elif (parent := link.parent_names[number]) in chain:
                    loop = " -> ".join((*chain[chain.index(parent) :], parent))
                    raise DecodeError(
                        f"{self._uri}: the coordinate frames form a loop, from child to parent: "
                        f"{loop}. One of these links is published the wrong way round."
                    )
                else:
                    waiting.append((rows[parents == number], (*chain, parent)))

    def _along(self, chain: Chain, times_ns: Times) -> Pose:
        """The pose of a chain's first frame in the parent of its last."""
        pose = poses.from_rows(poses.IDENTITY)
        for link in filter(None, map(self._links.get, chain)):
            pose = poses.compose(link.poses_at(times_ns), pose)
        return pose

    def _require_connected(self, target: str, source: str) -> None:
        for name in target, source:
            if name not in self._neighbours:
                help_ = self._left_out({name}) or f" {choices(name, self._neighbours)}"
                raise NotFoundError(f"{self._uri} has no coordinate frame {name!r}.{help_}")
        if target not in (own := self._tree_of(source)):
            other = self._tree_of(target)
            raise NotFoundError(
                f"{self._uri}: nothing connects the coordinate frames {target!r} and {source!r}. "
                f"One tree has {some(sorted(other), MOST_NAMES)}, and the other has "
                f"{some(sorted(own), MOST_NAMES)}.{self._left_out(own | other)}"
            )

    def _tree_of(self, name: str) -> set[str]:
        """The frames that are linked to this one at any time."""
        tree, fresh = set[str](), {name}
        while fresh:
            tree |= fresh
            fresh = {other for each in fresh for other in self._neighbours[each]} - tree
        return tree

    def _left_out(self, names: set[str]) -> str:
        return "".join(f" {self._refused[n]}." for n in sorted(names & self._refused.keys())[:1])

    def _require_one_topic(self, name: str) -> None:
        if name in self._links and self._links[name] is None:
            topics = [link.topic for link in self._published[name]]
            raise UsageError(
                f"{self._uri}: the topics {some(topics)} each place the coordinate frame {name!r}, "
                "and differ. Name the topics to use, as in episode.tf('/robot1/tf*')."
            )

    def _why_not(self, name: str, query: _Query) -> str:
        """The rest of a sentence, for one time at which this frame's parent is not known."""
        time_ns, link = int(query.times_ns[0]), self._links.get(name)
        if link is None:
            return f" at {time_ns}: a change of parent has then put them in different trees."
        if query.is_timeless:
            return f" holds at all times: {name!r} is on {link.topic}. Give a time as stamp_ns."
        if link.is_unstamped:
            return f": {link.topic} has no stamps for {name!r}. Use episode.tf(clock='log')."
        start_ns, end_ns = (int(link.times_ns[at[0]]) for at in link.around(query.times_ns))
        told = f" at {time_ns}: {link.topic} places {name!r}"
        if start_ns < time_ns < end_ns:
            gap_s = (end_ns - start_ns) / SECOND
            return f"{told} only either side of a gap of {gap_s:.6g} s. Raise max_gap_s to span it."
        first_ns, last_ns = int(link.times_ns[0]), int(link.times_ns[-1])
        miss_ns = max(first_ns - time_ns, time_ns - last_ns)
        remedy = "Give an array of times to get NaN for such a time."
        if miss_ns > ANOTHER_CLOCK_NS:
            remedy = "If the stamps are unset or on another clock, use episode.tf(clock='log')."
        return (
            f"{told} from {first_ns} to {last_ns}, and the time is {miss_ns / SECOND:.6g} s "
            f"{'before' if time_ns < first_ns else 'after'} that. {remedy}"
        )

    def _depth(self, name: str) -> int:
        """How many frames are above this one, going by each one's first parent."""
        seen = set()
        while name not in seen and name in self._published:
            seen.add(name)
            name = self._published[name][0].parent_names[0]
        return len(seen)
