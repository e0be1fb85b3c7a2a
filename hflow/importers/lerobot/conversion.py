"""One episode's rows and videos as topics: a topic for each column, named after it."""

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

from hflow.errors import DecodeError
from hflow.importers.arrays import add_texts
from hflow.importers.footage import add_camera
from hflow.importers.interface import Options, Part
from hflow.importers.lerobot.meta import Info, open_table, tasks_in
from hflow.importers.recording import ACTION, STATE, TASK, Recording, Times, times_of, topic_of
from hflow.importers.source import Source

INDEXES = ("timestamp", "frame_index", "episode_index", "index", "task_index")
JOINT_POSITIONS = re.compile(r"joints?([._]?(pos|positions?|states?))?$|qpos$")
OUTCOMES = ("next.success", "success", "is_success", "is_episode_successful")
DEPTH_SCALE = ("video.depth_min", "video.depth_max", "video.shift", "video.use_log", "depth_unit")
IMAGES_AT_ONCE, ROWS_AT_ONCE = 16, 8192


def convert(source: Source, part: Part, out: Recording, options: Options) -> None:
    info = Info.read(source)
    with open_table(source, part.files[0]) as file:
        rows = _Rows(file, *part.details["rows"])
        if (rows.numbers("episode_index") != part.details["episode"]).any():
            raise DecodeError("its rows are mixed with those of another episode")
        if part.details["length"] not in (None, rows.count):
            out.warn(f"it has {rows.count:,} rows, but is listed with {part.details['length']}")
        times = _times(rows, info, out)
        keys = rows.schema.names
        for key in (key for key in keys if key not in INDEXES):
            _add_column(key, rows, times, info, out)
        if "task_index" in keys and "task" not in keys and np.ptp(rows.numbers("task_index")):
            tasks = tasks_in(source, info, out.warn)
            numbers = rows.numbers("task_index").ravel().tolist()
            out.texts(TASK, times, (tasks.get(number, "") for number in numbers))
    for key, video in part.details["videos"].items():
        if video is None:
            out.lose_camera(topic_of(key), "meta/episodes does not say where its frames are")
            continue
        # Half a frame early, so that rounding never gives a frame to the wrong episode.
        span_s = tuple(end - 0.5 / info.fps for end in video.get("span_s", ())) or None
        add_camera(out, topic_of(key), source, video["file"], times=times, span_s=span_s)
        stated = info.features.get(key, {}).get("info") or {}
        out.describe({key: {n.removeprefix("video."): stated.get(n) for n in DEPTH_SCALE}})


class _Rows:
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


def _times(rows: _Rows, info: Info, out: Recording) -> Times:
    """LeRobot makes its times up from the rate. Those that fit it are freed of float32's noise."""
    ticks = out.ticks(rows.count, info.fps)
    if "timestamp" not in rows.schema.names:
        return ticks
    seconds = rows.numbers("timestamp").ravel()
    exact = np.rint(np.float64(seconds) * info.fps) / info.fps
    fits = (np.abs(seconds - exact) <= 2 * np.spacing(seconds)).all()
    return times_of(exact if fits else seconds)


def _add_column(key: str, rows: _Rows, times: Times, info: Info, out: Recording) -> None:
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


def _add_numbers(key: str, values: NDArray[Any], times: Times, info: Info, out: Recording) -> None:
    topic = topic_of(key)
    is_joints = topic in (STATE, ACTION) or (
        values.dtype.kind == "f" and JOINT_POSITIONS.search(key)
    )
    (out.joints if is_joints else out.numbers)(topic, times, values, info.names_of(key))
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
