"""Record a file's spans as marks: all of them, or none if any is in doubt."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from hflow.annotating.files import EPISODE, EPISODE_NUMBERS, NAME, Columns, SpanRow, read_spans
from hflow.annotating.timelines import CANONICAL, SOURCE, Timeline, frame_number, timelines_of
from hflow.catalog import people
from hflow.catalog.catalog import Catalog
from hflow.catalog.lookup import Fits, find_episode, find_episodes
from hflow.catalog.reader import Reader
from hflow.catalog.records import Mark, now
from hflow.errors import DecodeError, UsageError
from hflow.labelling import MOST_PROBLEMS, episode_of
from hflow.store import Location
from hflow.units import SECOND, listed, plural, some

TIMELINES_KEPT = 256


@dataclass(frozen=True)
class AnnotationOptions:
    """As `Workspace.annotate` describes them."""

    episode: str | None
    name: str
    text_column: str | None
    topic: str | None
    end_included: bool | None
    timeline: str | None
    encoding: str | None

    def __post_init__(self) -> None:
        if self.timeline not in (None, SOURCE, CANONICAL):
            raise UsageError(f"--timeline is {self.timeline!r}; use {SOURCE} or {CANONICAL}")


@dataclass(frozen=True, repr=False)
class Annotating:
    """What `Workspace.annotate` did. The file had spans for some `episodes`, under some `names`."""

    episodes: int
    spans: int
    """How many spans the file has."""
    names: list[str]
    recorded: int
    """How many of them are new or changed."""
    withdrawn: int
    """How many spans of earlier imports were withdrawn."""
    _remarks: tuple[str, ...] = ()

    def __repr__(self) -> str:
        spans = f"{plural(self.spans, 'span')} called {some(self.names)}"
        text = (
            f"Read {spans} on {plural(self.episodes, 'episode')}: {self.recorded:,} new or changed."
        )
        gone = f" Withdrew {self.withdrawn:,} that an earlier import had, and this one lacks."
        return "\n".join([text + gone * bool(self.withdrawn), *self._remarks])


def annotate(
    catalog: Catalog, file: Location, options: AnnotationOptions, author: str | None
) -> Annotating:
    rows = read_spans(file, options.encoding)
    try:
        if not rows:
            raise UsageError("it holds no span with a start_s and an end_s, or with frames")
        reader = _SpanReader(catalog, rows, options, people.author_or_default(author))
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    marks: dict[tuple[str, str, int, int], Mark] = {}
    problems: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        try:
            mark = reader.mark_of(row)
            earlier = marks.setdefault(
                (mark.episode_id, mark.name, mark.start_ns, mark.end_ns), mark
            )
            if earlier.note != mark.note:
                raise UsageError(f"the same span is {earlier.note!r} further up. Keep one")
        except (UsageError, DecodeError) as error:
            problems[str(error)].append(row.place)
    if problems:
        head = f"{file}: nothing was recorded. Mend these, and give the file again:"
        lines = [f"{some(places, 3)}: {problem}" for problem, places in problems.items()]
        raise UsageError("\n".join([head, *listed(lines, MOST_PROBLEMS)]))
    counts = people.import_marks(catalog, marks.values(), file.uri, file.sha256())
    episodes, names = {key[0] for key in marks}, sorted({key[1] for key in marks})
    return Annotating(
        len(episodes), len(marks), names, *counts, tuple(reader.remarks(marks.values()))
    )


def _find_by_number(reader: Reader, names: Collection[str]) -> dict[str, dict[str, str]]:
    """For each name that is the number of some episodes in a dataset, their ids and sources."""
    numbers = {name: name.lstrip("0") or "0" for name in names if name.isdecimal()}
    if not numbers:
        return {}
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for row in reader.stream(f"""
        SELECT * FROM (
            SELECT episode_id, concat_ws('#', source_uri, source_part) AS source,
                metadata['episode_index'] AS number
            FROM episodes
        ) WHERE {reader.among("number", numbers.values())}"""):
        found[row["number"]][row["episode_id"]] = row["source"]
    return {name: found[number] for name, number in numbers.items() if number in found}


class _SpanReader:
    def __init__(
        self, catalog: Catalog, rows: Sequence[SpanRow], options: AnnotationOptions, author: str
    ) -> None:
        self._options, self._author = options, author
        self._columns = columns = Columns.of(rows, options.text_column)
        self._episode = options.episode and find_episode(catalog.reader(), options.episode)
        self._common_keys = set.intersection(*(set(row.keys) for row in rows))
        self._camera_delay_ns = 0
        keys = {key for row in rows for key in row.keys}
        keys |= {row.cells[columns.episode] for row in rows if columns.episode in row.cells}
        self._fits = find_episodes(catalog.reader(), keys) if keys else {}
        names = {name for row in rows if (name := self._episode_named_in(row))}
        self._numbered = _find_by_number(catalog.reader(), names)
        if columns.episode in EPISODE_NUMBERS:
            for name, sources in self._numbered.items():
                fits = self._fits[name].episodes.items()
                by_path = {id_: source for id_, source in fits if not id_.startswith(name)}
                self._fits[name] = Fits(by_path | sources)
        if not (self._episode or columns.episode or any(f.episodes for f in self._fits.values())):
            raise UsageError("it has no column `episode`. Add one, or give --episode")
        self._require_one_kind(rows)
        if self._episode and len(names) > 1:
            raise UsageError(f"it names {plural(len(names), 'episode')}, so leave --episode out")
        if options.end_included and not columns.counts_frames:
            raise UsageError("--end-included is for frames, and its spans are in time")
        if columns.counts_frames and options.end_included is None:
            self._require_clear_ends(rows)
        self._timelines = lru_cache(TIMELINES_KEPT)(
            lambda episode_id: timelines_of(catalog, episode_id, options.topic, options.timeline)
        )

    def mark_of(self, row: SpanRow) -> Mark:
        columns, cells = self._columns, row.cells
        episode_id = self._episode_of(row)
        start_ns, end_ns = self._span_of(row, self._timelines(episode_id))
        own_name = cells.get(NAME) if columns.text != NAME else None
        name = people.mark_name(own_name or self._options.name)
        author, text = cells.get(columns.author or "", self._author), cells.get(columns.text or "")
        text = text and unicodedata.normalize("NFC", text)
        return Mark(episode_id, author, now(), name, start_ns, end_ns, text, False)

    def remarks(self, marks: Collection[Mark]) -> Iterator[str]:
        """On what the file left open."""
        if self._columns.text:
            yield f"The words are those of `{self._columns.text}`."
        if self._columns.episode in EPISODE_NUMBERS and self._numbered and not self._episode:
            sources = (source for own in self._numbered.values() for source in own.values())
            datasets = sorted({source.rsplit("#", 1)[0] for source in sources})
            yield f"The episodes' numbers are those of {some(datasets, 3)}."
        if count := sum(not mark.note for mark in marks):
            remedy = "" if self._columns.text else ". Name their column with --text-column"
            yield f"Warning: there are no words in {plural(count, 'span')}{remedy}"
        if self._camera_delay_ns:
            yield (
                "Warning: seconds count from each episode's start, and a camera starts up to "
                f"{self._camera_delay_ns / SECOND:.2f} s later. If they are a video's, name its "
                "camera with --topic"
            )

    def _episode_named_in(self, row: SpanRow) -> str | None:
        """In JSON, the first key that fits an episode, or else that sets it apart from others."""
        if self._columns.episode:
            return row.cells.get(self._columns.episode)
        fitting = [key for key in row.keys if self._fits[key].episodes]
        own = [key for key in row.keys if key not in self._common_keys and NAME not in row.cells]
        return next(iter(fitting + own), None)

    def _require_one_kind(self, rows: Sequence[SpanRow]) -> None:
        """A list of mistakes beside that of subtasks must not become subtasks too."""
        keys = {row.list_key for row in rows if row.list_key and NAME not in row.cells}
        if len(kinds := sorted(key for key in keys if not self._fits[key].episodes)) > 1:
            raise UsageError(
                f"its spans are in lists called {some(kinds)}, which are no episodes. "
                "Keep one list, or give each span a `name`"
            )

    def _require_clear_ends(self, rows: Sequence[SpanRow]) -> None:
        """Spans that follow each other show whether their end frames are part of them."""
        starts, ends = set(), set()
        for row in rows:
            with suppress(UsageError, KeyError):  # it is reported with its row
                episode, cells = self._episode_named_in(row), row.cells
                starts.add((episode, frame_number("", cells[self._columns.start])))
                ends.add((episode, frame_number("", cells[self._columns.end])))
        if len(starts & {(episode, end + 1) for episode, end in ends}) > len(starts & ends):
            raise UsageError(
                "its spans start one frame after the end of those before, so each end frame seems "
                "to be part of its span. Say so with --end-included, or give --end-excluded"
            )

    def _episode_of(self, row: SpanRow) -> str:
        name = self._episode_named_in(row)
        if not self._episode:
            try:
                return episode_of(name, self._columns.episode or EPISODE, self._fits)
            except UsageError:
                if name in self._numbered and self._columns.episode not in EPISODE_NUMBERS:
                    raise UsageError(
                        "a number alone names no episode. If it is the episode's number in its "
                        f"dataset, give it under the name {EPISODE_NUMBERS[0]}"
                    ) from None
                raise
        fits = self._fits[name].episodes if name and not self._fits[name].doubt else {}
        if fits and self._episode not in fits:
            raise UsageError(f"it is of {name}, which is not the episode that --episode names")
        return self._episode

    def _span_of(self, row: SpanRow, timelines: Sequence[Timeline]) -> tuple[int, int]:
        spans, refusals = set(), []
        for timeline in timelines:
            try:
                spans.add(self._on(timeline, row))
            except UsageError as error:
                refusals.append(error)
        if not spans:
            raise refusals[-1]
        if len(spans) > 1 or refusals:
            raise UsageError(
                "ingest left out some of the recording, so it matters what was annotated. Give "
                f"--timeline {SOURCE} for the original, or {CANONICAL} for the episode in hflow"
            )
        return spans.pop()

    def _on(self, timeline: Timeline, row: SpanRow) -> tuple[int, int]:
        columns = self._columns
        for key in (key for key in (columns.start, columns.end) if key not in row.cells):
            raise UsageError(f"it has no {key}")
        cells = {key: row.cells[key] for key in (columns.start, columns.end)}
        if columns.counts_frames:
            start, end = (frame_number(key, cell) for key, cell in cells.items())
            end += bool(self._options.end_included)
        else:
            start, end = timeline.span_of_times(cells)
            if not columns.start.endswith("_ns"):
                self._camera_delay_ns = max(self._camera_delay_ns, timeline.camera_delay_ns)
        if end <= start:
            raise UsageError("it does not end after it starts")
        return timeline.span_of_frames(start, end) if columns.counts_frames else (start, end)
