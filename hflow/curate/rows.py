"""A manifest as a training loop sees it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import pyarrow as pa

from hflow.errors import DecodeError, UsageError, WorkspaceError
from hflow.store import Location, locate
from hflow.units import nanoseconds, plural

if TYPE_CHECKING:
    from hflow.episode import Episode
    from hflow.episode.stream import Span
    from hflow.episode.window import Window

SERIES, SUBTASKS = "hflow_series", "hflow_subtasks"
"""Columns that a manifest has only if its episodes have derived series, or it pins subtasks."""


class Subtask(NamedTuple):
    """The `text` that says what the robot does from `start_ns` up to `end_ns`."""

    start_ns: int
    end_ns: int
    text: str


@dataclass(frozen=True)
class Row:
    """One row of a manifest: the whole episode `episode_id`, or one clip or span of it.

    It runs from `start_ns` to `end_ns`, lasts `duration_s`, and belongs to `split` if the manifest
    has splits. `uri` is the episode's canonical file.
    """

    episode_id: str
    clip: int | None
    """Counts an episode's clips or spans from zero. None for a whole episode."""
    split: str | None
    start_ns: int
    end_ns: int
    duration_s: float
    uri: str
    metadata: dict[str, str]
    """The episode's metadata as of the manifest's commit."""
    columns: dict[str, Any] = field(repr=False)
    """All of the row's columns, including those that the query selected."""

    @property
    def subtasks(self) -> list[Subtask]:
        """The subtasks that were pinned with the manifest and touch the row, in order of start."""
        return [Subtask(**each) for each in self.columns.get(SUBTASKS) or ()]

    def open(
        self,
        start_s: float = 0.0,
        end_s: float | None = None,
        *,
        topics: Collection[str] | None = None,
    ) -> "Episode":
        """Open the window from `start_s` to `end_s` after the row's start, as an episode.

        Only the `topics` named are fetched, by default all. The window ends no later than the row
        does, and has the derived series that the manifest pinned. Use it in a `with` block.
        """
        from hflow.episode.stream import WHOLE, Span

        if not 0 <= start_s <= self.duration_s or not (end_s is None or start_s < end_s):
            raise UsageError(
                f"there is no window from {start_s} s to {end_s} s in episode {self.episode_id}, "
                f"whose row lasts {self.duration_s:g} s"
            )
        bounds = WHOLE if self.clip is None else Span(self.start_ns, self.end_ns)
        end_ns = None if end_s is None else self.start_ns + nanoseconds(end_s)
        span = bounds.within(self.start_ns + nanoseconds(start_s), end_ns)
        named = [topics] if isinstance(topics, str) else topics
        window = self._window(span, bounds, named)._catalogued(self.metadata, {})
        if start_s or end_s is not None:
            window._open_row = lambda: self.open(topics=named)
        return window

    def _open_whole(self, topics: Collection[str]) -> "Episode":
        """Beyond the row's own span too."""
        from hflow.episode.stream import WHOLE

        return self._window(WHOLE, WHOLE, topics)

    @property
    def _series(self) -> dict[str, Location]:
        """The file of each derived series, by its topic."""
        uri, key = self.columns["uri"], self.columns["path"]
        root = uri.removesuffix(key) if uri.endswith(key) else ""  # see `Outgoing.table`
        return {t: locate(root + path) for t, path in (self.columns.get(SERIES) or {}).items()}

    def _window(self, span: "Span", bounds: "Span", topics: Collection[str] | None) -> "Window":
        from hflow.episode.derived import stored_streams
        from hflow.episode.window import open_window

        series = self._series
        derived = stored_streams(series[t] for t in series if topics is None or t in topics)
        recorded = None if topics is None else [t for t in topics if t not in series]
        return open_window(locate(self.uri), span, bounds, recorded)._with_derived(derived)


def topics_of(row: Row) -> dict[str, bool]:
    """Each with whether it is video. Only the file's summary is read."""
    from hflow.episode.camera import WIDTH
    from hflow.episode.window import outline_of

    try:
        channels = outline_of(locate(row.uri)).channels.values()
    except (OSError, DecodeError) as error:
        remedy = "`hflow verify` says whether it is lost or changed, and what to do."
        raise WorkspaceError(f"{row.uri} cannot be read. {remedy}") from error
    recorded = {channel.topic: WIDTH in channel.metadata for channel in channels}
    return recorded | dict.fromkeys(row._series, False)


class Rows(Sequence[Row]):
    """A manifest's rows as a sequence. They stay in Arrow until read, so a million are cheap."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __len__(self) -> int:
        """The number of rows."""
        return len(self._table)

    @overload
    def __getitem__(self, at: int) -> Row: ...

    @overload
    def __getitem__(self, at: slice) -> "Rows": ...

    def __getitem__(self, at: int | slice) -> "Row | Rows":
        """The row at the index `at`, or the rows of a slice."""
        if isinstance(at, slice):
            return Rows(self._table.take(pa.array(range(len(self))[at], pa.int64())))
        return next(iter(Rows(self._table.slice(range(len(self))[at], 1))))

    def __iter__(self) -> Iterator[Row]:
        """Iterate over the rows in order."""
        names = [each.name for each in fields(Row) if each.name != "columns"]
        for batch in self._table.to_batches(1024):
            for columns in batch.to_pylist(maps_as_pydicts="strict"):
                yield Row(**{name: columns[name] for name in names}, columns=columns)

    def __repr__(self) -> str:
        return f"<{plural(len(self), 'row')} of a manifest>"
