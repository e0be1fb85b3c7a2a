"""What a step found out about one episode."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hflow.errors import NotFoundError, PipelineError, choices
from hflow.steps.boxes import Boxes, as_boxes

if TYPE_CHECKING:
    from hflow.episode import Series

MOST_STATES = 100
Value = bool | int | float | str
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Measurement:
    name: str
    topic: str | None
    value: Value | None
    why_not: str | None = None
    """Why there is no value."""


@dataclass(frozen=True)
class Interval:
    """A half-open span of log time in which something happened."""

    name: str
    start_ns: int
    end_ns: int
    topic: str | None = None
    detail: str | None = None


@dataclass(frozen=True, eq=False)
class MomentEmbedding:
    """A vector of length 1 for what a camera shows in a half-open span of log time."""

    name: str
    topic: str
    start_ns: int
    end_ns: int
    vector: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Some states of an episode, a row each, and how far the robot moved on from each."""

    columns: list[str]
    states: NDArray[np.float32]
    moves: NDArray[np.float32]


class Evidence:
    """What a step found: measurements, and also intervals, tags, artifacts and the like.

    Each of the keyword `measurements` is a number, a boolean or text, with its unit in its name.
    None, NaN and infinity mean that it could not be measured. A dict of values by topic measures
    each topic. The methods that add evidence return the same object, so calls can be chained.

    What they add is kept in `intervals`, `tags`, `artifacts`, `fingerprints`, `embeddings`,
    `moment_embeddings`, `boxes`, `series` and `trajectory`. See docs/steps.md.
    """

    def __init__(self, /, *, verdict: bool | None = None, **measurements: object) -> None:
        self.verdict = verdict
        """Whether the episode passes, for a check that judges by itself."""
        self.why_not: str | None = None
        """Why the step could measure nothing, if it returned `not_measurable`."""
        self.measurements: dict[tuple[str, str | None], Measurement] = {}
        self.intervals: list[Interval] = []
        self.tags: list[str] = []
        self.artifacts: dict[str, Any] = {}
        self.fingerprints: dict[tuple[str, str | None], list[int]] = {}
        self.embeddings: dict[tuple[str, str | None], NDArray[np.float32]] = {}
        self.moment_embeddings: list[MomentEmbedding] = []
        self.boxes: dict[str, dict[str, Boxes]] = {}
        """The boxes by their name, and then by camera."""
        self.series: dict[str, Series] = {}
        self.trajectory: Trajectory | None = None
        for name, value in measurements.items():
            self._record(name, value)

    @classmethod
    def not_measurable(cls, because: str) -> Self:
        """Make the evidence of a step that does not apply, or that lacks what it needs.

        `because` gives the reason in words.
        """
        evidence = cls()
        evidence.why_not = str(because)
        return evidence

    def measure(self, /, topic: str | None = None, **measurements: object) -> Self:
        """Record `measurements` of one `topic`, or of the whole episode."""
        for name, value in measurements.items():
            self._record(name, value, _text(topic))
        return self

    def cannot_measure(self, *names: str, because: str, topic: str | None = None) -> Self:
        """Record that the measurements `names` could not be taken, for one `topic` or at all.

        `because` gives the reason in words.
        """
        for name in map(checked_name, names):
            self.measurements[name, _text(topic)] = Measurement(
                name, _text(topic), None, str(because)
            )
        return self

    def add_interval(
        self,
        name: str,
        start_ns: int,
        end_ns: int,
        *,
        topic: str | None = None,
        detail: str | None = None,
    ) -> Self:
        """Record that something called `name` happened from `start_ns` up to `end_ns`.

        `topic` says where it happened, and `detail` describes it in words.
        """
        span, texts = _span(f"interval {name!r}", start_ns, end_ns), (_text(topic), _text(detail))
        self.intervals.append(Interval(checked_name(name), *span, *texts))
        return self

    def add_boxes(self, name: str, topic: str, boxes: Iterable[Sequence[float]]) -> Self:
        """Store `boxes` called `name` on the camera `topic`, so that an export can cover them.

        Each box is `(start_ns, end_ns, left, top, right, bottom)`: a half-open span of log time,
        and pixels. A seventh number may name the track that it belongs to. Call this for every
        camera that was searched, with no boxes if there were none.
        """
        own = self.boxes.setdefault(checked_name(name), {})
        earlier = [own[topic]] if topic in own else []
        own[str(topic)] = np.concatenate([*earlier, as_boxes(name, boxes)])
        return self

    def add_series(
        self, name: str, times_ns: ArrayLike, values: ArrayLike | Mapping[str, ArrayLike]
    ) -> Self:
        """Store numbers for each of the `times_ns`, which read back as the topic /derived/`name`.

        `values` is one number for each time, a row for each time, or such columns by name.
        """
        from hflow.episode.derived import as_series

        if not isinstance(values, Mapping):
            table = np.asarray(values, np.float64)
            values = {name: table} if table.ndim < 2 else {f"{n}": c for n, c in enumerate(table.T)}
        columns = {str(column): numbers for column, numbers in values.items()}
        series = as_series(f"series {name!r}", times_ns, columns)
        if not len(series) or (np.diff(series.times_ns) < 0).any():
            raise PipelineError(f"series {name!r} needs one or more times, in ascending order")
        self.series[checked_name(name)] = series
        return self

    def tag(self, *tags: str) -> Self:
        """Add `tags` to the episode. They appear in the column `tags` of the view `episodes`."""
        self.tags = list(dict.fromkeys([*self.tags, *map(str, tags)]))
        return self

    def attach(self, name: str, content: Any) -> Self:
        """Store `content` as an artifact called `name`.

        It may be a `Path`, bytes, text, an RGB array, another array, or a table.
        """
        self.artifacts[str(name)] = content
        return self

    def add_fingerprint(self, name: str, hashes: Iterable[int], topic: str | None = None) -> Self:
        """Store unsigned 64-bit `hashes` called `name`, for comparing episodes in SQL.

        `topic` is the topic that they were taken from, if there is just one.
        """
        listed = np.fromiter(hashes, np.uint64).tolist()
        self.fingerprints[checked_name(name), _text(topic)] = listed
        return self

    def add_embedding(self, name: str, vector: ArrayLike, topic: str | None = None) -> Self:
        """Store a `vector` called `name`, by which to find similar episodes and outliers.

        It is scaled to length 1. `topic` is the camera or other topic that it describes.
        """
        self.embeddings[checked_name(name), _text(topic)] = _of_length_1(name, vector)
        return self

    def add_moment_embedding(
        self, name: str, vector: ArrayLike, topic: str, start_ns: int, end_ns: int
    ) -> Self:
        """Store a `vector` called `name`, by which a search finds a moment of the camera `topic`.

        The moment lasts from `start_ns` up to `end_ns`. The vector is scaled to length 1.
        """
        span = _span(f"embedding {name!r}", start_ns, end_ns)
        moment = MomentEmbedding(checked_name(name), str(topic), *span, _of_length_1(name, vector))
        self.moment_embeddings.append(moment)
        return self

    def add_trajectory(self, columns: Iterable[str], states: ArrayLike, moves: ArrayLike) -> Self:
        """Store samples of the robot's path, from which the view `quality` compares episodes.

        `states` has a row for each sample, in order, and `moves` has the move that followed each.
        `columns` names the columns of both.
        """
        names, (rows, steps) = list(columns), (np.asarray(a, np.float32) for a in (states, moves))
        fits = rows.shape == steps.shape and rows.shape[1:] == (len(names),) and rows.size
        if not (fits and 2 <= len(rows) <= MOST_STATES and np.isfinite([rows, steps]).all()):
            raise PipelineError(
                f"a trajectory needs 2 to {MOST_STATES} states and as many moves, each with a "
                "finite number for every column"
            )
        self.trajectory = Trajectory(list(map(str, names)), rows, steps)
        return self

    def __getitem__(self, name: str) -> Any:
        """The value of the measurement `name`, or a dict of values if it was taken by topic.

        A value that could not be measured is None.
        """
        values = {t: m.value for (known, t), m in self.measurements.items() if known == name}
        if not values and self.why_not is None:
            raise NotFoundError(f"nothing measured {name!r}. {choices(name, self.names)}")
        return values.get(None) if set(values) <= {None} else values

    def __contains__(self, name: object) -> bool:
        """Whether there is a measurement called `name`."""
        return name in self.names

    __iter__ = None  # or Python would try 0, 1, 2 and so on as names

    @property
    def names(self) -> list[str]:
        """The names of the measurements."""
        return list(dict.fromkeys(name for name, _ in self.measurements))

    def __repr__(self) -> str:
        if self.why_not:
            return f"Evidence.not_measurable({self.why_not!r})"
        parts = [f"{name}={self[name]!r}" for name in self.names]
        parts += [] if self.verdict is None else [f"verdict={self.verdict}"]
        return f"Evidence({', '.join(parts)})"

    def _record(self, name: str, value: object, topic: str | None = None) -> None:
        if isinstance(value, Mapping) and topic is None:
            for each_topic, each_value in value.items():
                self._record(name, each_value, str(each_topic))
            return
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
            value = value.item()
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            self.cannot_measure(name, because=f"the step gave {value}", topic=topic)
        elif isinstance(value, Value):
            value = float(value) if isinstance(value, int) and not _fits_64_bits(value) else value
            self.measurements[checked_name(name), topic] = Measurement(name, topic, value)
        else:
            raise PipelineError(
                f"measurement {name!r} is a {type(value).__name__}, not a number, boolean or text. "
                "Reduce it to one of those, or keep it with Evidence().attach(name, content)."
            )


def as_evidence(returned: object) -> Evidence:
    """What a step returned, as evidence. A bare boolean is a verdict."""
    if isinstance(returned, Evidence):
        return returned
    if isinstance(returned, bool | np.bool_):
        return Evidence(verdict=bool(returned))
    if isinstance(returned, Mapping):
        return Evidence(**{checked_name(name): value for name, value in returned.items()})
    raise PipelineError(
        f"the step returned {'nothing' if returned is None else type(returned).__name__}. "
        'Return a dict such as {"reach_rad": 0.4}, True or False, or an hflow.Evidence.'
    )


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise PipelineError(
            f"{name!r} cannot be a name: start with a letter, and use letters, digits and _ only"
        )
    return name


def _span(what: str, start_ns: int, end_ns: int) -> tuple[int, int]:
    if not all(isinstance(t, int | np.integer) and _fits_64_bits(t) for t in (start_ns, end_ns)):
        raise PipelineError(f"{what} needs log times in integer nanoseconds")
    if end_ns < start_ns:
        raise PipelineError(f"{what} ends before it starts")
    return int(start_ns), int(end_ns)


def _of_length_1(name: str, vector: ArrayLike) -> NDArray[np.float32]:
    numbers = np.asarray(vector, np.float64)
    if numbers.ndim != 1 or not 0 < (length := np.linalg.norm(numbers)) < math.inf:
        raise PipelineError(f"embedding {name!r} needs one row of finite numbers, not all zero")
    return np.asarray(numbers / length, np.float32)


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _fits_64_bits(number: int | np.integer) -> bool:
    return -(2**63) <= int(number) < 2**63
