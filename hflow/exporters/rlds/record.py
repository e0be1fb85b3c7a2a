"""An episode as one `tf.train.Example`, in memory that does not grow with its pictures.

Protobuf puts a message's length before it. So pictures wait in a file until all are encoded, and
the few bytes around them are written here.
"""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from hflow.errors import LimitError
from hflow.importers.rlds import tfrecord
from hflow.importers.rlds.example import Example
from hflow.importers.rlds.features import Feature
from hflow.messages import wire

LARGEST_BYTES = 2**31 - 1
PIECE_BYTES = 1 << 20


def write_record(
    path: Path, values: Iterable[tuple[str, Any]], features: Mapping[str, Feature]
) -> None:
    """Each key has a value for every step. Raises LimitError past the size that protobuf allows."""
    example, cameras = Example(), []
    with tempfile.TemporaryFile(dir=path.parent) as waiting, path.open("wb") as file:
        for key, each in values:
            if features[key].image:
                size = sum(waiting.write(wire.prefix(1, len(image)) + image) for image in each)
                cameras.append((_entry_head(key, size), size))
            else:
                _put(example.features.feature[key], features[key], each)
        rest = example.features.SerializeToString(deterministic=True)
        size = len(rest) + sum(len(head) + size for head, size in cameras)
        opening = wire.prefix(1, size)
        if (size := len(opening) + size) > LARGEST_BYTES:
            raise LimitError("its size in bytes", size, LARGEST_BYTES)
        waiting.seek(0)
        tfrecord.write(file, size, _pieces(opening + rest, cameras, waiting))


def _pieces(first: bytes, cameras: list[tuple[bytes, int]], waiting: IO[bytes]) -> Iterator[bytes]:
    yield first
    for head, size in cameras:
        yield head
        yield from (waiting.read(min(left, PIECE_BYTES)) for left in range(size, 0, -PIECE_BYTES))


def _put(lists: Any, feature: Feature, values: Iterable[Any]) -> None:
    """None is empty text, or NaN."""
    if feature.dtype == "string":
        texts = ("" if v is None else str(v).lower() if type(v) is bool else v for v in values)
        lists.bytes_list.value.extend(text.encode() for text in texts)
    elif feature.dtype == "float64":
        lists.bytes_list.value.extend(np.array(value, "<f8").tobytes() for value in values)
    elif feature.dtype == "float32":
        lists.float_list.value.extend(np.asarray(values, np.float32).ravel().tolist())
    else:
        lists.int64_list.value.extend(np.asarray(values, np.int64).ravel().tolist())


def _entry_head(key: str, size: int) -> bytes:
    """All of an entry of `Features` that comes before the content of its list of bytes."""
    feature = wire.prefix(1, size)
    entry = wire.text(1, key) + wire.prefix(2, len(feature) + size) + feature
    return wire.prefix(1, len(entry) + size) + entry
