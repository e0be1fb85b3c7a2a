"""Subtasks as LeRobot 0.7 has them: each row lists all of its episode's, with when they begin."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

PERSISTENT, EVENTS = "language_persistent", "language_events"
STYLE = "subtask"
ROWS_AT_ONCE = 256
FEATURE = {"dtype": "language", "shape": [1], "names": None}

_FIRST = [
    pa.field("role", pa.utf8(), nullable=False),
    pa.field("content", pa.utf8()),
    pa.field("style", pa.utf8()),
]
_LAST = [pa.field("camera", pa.utf8()), pa.field("tool_calls", pa.list_(pa.json_()))]
_TIMED = pa.struct([*_FIRST, pa.field("timestamp", pa.float32(), nullable=False), *_LAST])


def entries_of(subtasks: Sequence[str], timestamps: NDArray[np.float32]) -> list[dict[str, Any]]:
    """One stands until the next begins, so a stretch with no subtask gets one with no content."""
    pairs = zip(timestamps.tolist(), ["", *subtasks], subtasks, strict=False)
    return [
        {
            "role": "assistant",
            "content": text or None,
            "style": STYLE,
            "timestamp": timestamp,
            "camera": None,
            "tool_calls": None,
        }
        for timestamp, before, text in pairs
        if text != before
    ]


def columns_of(subtasks: Sequence[str], timestamps: NDArray[np.float32]) -> dict[str, Any]:
    """The rows repeat one piece of memory."""
    count, entries = len(subtasks), entries_of(subtasks, timestamps)
    piece = _lists([entries] * min(count, ROWS_AT_ONCE), _TIMED)
    pieces = [piece[: count - start] for start in range(0, count, ROWS_AT_ONCE)]
    return {
        PERSISTENT: pa.chunked_array(pieces),
        EVENTS: _lists([[]] * count, pa.struct([*_FIRST, *_LAST])),
    }


def subtasks_in(column: pa.Array, timestamps: NDArray[Any]) -> list[str]:
    """The words that stand at each row of a `PERSISTENT` column."""
    listed = column[0].as_py() if pa.types.is_nested(column.type) else None
    entries = [e for e in listed or () if isinstance(e, dict) and e.get("style") == STYLE]
    begins = sorted((e.get("timestamp") or 0.0, str(e.get("content") or "")) for e in entries)
    texts = ["", *(text for _, text in begins)]
    starts = np.array([at for at, _ in begins], np.float32)
    places = np.searchsorted(starts, timestamps.astype(np.float32), "right")
    return [texts[place] for place in np.ravel(places)]


def _lists(rows: list[list[dict[str, Any]]], kind: pa.StructType) -> pa.Array:
    """Arrow makes no JSON values from Python's, even where there are none."""
    plain = pa.struct([*itertools.islice(kind, len(kind) - 1), ("tool_calls", pa.list_(pa.utf8()))])
    return pa.array(rows, pa.list_(plain)).cast(pa.list_(kind))
