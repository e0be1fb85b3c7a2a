"""A dataset's statistics, which are worked out once and then kept beside its index."""

import json
import uuid
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hflow.dataset.keys import image_key
from hflow.dataset.statistics import FeatureStatistics, some_pixels

if TYPE_CHECKING:
    from hflow.dataset.dataset import Dataset

FILE = "statistics.json"
ROWS_AT_ONCE, PICTURES = 100_000, 100


def statistics_of(training: "Dataset") -> dict[str, dict[str, NDArray[Any]]]:
    path = training._index.folder / FILE
    try:
        stated = json.loads(path.read_bytes())
    except (OSError, ValueError):
        stated = _of_numbers(training) | _of_pictures(training)
        with suppress(OSError):  # a cache that was copied in may be read-only
            scratch = path.with_name(uuid.uuid4().hex)
            scratch.write_text(json.dumps(stated))
            scratch.replace(path)
    return {
        key: {n: np.array(v, np.int64 if n == "count" else np.float32) for n, v in own.items()}
        for key, own in stated.items()
    }


def _of_numbers(training: "Dataset") -> dict[str, Any]:
    stated, rows = {}, training._rows
    for at, key in enumerate(training.names):
        values, pooled = training._index.vector(at)[rows.start : rows.stop], None
        for start in range(0, len(values), ROWS_AT_ONCE):
            piece = values[start : start + ROWS_AT_ONCE]
            own = FeatureStatistics.of(piece, len(piece))
            own.thin(len(values), seed=start)
            if pooled:
                pooled.add(own)
            pooled = pooled or own
        assert pooled
        stated[key] = pooled.stated(is_camera=False)
    return stated


def _of_pictures(training: "Dataset") -> dict[str, Any]:
    head = training._index.head
    pixels: dict[str, list[Any]] = {image_key(name): [] for name in (*head.cameras, *head.depth)}
    spread = np.unique(np.linspace(0, len(training) - 1, PICTURES).astype(int)) if pixels else ()
    for sample in map(training.__getitem__, spread):
        for key, own in pixels.items():
            own.append(
                some_pixels(
                    sample[key].transpose(1, 2, 0) if len(sample[key]) > 1 else sample[key][0]
                )
            )
    return {
        key: FeatureStatistics.of(np.concatenate(own), len(training)).stated(is_camera=True)
        for key, own in pixels.items()
    }
