"""Write RLDS. The folder is the version's own, which TFDS's `builder_from_directory` opens.

An episode is one `tf.train.Example`, and protobuf puts a message's length before it. So pictures
wait in a file until all are encoded, and memory does not grow with them.
"""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from hflow.align.depth import depth_files
from hflow.align.episode import HELD, SUBTASK, AlignedEpisode
from hflow.align.streams import STATE
from hflow.errors import HflowError, LimitError, UsageError
from hflow.exporters.aligned_dataset import AlignedDataset, identifier, require_distinct
from hflow.exporters.job import ExportJob
from hflow.formats.rlds import FEATURES, INFO, VAL, VALIDATION, RldsExporter, features, tfrecord
from hflow.formats.rlds.features import EPISODE, STEPS, TIMES, Feature
from hflow.formats.rlds.reading import USUAL_TEMPLATE, shard_name
from hflow.formats.rlds.tfrecord import Example
from hflow.messages import wire

TASK = "language_instruction"
CARRIED = {"reward": "float32", "discount": "float32", "is_terminal": "bool"}
"""An episode that came from RLDS has a topic for each, and keeps their values."""
LARGEST_BYTES = 2**31 - 1
PIECE_BYTES = 1 << 20
SHARD_BYTES = 256 << 20


def write(job: ExportJob, options: RldsExporter) -> None:
    dataset = AlignedDataset(job, options.described(job.manifest), options.split)
    images = options.images
    split_names = _split_names(job, list(dataset.splits), options.validation_split)
    described = features_of(dataset, images)
    name = identifier(job.pseudonyms.text(job.manifest.name))

    def write_episode(entry: AlignedEpisode) -> tuple[str, Path]:
        path = job.folder / f"{entry.index}.record"
        try:
            write_record(path, values_of(entry, dataset, images), described)
        except LimitError as error:
            raise HflowError(
                f"episode {entry.row.episode_id} is too much for RLDS: {error}. "
                "Lower --fps, choose fewer cameras, or cut it into shorter episodes."
            ) from None
        return entry.split, path

    splits = {split: Shards() for split in dataset.splits}
    for split, record in dataset.each(write_episode, [f"/{key}" for key in CARRIED]):
        splits[split].add(record)
    info = {
        "name": name,
        "version": "1.0.0",
        "description": f"Robot episodes at {dataset.fps:g} Hz, exported by hflow.",
        "fileFormat": "tfrecord",
        "splits": [shards.finish(name, split_names[split]) for split, shards in splits.items()],
    }
    for file, values in (FEATURES, features.as_json(described)), (INFO, info):
        (job.folder / file).write_bytes(json.dumps(values, indent=2).encode())
    dataset.splits = {split_names[split]: each for split, each in dataset.splits.items()}
    dataset.close()


def _split_names(job: ExportJob, splits: list[str], validation: str) -> dict[str, str]:
    """A split has one name, since TFDS's "all" would give its episodes once for each."""
    names = {split: validation if split == VALIDATION else split for split in splits}
    if len(set(names.values())) < len(names):
        raise UsageError(
            f"manifest {job.manifest.reference} has a split {VAL} beside {VALIDATION}. "
            "Leave validation_split out"
        )
    if VALIDATION in names.values() and VAL not in names:
        job.report.notes.append(
            f"OpenVLA and Octo look for a split {VAL}: for them, --option validation_split={VAL}"
        )
    return names


def _key_of(vector: str) -> str:
    return "observation/state" if vector == STATE else vector.replace(".", "/")


def features_of(dataset: AlignedDataset, images: str) -> dict[str, Feature]:
    steps = [
        *(
            (_key_of(name), Feature("float32", _shape_of(name, columns), names=tuple(columns)))
            for name, columns in dataset.vectors.items()
        ),
        *(
            (f"observation/{name}", Feature("uint8", (height, width, 3), image=images))
            for name, (width, height) in dataset.cameras.items()
        ),
        *(
            (f"observation/{name}", Feature("uint16", (height, width, 1), image="png"))
            for name, (width, height) in dataset.depth.items()
        ),
        *[(SUBTASK, Feature("string"))] * dataset.has_subtasks,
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


def values_of(
    entry: AlignedEpisode, dataset: AlignedDataset, images: str
) -> Iterator[tuple[str, Any]]:
    counting = np.arange(len(entry))
    is_last = counting == len(entry) - 1
    ends_well = is_last & entry.is_whole & (entry.facts.get("success") is True)
    usual = {"reward": ends_well, "discount": np.ones(len(entry)), "is_terminal": ends_well}
    steps: dict[str, Any] = {
        **{k: v if (own := entry.number(f"/{k}")) is None else own for k, v in usual.items()},
        **{_key_of(name): values for name, values in entry.vectors.items()},
        **({HELD: entry.span.held} if dataset.marks_held else {}),
        **{f"observation/{name}": each.files(images) for name, each in entry.cameras.items()},
        **{f"observation/{name}": depth_files(entry.depth(name)) for name in dataset.depth},
        **({SUBTASK: entry.subtasks} if dataset.has_subtasks else {}),
        "is_first": counting == 0,
        "is_last": is_last,
        TASK: entry.tasks,
        TIMES: entry.span.times_ns,
    }
    yield from ((STEPS + key, values) for key, values in steps.items())
    yield from ((EPISODE + k, [v]) for k, v in {**entry.facts, "fps": dataset.fps}.items())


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


@dataclass
class Shards:
    """Records, joined into shards. Those are named once it is known how many there are."""

    lengths: dict[Path, int] = field(default_factory=dict)
    payload_bytes: int = 0

    def add(self, record: Path) -> None:
        self.payload_bytes += record.stat().st_size - tfrecord.FRAMING_BYTES
        last = next(reversed(self.lengths), None)
        if last is None or last.stat().st_size + record.stat().st_size > SHARD_BYTES:
            self.lengths[record] = 1
            return
        with record.open("rb") as source, last.open("ab") as target:
            shutil.copyfileobj(source, target)
        record.unlink()
        self.lengths[last] += 1

    def finish(self, dataset: str, split: str) -> dict[str, Any]:
        for at, path in enumerate(self.lengths):
            name = shard_name(USUAL_TEMPLATE, dataset, split, at, len(self.lengths))
            path.rename(path.with_name(name))
        return {
            "name": split,
            "shardLengths": [str(count) for count in self.lengths.values()],
            "numBytes": str(self.payload_bytes),
            "filepathTemplate": USUAL_TEMPLATE,
        }
