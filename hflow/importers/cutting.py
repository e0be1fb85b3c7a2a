"""Cut a long recording into episodes, at the messages of a marker topic or by a table of times.

Nothing is encoded. Video is copied from the keyframe before each span. Its channel says which
frames are the episode's, and ingest drops the rest.
"""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hflow.container import Batch, Channel, Damage, McapFile
from hflow.episode import Episode, tasks
from hflow.episode.camera import HEIGHT, LONGEST_GOP, VIDEO_SCHEMA, WIDTH, Camera
from hflow.episode.clock import find_clock_steps
from hflow.episode.endings import ENDING_CUT, Endings, listed
from hflow.episode.stream import FROM, UNTIL, Span, Stream, by_log_time, streams_of
from hflow.errors import DecodeError, choices
from hflow.importers.interface import Warn
from hflow.importers.writer import EpisodeWriter, TimedPayload, copy_messages, copy_records
from hflow.messages.foxglove import compressed_video
from hflow.units import SECOND, nanoseconds
from hflow.video.records import Dropped, Packet
from hflow.video.syntax import Coded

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

CODECS = {"h264": "h264", "hevc": "h265", "libvpx-vp9": "vp9", "libdav1d": "av1"}
"""By the name of their decoder."""


@dataclass(frozen=True)
class EpisodeSpan:
    span: Span
    metadata: Mapping[str, str] = field(default_factory=dict)

    def seconds_into(self, episode: Episode) -> float:
        return max(self.span.start_ns - episode.start_ns, 0) / SECOND


def cuts_at_markers(episode: Episode, topic: str) -> list[EpisodeSpan]:
    """Each marker ends the episode under way, and starts another unless it says to stop."""
    spellings = [name for name in (topic, f"/{topic}", topic.lstrip("/")) if name in episode.topics]
    if not spellings:
        raise DecodeError(f"it has no topic {topic!r}. {choices(topic, episode.topics)}")
    cuts, opened = [], None
    for time_ns, text in _markers(episode, spellings[0]):
        outcome = OUTCOMES.get(text.lower())
        if opened and opened.span.start_ns < time_ns:
            metadata = {**opened.metadata, **({"success": outcome} if outcome else {})}
            cuts.append(EpisodeSpan(opened.span.within(None, time_ns), metadata))
        named = {} if START_WORDS.fullmatch(text) else {"marker": text}
        opened = None if _stops(text) else EpisodeSpan(Span(time_ns), named)
    if opened:
        cuts.append(EpisodeSpan(opened.span.within(None, episode.end_ns + 1), opened.metadata))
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

    def cut(self, episode: Episode) -> EpisodeSpan:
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
        return EpisodeSpan(span, {key: cell for key, cell in self.cells.items() if key not in used})

    def _time_ns(self, keys: tuple[str, ...], episode: Episode) -> int:
        key = next((key for key in keys if key in self.cells), None)
        if key is None:
            raise DecodeError(f"it has no {keys[0]}")
        return log_time_in(key, self.cells[key], episode.start_ns)


def log_time_in(key: str, cell: str, start_ns: int) -> int:
    """A cell holds seconds from `start_ns`, or a log time if its column's name ends in _ns."""
    text = unicodedata.normalize("NFKC", cell)
    if not key.endswith("_ns"):
        return start_ns + nanoseconds(_seconds(key, text))
    if not re.fullmatch("[0-9]{1,19}", text):
        raise DecodeError(f"{key} is {text!r}; give every digit of the log time")
    return int(text)


def cuts_in_table(episode: Episode, rows: Iterable[TableRow], warn: Warn) -> list[EpisodeSpan]:
    cuts: dict[Span, EpisodeSpan] = {}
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


class Cutter:
    def __init__(self, file: McapFile) -> None:
        self._file = file
        self._videos: list[_VideoCutter] = []
        self._others: list[Stream] = []
        self._streams = streams_of(file)
        self._endings = Endings(self._streams)
        for stream in self._streams.values():
            if (camera := Camera.of(stream)) and camera.syntax:
                self._videos.append(_VideoCutter(camera))
            else:
                self._others.append(stream)
        steps = find_clock_steps([file.rows_of([number])["log_time"] for number in file.channels])
        self._damage = [*file.damage, *steps]

    def described(self, cut: EpisodeSpan, outside: Mapping[str, str]) -> dict[str, str]:
        """What is known of a cut from outside the recording, less a task that is over by then."""
        return {**outside, **self._task_at(cut.span, outside), **cut.metadata}

    def _task_at(self, span: Span, fields: Mapping[str, str]) -> dict[str, str]:
        task = tasks.after_trim(fields, self._streams, span).get("task")
        return {"task": task} if task else {}

    def copy(self, span: Span, out: EpisodeWriter) -> None:
        copy_records(self._file, out)
        out.describe(self._task_at(span, out.metadata))
        lost = {*listed(out.metadata.get(ENDING_CUT)), *self._endings.lost_by(span.end_ns)}
        out.describe({ENDING_CUT: ", ".join(sorted(lost))})
        numbers = [number for stream in self._others for number in stream.channel_ids]
        ids = {number: out.channel(self._file.channels[number]) for number in numbers}
        copy_messages(self._batches(span), ids, out)
        for video in self._videos:
            video.copy(span, out)
        out._damage += [each for each in self._damage if self._touches(each, span)]

    def _batches(self, span: Span) -> Iterator[Batch]:
        """What was said once and for good, as on /tf_static, is said again at the start."""
        parts = [stream.within(span).rows for stream in self._others]
        for batch in self._file.read(by_log_time(np.concatenate([self._file.rows_of(()), *parts]))):
            batch.heads["log_time"] = np.maximum(batch.heads["log_time"], span.start_ns)
            yield batch

    def _touches(self, damage: Damage, span: Span) -> bool:
        if damage.start_ns is not None and damage.end_ns is not None:
            return damage.start_ns < span.end_ns and span.start_ns < damage.end_ns
        return damage.code != "truncated" or span.end_ns > self._file.rows["log_time"].max()


class _VideoCutter:
    def __init__(self, camera: Camera) -> None:
        assert camera.syntax is not None
        self._camera, self._syntax = camera, camera.syntax()
        self._keyframes: list[int] = []
        """By their places in decoding order."""
        self._sound_from: list[int] = []
        """For each, the first picture that is right when decoding starts there."""
        for at, packet in enumerate(camera.packets()):
            coded = self._read(packet)
            if coded.keyframe:
                self._keyframes.append(at)
                self._sound_from.append(at)
            elif coded.leading and self._keyframes:
                self._sound_from[-1] = at + 1
        self._in_order = getattr(self._syntax, "can_be_rewrapped", False)

    def copy(self, span: Span, out: EpisodeWriter) -> None:
        stream = self._camera.stream
        span = stream.span.within(span.start_ns, span.end_ns)
        wanted = span.slice_of(stream.all_rows["log_time"])
        run = self._run(wanted) if wanted.stop > wanted.start else wanted
        channel = stream.channels[0]
        replaced = (FROM, UNTIL, WIDTH, HEIGHT, LONGEST_GOP)
        metadata = {key: text for key, text in channel.metadata.items() if key not in replaced}
        if run != wanted and not self._camera.is_exact:  # depth is never encoded, so it keeps all
            metadata |= {FROM: str(span.start_ns), UNTIL: str(span.end_ns)}
        channel = Channel(channel.topic, "protobuf", VIDEO_SCHEMA, metadata)
        out.messages(channel, self._messages(run), compressed=False)

    def _run(self, wanted: slice) -> slice:
        """The packets that decode some pictures, which B-frames may put up to a keyframe later."""
        before = bisect.bisect_right(self._sound_from, wanted.start)
        start = self._keyframes[before - 1] if before else 0
        if self._in_order:
            return slice(start, wanted.stop)
        after = bisect.bisect_left(self._keyframes, wanted.stop)
        end = self._keyframes[after] if after < len(self._keyframes) else None
        return slice(start, end or len(self._camera.stream.all_rows))

    def _messages(self, run: slice) -> Iterator[TimedPayload]:
        """Each keyframe gets the headers, which the recording may have held only once."""
        times = self._camera.stream.all_rows["log_time"][run].tolist()
        packets = self._camera.packets(self._camera.decoding_order[run])
        for time, packet in zip(times, packets, strict=True):
            data = self._read(packet).data or getattr(packet, "data", b"")
            at = packet.envelope
            yield (
                time,
                compressed_video(at.stamp_ns, at.frame_id, data, CODECS[self._syntax.decoder]),
            )

    def _read(self, packet: Packet | Dropped) -> Coded:
        with suppress(DecodeError):
            if isinstance(packet, Packet):
                return self._syntax.read(packet.data)
        return Coded()
