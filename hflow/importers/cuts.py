"""Where a long recording is to be cut: by the messages of a marker topic, or by a table."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from hflow.episode import Episode
from hflow.episode.stream import Span
from hflow.errors import DecodeError, choices
from hflow.importers.interface import Warn
from hflow.units import SECOND, nanoseconds

STARTS, ENDS = (
    ("start_s", "start", "start_time", "start_ns"),
    ("end_s", "end", "end_time", "end_ns"),
)
RECORDINGS = ("recording", "file", "filename", "file_name")
START_WORDS = re.compile(r"(?i)(episode[ _-]?)?(start|started|begin|true)([ _-]?episode)?")
STOP_WORDS = re.compile(
    r"(?i)(episode[ _-]?)?(stop|stopped|end|done|idle|false|-1|)([ _-]?episode)?"
)
OUTCOMES = {"success": "true", "failure": "false", "fail": "false"}
STATE = re.compile(r"(?i)true|false|[-+.\de]+")
HEARTBEAT_NS = 3 * SECOND // 2
"""A marker that is repeated within this time states the same thing again."""


@dataclass(frozen=True)
class Cut:
    span: Span
    metadata: Mapping[str, str] = field(default_factory=dict)

    def seconds_into(self, episode: Episode) -> float:
        return max(self.span.start_ns - episode.start_ns, 0) / SECOND


def cuts_at_markers(episode: Episode, topic: str) -> list[Cut]:
    """Each marker ends the episode under way, and starts another unless it says to stop."""
    spellings = [name for name in (topic, f"/{topic}", topic.lstrip("/")) if name in episode.topics]
    if not spellings:
        raise DecodeError(f"it has no topic {topic!r}. {choices(topic, episode.topics)}")
    cuts, opened = [], None
    for time_ns, text in _markers(episode, spellings[0]):
        outcome = OUTCOMES.get(text.lower())
        if opened and opened.span.start_ns < time_ns:
            metadata = {**opened.metadata, **({"success": outcome} if outcome else {})}
            cuts.append(Cut(opened.span.within(None, time_ns), metadata))
        named = {} if START_WORDS.fullmatch(text) else {"marker": text}
        opened = None if _stops(text) else Cut(Span(time_ns), named)
    if opened:
        cuts.append(Cut(opened.span.within(None, episode.end_ns + 1), opened.metadata))
    if not cuts:
        raise DecodeError(f"no message on {topic} starts an episode")
    return cuts


def _markers(episode: Episode, topic: str) -> Iterator[tuple[int, str]]:
    """Without those that only say again what holds already, as a switch or a counter does."""
    said = [(message.time_ns, _said(message.value)) for message in episode.messages(topic)]
    texts = {text for _, text in said}
    if len(texts) == 1:
        yield from _boundaries(episode, [time_ns for time_ns, _ in said], *texts)
        return
    switch = {"0": "stop", "1": "start"} if texts == {"0", "1"} and _recurs(said) else {}
    last_ns, last = 0, None
    for time_ns, text in said:
        if text != last or (time_ns - last_ns > HEARTBEAT_NS and not STATE.fullmatch(text)):
            yield time_ns, switch.get(text, text)
        last_ns, last = time_ns, text


def _boundaries(episode: Episode, times: list[int], text: str) -> list[tuple[int, str]]:
    """Markers that are all alike start an episode each, or else each end one, as "done" does."""
    if not text or not _stops(text):
        return [(time_ns, text or "start") for time_ns in times]
    spans = itertools.pairwise([episode.start_ns, *times])
    return [marker for start, end in spans for marker in ((start, "start"), (end, text))]


def _stops(text: str) -> bool:
    return text.lower() in OUTCOMES or bool(STOP_WORDS.fullmatch(text))


def _recurs(said: list[tuple[int, str]]) -> bool:
    """Whether 0 comes after 1, as it does from a switch but not from a counter."""
    texts = [text for _, text in said]
    return "0" in texts[texts.index("1") :]


def _said(message: Any) -> str:
    """A message's `data`, or its only plain field. One with neither is a bare start."""
    fields = message if isinstance(message, dict) else {"data": message}
    plain = {k: v for k, v in fields.items() if isinstance(v, str | int | float)}
    plain.pop("structure_needs_at_least_one_member", None)
    value = plain.get("data", next(iter(plain.values())) if len(plain) == 1 else "start")
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip()


@dataclass(frozen=True)
class TableRow:
    line: int
    cells: Mapping[str, str]
    fault: str | None = None

    @property
    def recording(self) -> str | None:
        names = (self.cells[key] for key in RECORDINGS if key in self.cells)
        return next((name.replace("\\", "/").removeprefix("./") for name in names), None)

    def left_out(self, why: object) -> str:
        return f"line {self.line} of the table is left out: {why}"

    def cut(self, episode: Episode) -> Cut:
        """Raises DecodeError for a row that is malformed, or that lies outside the recording."""
        if self.fault:
            raise DecodeError(f"it has {self.fault}")
        span = Span(self._time_ns(STARTS, episode), self._time_ns(ENDS, episode))
        if span.end_ns <= span.start_ns:
            raise DecodeError("it ends before it starts")
        if span.start_ns > episode.end_ns or span.end_ns <= episode.start_ns:
            raise DecodeError(
                f"it lies outside the recording, which lasts {episode.duration_s:g} s"
            )
        used = (*STARTS, *ENDS, *RECORDINGS)
        return Cut(span, {key: cell for key, cell in self.cells.items() if key not in used})

    def _time_ns(self, keys: tuple[str, ...], episode: Episode) -> int:
        key = next((key for key in keys if key in self.cells), None)
        if key is None:
            raise DecodeError(f"it has no {keys[0]}")
        text = unicodedata.normalize("NFKC", self.cells[key])
        if not key.endswith("_ns"):
            return episode.start_ns + nanoseconds(_seconds(key, text))
        if not re.fullmatch("[0-9]{1,19}", text):
            raise DecodeError(f"{key} is {text!r}; give every digit of the log time")
        return int(text)


def cuts_in_table(episode: Episode, rows: Iterable[TableRow], warn: Warn) -> list[Cut]:
    cuts: dict[Span, Cut] = {}
    for row in rows:
        try:
            cut = row.cut(episode)
            if cuts.setdefault(cut.span, cut) != cut:
                raise DecodeError("an earlier line has the same times")
        except DecodeError as error:
            warn(row.left_out(error))
    return list(cuts.values())


def _seconds(key: str, text: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise DecodeError(f"{key} is {text!r}, which reads two ways; write it without the comma")
    clock = (
        r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?(\d{1,10}(?:[.,]\d*)?|[.,]\d+|\d\.?\d*[eE][-+]?0?\d) ?s?"
    )
    if not (parts := re.fullmatch(clock, text)):
        raise DecodeError(f"{key} is {text!r}; give seconds, as in 83.5 or 1:23.5")
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in parts.groups("0"))
    return 3600 * hours + 60 * minutes + seconds
