"""What all of a manifest's rows must have in common: cameras, columns and a rate.

It follows from the whole manifest, so each split gets the same, in an export as in a dataset.
"""

import statistics
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from hflow.align.depth import depth_size
from hflow.align.facts import in_order_of_splits
from hflow.align.features import Features
from hflow.align.parts import Size
from hflow.align.spans import EpisodeStreams
from hflow.align.streams import ACTION, STATE, Streams, camera_sizes, find_streams
from hflow.align.timing import plainest, rate_of
from hflow.curate.manifest import Manifest
from hflow.curate.manifest_store import origins_of
from hflow.curate.rows import SUBTASKS, Row, Rows, topics_of
from hflow.errors import DecodeError, NotFoundError, UsageError
from hflow.units import some

ROWS_THAT_SET_THE_RATE = 15
ROBOT = "embodiment"


class MisfitError(Exception):
    """Why a row cannot go with the others."""


@dataclass(frozen=True)
class Layout:
    features: Features
    robots: dict[str | None, Streams]
    """For each that the features name, and under None for all others. The first row's is first."""
    models: list[Row]
    """The first row of each."""
    columns: dict[str, tuple[str, ...]]
    """Of each vector."""
    sizes: dict[str, Size]
    depth_sizes: dict[str, Size]
    fps: float

    @classmethod
    def of(
        cls, manifest: Manifest, features: Features, renamed: Callable[[str], str] = str
    ) -> Self:
        """The first row is the model. The rate is the middle one of several, unless it is given."""
        table = in_order_of_splits(manifest.table())
        if features._language == "subtask" and SUBTASKS not in table.column_names:
            raise UsageError(
                f"the features ask for subtasks, and {manifest.reference} has none. "
                "Curate it with --subtasks NAME"
            )
        rows, robots = Rows(table), dict[str | None, Streams]()
        models = [rows[at] for at in _first_of_each_robot(table, features)]
        for row in models:
            robot = robot_of(row, features)
            remark = f", from which the streams of {robot or manifest.reference} are chosen"
            found = streams_of_row(row, features._for(robot), remark)
            robots[robot] = _with_names(found, renamed)
        streams = next(iter(robots.values()))
        with rows[0].open(topics=streams.topics) as episode:
            columns = {n: tuple(c) for n, c in EpisodeStreams(episode, streams).vectors.items()}
            recorded = camera_sizes(episode)
            sizes = {n: streams.sizes.get(n, recorded[t]) for n, t in streams.cameras.items()}
            depth = {name: depth_size(episode, each) for name, each in streams.depth.items()}
        for name in (name for name in columns if not columns[name]):
            named = " or ".join(map(str, streams.vectors[name]))
            raise UsageError(f"episode {rows[0].episode_id} has no numbers at {named}")
        layout = cls(features, robots, models, columns, sizes, depth, features._fps or 0)
        return layout if layout.fps else replace(layout, fps=layout._usual_rate(rows))

    @property
    def streams(self) -> Streams:
        """The first row's."""
        return next(iter(self.robots.values()))

    def streams_of(self, row: Row) -> Streams:
        return self.robots[robot_of(row, self.features)]

    @contextmanager
    def open(self, row: Row, optional: Collection[str] = ()) -> Iterator[EpisodeStreams]:
        """With those of the `optional` topics that it has. Raises MisfitError if it differs."""
        known, streams = topics_of(row).keys(), self.streams_of(row)
        if missing := streams.topics - known:
            raise MisfitError(f"there is no {some(sorted(missing))}")
        with row.open(topics=streams.topics | (known & optional)) as episode:
            for topic in (t for t in sorted(streams.topics) if not episode.topics[t].count):
                raise MisfitError(f"{topic} has no messages")
            try:
                tracks = EpisodeStreams(episode, streams)
                difference = next(self._differences(tracks), None)
            except (DecodeError, NotFoundError) as error:
                raise MisfitError(str(error).removeprefix(f"{episode.uri}: ")) from error
            if difference:
                raise MisfitError(difference)
            yield tracks

    def _differences(self, tracks: EpisodeStreams) -> Iterator[str]:
        streams, recorded = tracks.streams, camera_sizes(tracks.episode)
        own, usual = ({*s.cameras, *s.depth, *s.vectors} for s in (streams, self.streams))
        if own != usual:
            yield f"only one of it and the first robot has {some(sorted(own ^ usual))}"
        yield from (f"{t} is not video" for t in streams.cameras.values() if t not in recorded)
        sizes = {n: (t, streams.sizes.get(n, recorded[t])) for n, t in streams.cameras.items()}
        sizes |= {n: (d.topic, depth_size(tracks.episode, d)) for n, d in streams.depth.items()}
        for name, size in (self.sizes | self.depth_sizes).items():
            if sizes[name][1] != size:
                found, wanted = ("x".join(map(str, each)) for each in (sizes[name][1], size))
                yield f"{sizes[name][0]} is {found}, and {wanted} in the first episode"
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


def streams_of_row(row: Row, features: Features, remark: str = "") -> Streams:
    """An error has the `remark` after the episode's id."""
    with row.open() as episode:
        return find_streams(episode, features, f"episode {row.episode_id}{remark}")


def robot_of(row: Row, features: Features) -> str | None:
    """None unless the features name it."""
    return robot if (robot := embodiment_of(row)) in features._robots else None


def embodiment_of(row: Row) -> str | None:
    """A column of the query beats the metadata."""
    given = row.columns.get(ROBOT)
    return row.metadata.get(ROBOT) if given is None else str(given)


def pinned_features(manifest: Manifest) -> Features:
    """Those that it was curated with. The parts of a merged one must agree."""
    origins = (origin for origin, _ in origins_of(manifest._store, manifest))
    found = {Features.of(getattr(each.recipe, "features", None) or {}) for each in origins}
    if len(found) > 1:
        raise UsageError(
            f"{manifest.reference} merges manifests that were pinned with different features. "
            "Choose with --features (features=)"
        )
    return found.pop() if found else Features()


def with_pinned_roles(features: Features, manifest: Manifest) -> Features:
    """Where they name no state or no action, they get those that the pipeline named."""
    origins = origins_of(manifest._store, manifest)
    pinned, values = [o.pipeline.get("roles", {}) for o, ids in origins if ids], features.to_dict()
    for role in (role for role in (STATE, ACTION) if role not in values):
        named = {tuple(roles[role]) for roles in pinned if role in roles}
        robots = features._robots.values()
        if len(named) > 1 and not (robots and all(r._vectors[role] is not None for r in robots)):
            raise UsageError(
                f"{manifest.reference} merges manifests whose pipelines name different topics as "
                f"the {role}: {' and '.join(sorted(map(' + '.join, named)))}. Choose with --{role}"
            )
        values |= {role: named.pop()} if len(named) == 1 else {}
    return Features(**values)


def _first_of_each_robot(table: pa.Table, features: Features) -> list[int]:
    if not features._robots:
        return [0]
    robots = pc.map_lookup(table["metadata"], ROBOT, "first")
    if ROBOT in table.column_names:
        robots = pc.coalesce(table[ROBOT].cast(pa.utf8()), robots)
    firsts: dict[str | None, int] = {}
    for at, robot in enumerate(robots.to_pylist()):
        firsts.setdefault(robot if robot in features._robots else None, at)
    return list(firsts.values())


def _with_names(streams: Streams, renamed: Callable[[str], str]) -> Streams:
    parts = ({renamed(name): each for name, each in own.items()} for own in vars(streams).values())
    return Streams(*parts)
