"""The spans in a spreadsheet or in JSON, as rows of text, and which column means what."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from hflow import documents
from hflow.episode.metadata import field_name
from hflow.errors import UsageError, choices
from hflow.importers import cutting
from hflow.labelling import KEY_COLUMNS
from hflow.spreadsheet import read_table
from hflow.store import Location

FRAME_WORDS = ("frame", "frame_id", "frame_index", "frame_idx", "frame_number")
START_FRAMES = (*(f"start_{w}" for w in FRAME_WORDS), "frame_start", "from_frame")
END_FRAMES = (*(f"end_{w}" for w in FRAME_WORDS), "frame_end", "to_frame")
STARTS, ENDS = (*START_FRAMES, *cutting.STARTS), (*END_FRAMES, *cutting.ENDS)
TEXTS = ("text", "subtask", "annotation", "label", "description", "instruction", "note")
AUTHORS = ("author", "annotator")
EPISODE_NUMBERS = ("episode_index", "episode_idx")
EPISODES = (
    *KEY_COLUMNS,
    *("episode_name", *EPISODE_NUMBERS),
    *("video", "video_id", "video_name", "video_path"),
)
NAME, EPISODE = "name", KEY_COLUMNS[0]
JSON_ENDINGS, JSON_LINES_ENDINGS = (".json",), (".jsonl", ".ndjson")


@dataclass(frozen=True)
class SpanRow:
    place: str
    """For messages, such as "line 3"."""
    cells: dict[str, str]
    """Those that are not empty, by field name."""
    keys: tuple[str, ...] = ()
    """Those that lead to it in JSON. One may be the episode."""
    list_key: str | None = None
    """That of the list which it is in."""


@dataclass(frozen=True)
class Columns:
    start: str
    end: str
    episode: str | None
    text: str | None
    author: str | None

    @classmethod
    def of(cls, rows: Sequence[SpanRow], text: str | None) -> Self:
        """Frames come before times where a file has both. `text` is the user's choice."""
        headings = list(dict.fromkeys(name for row in rows for name in row.cells))

        def first(names: Collection[str]) -> str | None:
            return next((name for name in names if name in headings), None)

        start = first(STARTS)
        end = first(END_FRAMES if start in START_FRAMES else cutting.ENDS)
        if not (start and end):
            raise UsageError("it needs the columns start_s and end_s, or start_frame and end_frame")
        known = {*STARTS, *ENDS, *EPISODES, *AUTHORS, NAME}
        others = [name for name in headings if name not in known]
        if text is not None and field_name(text) not in headings:
            raise UsageError(f"it has no column {text!r}. {choices(text, headings)}")
        worded = [name for name in others if _has_letters(rows, name)]
        usual = first([name for name in TEXTS if name in worded]) or first(TEXTS)
        if len(worded) > 1 and not (text or usual):
            raise UsageError(
                f"the words could be in {' or '.join(worded)}. Name one with --text-column"
            )
        words = field_name(text) if text else usual or first(worded)
        return cls(start, end, first(EPISODES), words, first(AUTHORS))

    @property
    def counts_frames(self) -> bool:
        return self.start in START_FRAMES


def read_spans(file: Location, encoding: str | None) -> list[SpanRow]:
    name = file.name.lower()
    if not name.endswith((*JSON_ENDINGS, *JSON_LINES_ENDINGS)):
        lines = read_table(file, STARTS, encoding=encoding)
        return [SpanRow(f"line {line.number}", line.cells) for line in lines]
    try:
        text = documents.read_text(file, encoding)
        if name.endswith(JSON_LINES_ENDINGS):  # the lines keep their numbers
            *others, last = re.split(r"\r\n?|\n", text.rstrip())
            text = "".join(["[", *(f"{x}{',' * bool(x.strip())}\n" for x in others), last, "]"])
        found = _spans_in(documents.parse(text, is_json=True), {}, (), None)
        return [SpanRow(f"span {number}", *each) for number, each in enumerate(found, 1)]
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{file}: {getattr(error, 'strerror', None) or error}") from error


def _spans_in(
    value: Any, around: Mapping[str, str], keys: tuple[str, ...], list_key: str | None
) -> Iterator[tuple[dict[str, str], tuple[str, ...], str | None]]:
    """The innermost objects that have a start or an end. Each has the episode and author above."""
    if isinstance(value, list):
        for item in value:
            yield from _spans_in(item, around, keys, keys[-1] if keys else None)
    elif isinstance(value, dict):
        plain = ((k, str(v).strip()) for k, v in value.items() if isinstance(v, str | int))
        cells = {**around, **{field_name(key): cell for key, cell in plain if cell}}
        shared = {name: cell for name, cell in cells.items() if name in (*EPISODES, *AUTHORS)}
        inner = [
            span
            for key, item in value.items()
            for span in _spans_in(item, shared, (*keys, key), list_key)
        ]
        is_span = not {*STARTS, *ENDS}.isdisjoint(map(field_name, value))
        yield from inner or [(cells, keys, list_key)] * is_span


def _has_letters(rows: Sequence[SpanRow], column: str) -> bool:
    return any(c.isalpha() for row in rows for c in row.cells.get(column, ""))
