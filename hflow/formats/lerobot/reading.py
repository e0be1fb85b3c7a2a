"""Read one episode of LeRobot v2.0, v2.1 or v3.0: a topic for each column and video."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hflow import limits
from hflow.episode.series import Times
from hflow.errors import DecodeError
from hflow.formats.lerobot import language
from hflow.formats.lerobot.meta import DatasetInfo, JsonObject, Vocabulary, open_table, tasks_in
from hflow.importers.arrays import add_instruction_in, add_texts
from hflow.importers.interface import Part, Source
from hflow.importers.pairing import UNPAIRED
from hflow.importers.video_tracks import NoFramesError, VideoTrack
from hflow.importers.writer import ACTION, STATE, TASK, EpisodeWriter, times_of, topic_of
from hflow.units import some

INDEXES = ("timestamp", "frame_index", "episode_index", "index", "task_index")
JOINT_POSITIONS = re.compile(r"joints?([._]?(pos|positions?|states?))?$|qpos$")
OUTCOMES = ("next.success", "success", "is_success", "is_episode_successful")
DEPTH_SCALE = ("video.depth_min", "video.depth_max", "video.shift", "video.use_log", "depth_unit")
IMAGES_AT_ONCE, ROWS_AT_ONCE = 16, 8192
LEAST_JITTER = 0.01
"""As a share of the time between rows. A clock that varies by less was not read, but computed."""


def convert(source: Source, part: Part, out: EpisodeWriter) -> None:
    info = DatasetInfo.read(source)
    for doubt in part.details.get("doubts", ()):
        out.quarantine(UNPAIRED, doubt)
    with open_table(source, part.files[0]) as file:
        rows = _ColumnReader(file, *part.details["rows"])
        limits.require("the count of rows", rows.count, limits.EPISODE_ROWS)
        if (rows.numbers("episode_index") != part.details["episode"]).any():
            raise DecodeError("its rows are mixed with those of another episode")
        if part.details["length"] not in (None, rows.count):
            out.warn(f"it has {rows.count:,} rows, but is listed with {part.details['length']}")
        numbers = _frame_numbers(rows)
        times = _times(rows, numbers, info, out)
        order = _order_of_frames(times, numbers, out)
        keys = rows.schema.names
        for key in (key for key in keys if key not in INDEXES):
            _add_column(key, rows, times, info, out)
            if (words := Vocabulary.of(key, info)) and words.name not in keys:
                _add_words(key, words, source, rows, times, out)
        if {language.PERSISTENT, "timestamp"} <= {*keys} and not {"subtask", "subtask_index"} & {
            *keys
        }:
            first = next(piece for piece in rows.pieces(language.PERSISTENT) if len(piece))
            subtasks = language.subtasks_in(first, rows.numbers("timestamp"))
            add_texts(out, topic_of(language.STYLE), times, subtasks)
        if "task_index" in keys and "task" not in keys and np.ptp(rows.numbers("task_index")):
            tasks = tasks_in(source, info, out.warn)
            indexes = rows.numbers("task_index").ravel().tolist()
            out.texts(TASK, times, (tasks.get(index, "") for index in indexes))
    times, numbers = times[order], None if numbers is None else numbers[order]
    for key, video in part.details["videos"].items():
        if video is None:
            out.lose_camera(topic_of(key), "meta/episodes does not say where its frames are")
            continue
        try:
            track = _track(source, video, info, topic_of(key), out)
            track.write_paired(out, topic_of(key), times, numbers)
        except DecodeError as error:
            out.lose_camera(topic_of(key), error)
            if isinstance(error, NoFramesError):
                out.quarantine(UNPAIRED, str(error), topic_of(key))
        stated = info.features.get(key, {}).get("info") or {}
        out.describe({key: {n.removeprefix("video."): stated.get(n) for n in DEPTH_SCALE}})


def _track(
    source: Source, video: JsonObject, info: DatasetInfo, topic: str, out: EpisodeWriter
) -> VideoTrack:
    """The episode's share of a video.

    Where a file is not as long as its windows are together, any one of them may be out of place.
    """
    half_s = 0.5 / info.fps
    # Half a frame early, so that rounding never gives a frame to the wrong episode.
    span_s = tuple(end - half_s for end in video.get("span_s", ())) or None
    track = VideoTrack(source, video["file"], span_s=span_s)
    if "last_end_s" in video and track.stated_s and track.stated_frames:
        end_s = video["last_end_s"]
        least_s, most_s = sorted((track.stated_s, track.stated_frames / info.fps))
        if most_s < end_s - half_s or half_s < least_s - end_s < video["telling_surplus_s"]:
            detail = (
                f"{track.name} lasts {track.stated_s:.2f} s, but the windows that meta/episodes "
                f"gives its episodes end at {end_s:.2f} s"
            )
            out.quarantine(UNPAIRED, detail, topic)
    return track


class _ColumnReader:
    """Some of a table's rows, read a column at a time."""

    def __init__(self, file: pq.ParquetFile, start: int, end: int) -> None:
        self.schema, self.count = file.schema_arrow, end - start
        sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
        starts = np.cumsum([0, *sizes])
        self._groups = np.flatnonzero((starts[1:] > start) & (starts[:-1] < end)).tolist()
        self._file, self._skipped = file, start - int(starts[self._groups[0]])

    def pieces(self, key: str, size: int = ROWS_AT_ONCE) -> Iterator[pa.Array]:
        at = -self._skipped
        for batch in self._file.iter_batches(size, self._groups, [key], use_threads=False):
            piece = batch.column(key)[max(-at, 0) : self.count - at]
            yield piece.storage if isinstance(piece, pa.ExtensionArray) else piece
            if (at := at + len(batch)) >= self.count:
                return

    def column(self, key: str) -> pa.Array:
        pieces = list(self.pieces(key))
        if sum(map(len, pieces)) != self.count:
            raise DecodeError(f"the column {key} is cut short")
        return pa.concat_arrays(pieces)

    def numbers(self, key: str) -> NDArray[Any]:
        return _numbers(key, self.column(key))


def _numbers(key: str, column: pa.Array) -> NDArray[Any]:
    count = len(column)
    shape = [count]
    while not column.null_count and _is_list(column.type):
        lengths = pc.list_value_length(column).to_numpy()
        shape.append(int(np.median(lengths)) if len(lengths) else 0)
        if len(odd := np.flatnonzero(lengths != shape[-1])):
            row = odd[0] * count // len(lengths)
            raise DecodeError(f"{key} has {lengths[odd[0]]} numbers in row {row}, not {shape[-1]}")
        column = column.flatten()
    if column.null_count:
        row = pc.index(column.is_null(), True).as_py() * count // len(column)
        raise DecodeError(f"{key} lacks a value in row {row}")
    return np.reshape(column.to_numpy(zero_copy_only=False), shape)


def _frame_numbers(rows: _ColumnReader) -> NDArray[np.int64] | None:
    """None unless the rows have numbers that tell them apart."""
    if "frame_index" not in rows.schema.names:
        return None
    column = rows.column("frame_index")
    if column.null_count or not pa.types.is_integer(_innermost(column.type)):
        return None
    numbers = _numbers("frame_index", column).ravel().astype(np.int64)
    return numbers if len(numbers) == rows.count and np.ptp(numbers) else None


def _times(
    rows: _ColumnReader, numbers: NDArray[np.int64] | None, info: DatasetInfo, out: EpisodeWriter
) -> Times:
    """LeRobot makes its times up from the rate, but some recorders store what they measured.

    Those that fit the rate are freed of float32's noise.
    """
    seconds = rows.numbers("timestamp").ravel() if "timestamp" in rows.schema.names else None
    if seconds is not None and len(seconds) != rows.count:
        raise DecodeError("timestamp has several numbers in a row")
    if seconds is not None and rows.count > 1 and (seconds == seconds[0]).all():
        out.warn("every row has the same timestamp, so the times are made up from the rate")
        seconds = None
    if seconds is None:
        ticks = out.ticks(rows.count, info.fps)
        return ticks if numbers is None else times_of((numbers - numbers.min()) / info.fps)
    exact = np.rint(np.float64(seconds) * info.fps) / info.fps
    fits = (np.abs(seconds - exact) <= 2 * np.spacing(seconds)).all()
    times = times_of(exact if fits else seconds)
    steps = np.diff(np.sort(times))
    if len(steps) > 1 and np.ptp(steps) > LEAST_JITTER * np.median(steps):
        out.describe({"fps": f"{info.fps:.10g}"})
    else:
        out.ticks(0, info.fps)
    return times


def _order_of_frames(
    times: Times, numbers: NDArray[np.int64] | None, out: EpisodeWriter
) -> NDArray[np.intp]:
    """The rows in the order of their frames, which is not theirs in a table that was shuffled."""
    order = np.argsort(times if numbers is None else numbers, kind="stable")
    if numbers is not None and (np.diff(numbers[order]) == 0).any():
        out.quarantine(UNPAIRED, "frame_index repeats, as when rows of an earlier take are left")
    elif (np.diff(times[order]) < 0).any():
        out.quarantine(UNPAIRED, "timestamp goes back while frame_index goes on")
    elif numbers is None and (np.diff(times) < 0).any() and (np.diff(times[order]) == 0).any():
        out.quarantine(UNPAIRED, "timestamp starts again, as when rows of an earlier take are left")
    return np.argsort(times, kind="stable")


def _add_words(
    key: str,
    vocabulary: Vocabulary,
    source: Source,
    rows: _ColumnReader,
    times: Times,
    out: EpisodeWriter,
) -> None:
    """What a column of integers stands for. A negative one means that the row has no label."""
    column = rows.column(key)
    kind = _innermost(column.type)
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)) or column.null_count:
        return
    if not any(map(source.has, vocabulary.files)) and "task" not in vocabulary.name:
        return  # a plain counter, such as chunk_index
    numbers = _numbers(key, column).reshape(rows.count, -1)
    if not (numbers >= 0).any():
        return
    words, labels = vocabulary.read(source, out.warn), numbers.tolist()
    if unknown := sorted({n for row in labels for n in row if n >= 0} - words.keys()):
        out.warn(f"{key} has numbers that no words are listed for: {some(unknown)}")
    texts = ["; ".join(dict.fromkeys(words[n] for n in row if n in words)) for row in labels]
    add_texts(out, topic_of(vocabulary.name), times, texts)


def _add_column(
    key: str, rows: _ColumnReader, times: Times, info: DatasetInfo, out: EpisodeWriter
) -> None:
    topic, kind = topic_of(key), rows.schema.field(key).type
    innermost = _innermost(kind)
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        cells = (cell for piece in rows.pieces(key, IMAGES_AT_ONCE) for cell in piece.to_pylist())
        pictures = ((cell or {}).get("bytes") or b"" for cell in cells)
        if first := next(pictures):
            out.images(topic, times, itertools.chain([first], pictures))
        else:
            out.lose_camera(topic, "its pictures are not inside the table")
    elif (column := rows.column(key)).null_count == len(column):
        return  # a merged dataset has columns that only some episodes fill
    elif pa.types.is_primitive(innermost) and not pa.types.is_temporal(innermost):
        _add_numbers(key, _numbers(key, column), times, info, out)
    elif pa.types.is_string(kind) or pa.types.is_large_string(kind):
        add_texts(out, topic, times, column.fill_null("").to_pylist())
    else:
        out.texts(topic, times, map(_as_text, column.to_pylist()))


def _add_numbers(
    key: str, values: NDArray[Any], times: Times, info: DatasetInfo, out: EpisodeWriter
) -> None:
    topic = topic_of(key)
    is_joints = topic in (STATE, ACTION) or (
        values.dtype.kind == "f" and JOINT_POSITIONS.search(key)
    )
    (out.joints if is_joints else out.numbers)(topic, times, values, info.names_of(key))
    add_instruction_in(out, topic, times, values, has_task=True)
    if key in OUTCOMES:
        out.describe({"success": bool(values.any())})


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _innermost(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _innermost(kind.storage_type)
    return _innermost(kind.value_type) if _is_list(kind) else kind


def _as_text(value: Any) -> str:
    if isinstance(value, str | None):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)
