"""Boxes over time, as a step finds them and as they are stored: one Parquet artifact for a name."""

import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hflow.errors import PipelineError

ENDING = ".boxes.parquet"
EDGES = ("left", "top", "right", "bottom")
TYPES = {"start_ns": "<i8", "end_ns": "<i8", **dict.fromkeys(EDGES, "<f4"), "track": "<i4"}
BOX = np.dtype(list(TYPES.items()))
"""A rectangle in pixels of the canonical picture, for a half-open span of log time."""
COLUMNS = {name: f"{name}_px" if name in EDGES else name for name in TYPES}
NO_TRACK = -1
SEARCHED = b"hflow.cameras"
"""The key under which the file lists the cameras that were searched, be they without a box."""

Boxes = NDArray[np.void]
ByCamera = Mapping[str, Boxes]


def as_boxes(name: str, given: Iterable[Sequence[Any]]) -> Boxes:
    rows = [(*each, NO_TRACK)[: max(len(each), len(TYPES))] for each in given]
    for row in rows:
        if not _is_valid(row):
            raise PipelineError(
                f"boxes {name!r} have {row[:6]}. Give each as (start_ns, end_ns, left, top, right, "
                "bottom): log times in integer nanoseconds, then pixels, each pair ascending."
            )
    boxes = np.array(rows, BOX)
    if len(boxes) and max(boxes["right"].max(), boxes["bottom"].max()) <= 2:
        raise PipelineError(f"boxes {name!r} seem to be in fractions of the picture; give pixels")
    return boxes


def _is_valid(row: Sequence[Any]) -> bool:
    if len(row) != len(TYPES):
        return False
    start_ns, end_ns, left, top, right, bottom, track = row
    return (
        all(isinstance(each, int | np.integer) for each in (start_ns, end_ns, track))
        and all(isinstance(each, int | float | np.number) for each in row[2:6])
        and all(map(math.isfinite, row[2:6]))
        and bool(-(2**63) <= start_ns < end_ns < 2**63 and left < right and top < bottom)
    )


def to_parquet(by_camera: ByCamera) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    boxes = np.concatenate([np.empty(0, BOX), *by_camera.values()])
    topics = np.repeat(list(by_camera), [len(each) for each in by_camera.values()])
    columns = {COLUMNS[name]: np.ascontiguousarray(boxes[name]) for name in TYPES}
    table = pa.table(
        {"topic": pa.array(topics.tolist(), pa.utf8()), **columns},
        metadata={SEARCHED: json.dumps(list(by_camera))},
    )
    pq.write_table(table, file := io.BytesIO(), compression="zstd")
    return file.getvalue()


def are_in(table: Any) -> bool:
    """Whether an Arrow table is of such a file, and not of another artifact with its ending."""
    return SEARCHED in (table.schema.metadata or ())


def from_parquet(table: Any) -> dict[str, Boxes]:
    """From the Arrow table of such a file."""
    boxes, topics = np.empty(len(table), BOX), np.array(table["topic"].to_pylist(), object)
    for name in TYPES:
        boxes[name] = table[COLUMNS[name]].to_numpy()
    return {topic: boxes[topics == topic] for topic in json.loads(table.schema.metadata[SEARCHED])}
