"""What an episode and each of its steps hold."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hflow.exporters.aligned.dataset import Dataset, require_distinct
from hflow.exporters.aligned.entry import HELD, Entry
from hflow.exporters.aligned.streams import STATE
from hflow.importers.rlds.features import EPISODE, STEPS, TIMES, Feature

TASK = "language_instruction"
CARRIED = {"reward": "float32", "discount": "float32", "is_terminal": "bool"}
"""An episode that came from RLDS has a topic for each, and keeps their values."""


def _key_of(vector: str) -> str:
    return "observation/state" if vector == STATE else vector.replace(".", "/")


def features_of(dataset: Dataset, images: str) -> dict[str, Feature]:
    steps = [
        *(
            (_key_of(name), Feature("float32", _shape_of(name, columns), names=tuple(columns)))
            for name, columns in dataset.vectors.items()
        ),
        *(
            (f"observation/{name}", Feature("uint8", (height, width, 3), image=images))
            for name, (width, height) in dataset.cameras.items()
        ),
        *((key, Feature(dtype)) for key, dtype in CARRIED.items() if key not in dataset.vectors),
        *((key, Feature("bool")) for key in ("is_first", "is_last", *[HELD] * dataset.marks_held)),
        (TASK, Feature("string")),
        (TIMES, Feature("int64")),
    ]
    require_distinct(key for key, _ in steps)
    facts = {name: _fact(dataset.facts[name]) for name in dataset.facts.column_names}
    return {
        **{STEPS + key: feature for key, feature in steps},
        **{EPISODE + key: each for key, each in {**facts, "fps": Feature("float32")}.items()},
    }


def _shape_of(vector: str, columns: list[str]) -> tuple[int, ...]:
    return () if vector in CARRIED and len(columns) == 1 else (len(columns),)


def _fact(column: pa.ChunkedArray) -> Feature:
    """TFDS has no null, so a number that some episodes lack is a float, and a truth is text."""
    if pa.types.is_floating(column.type) or (
        pa.types.is_integer(column.type) and column.null_count
    ):
        return Feature("float64", encoding="bytes")
    return Feature("string" if column.null_count else str(column.type))


def values_of(entry: Entry, dataset: Dataset, images: str) -> Iterator[tuple[str, Any]]:
    counting = np.arange(len(entry))
    is_last = counting == len(entry) - 1
    ends_well = is_last & entry.is_whole & (entry.facts.get("success") is True)
    usual = {"reward": ends_well, "discount": np.ones(len(entry)), "is_terminal": ends_well}
    steps: dict[str, Any] = {
        **{k: v if (own := entry.number(f"/{k}")) is None else own for k, v in usual.items()},
        **{_key_of(name): values for name, values in entry.vectors.items()},
        **({HELD: entry.take.held} if dataset.marks_held else {}),
        **{f"observation/{name}": each.files(images) for name, each in entry.cameras.items()},
        "is_first": counting == 0,
        "is_last": is_last,
        TASK: entry.tasks,
        TIMES: entry.take.times_ns,
    }
    yield from ((STEPS + key, values) for key, values in steps.items())
    yield from ((EPISODE + k, [v]) for k, v in {**entry.facts, "fps": dataset.fps}.items())
