"""RLDS as TFDS stores it. The folder is the version's own, which `builder_from_directory` opens."""

import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hflow.errors import HflowError
from hflow.exporters.aligned.dataset import Dataset, require_distinct
from hflow.exporters.aligned.entry import HELD, Entry
from hflow.exporters.aligned.splits import identifier
from hflow.exporters.aligned.streams import STATE
from hflow.exporters.job import Job
from hflow.importers.rlds import features, tfrecord
from hflow.importers.rlds.example import Example, put
from hflow.importers.rlds.features import EPISODE, STEPS, TIMES, Feature
from hflow.importers.rlds.shards import INFO, USUAL_TEMPLATE, shard_name
from hflow.video.thumbnails import to_jpeg, to_png

SHARD_BYTES = 256 << 20
LARGEST_RECORD_BYTES = 2000 << 20
"""Protobuf stops at 2 GiB."""
TASK = "language_instruction"
CARRIED = {"reward": "float32", "discount": "float32", "is_terminal": "bool"}
"""An episode that came from RLDS has a topic for each, and keeps their values."""


def write(job: Job) -> None:
    dataset, images = Dataset(job), job.options.images or "jpeg"
    described = _features_of(dataset, images)
    name = identifier(job.pseudonyms.text(job.manifest.name))

    def write_record(entry: Entry) -> tuple[str, Path]:
        example = Example()
        for key, values in _values_of(entry, dataset, images):
            put(example, key, described[key], values)
        path = job.folder / f"{entry.index}.record"
        with path.open("wb") as file:
            tfrecord.write(file, example.SerializeToString(deterministic=True))
        return entry.split, path

    splits = {split: _Split() for split in dataset.splits}
    for split, record in dataset.each(write_record, [f"/{key}" for key in CARRIED]):
        splits[split].add(record)
    info = {
        "name": name,
        "version": "1.0.0",
        "description": f"Robot episodes at {dataset.fps:g} Hz, exported by hflow.",
        "fileFormat": "tfrecord",
        "disableShuffling": True,
        "splits": [shards.finish(name, split) for split, shards in splits.items()],
    }
    for file, values in (features.FILE, features.as_json(described)), (INFO, info):
        (job.folder / file).write_bytes(json.dumps(values, indent=2).encode())
    dataset.close()


@dataclass
class _Split:
    """Records, joined into shards. Those are named once it is known how many there are."""

    shards: dict[Path, int] = field(default_factory=dict)
    payload_bytes: int = 0

    def add(self, record: Path) -> None:
        self.payload_bytes += record.stat().st_size - tfrecord.FRAMING_BYTES
        last = next(reversed(self.shards), None)
        if last is None or last.stat().st_size + record.stat().st_size > SHARD_BYTES:
            self.shards[record] = 1
            return
        with record.open("rb") as source, last.open("ab") as target:
            shutil.copyfileobj(source, target)
        record.unlink()
        self.shards[last] += 1

    def finish(self, dataset: str, split: str) -> dict[str, Any]:
        for at, path in enumerate(self.shards):
            name = shard_name(USUAL_TEMPLATE, dataset, split, at, len(self.shards))
            path.rename(path.with_name(name))
        return {
            "name": split,
            "shardLengths": [str(count) for count in self.shards.values()],
            "numBytes": str(self.payload_bytes),
            "filepathTemplate": USUAL_TEMPLATE,
        }


def _key_of(vector: str) -> str:
    return "observation/state" if vector == STATE else vector.replace(".", "/")


def _features_of(dataset: Dataset, images: str) -> dict[str, Feature]:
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


def _values_of(entry: Entry, dataset: Dataset, images: str) -> Iterator[tuple[str, Any]]:
    counting = np.arange(len(entry))
    is_last = counting == len(entry) - 1
    ends_well = is_last & entry.is_whole & (entry.facts.get("success") is True)
    usual = {"reward": ends_well, "discount": np.ones(len(entry)), "is_terminal": ends_well}
    steps: dict[str, Any] = {
        **{k: v if (own := entry.number(f"/{k}")) is None else own for k, v in usual.items()},
        **{_key_of(name): values for name, values in entry.vectors.items()},
        **({HELD: entry.take.held} if dataset.marks_held else {}),
        "is_first": counting == 0,
        "is_last": is_last,
        TASK: entry.tasks,
        TIMES: entry.take.times_ns,
    }
    room = LARGEST_RECORD_BYTES // max(len(entry.cameras), 1)
    for name, footage in entry.cameras.items():
        files = map(to_jpeg if images == "jpeg" else to_png, footage.pictures())
        steps[f"observation/{name}"] = _within(room, files, entry)
    yield from ((STEPS + key, values) for key, values in steps.items())
    yield from ((EPISODE + k, [v]) for k, v in {**entry.facts, "fps": dataset.fps}.items())


def _within(room: int, files: Iterable[bytes], entry: Entry) -> Iterator[bytes]:
    for file in files:
        if (room := room - len(file)) < 0:
            raise HflowError(
                f"episode {entry.row.episode_id} has more pictures than the 2 GiB that an RLDS "
                "episode can hold. Lower --fps, choose fewer cameras, or cut it into shorter ones."
            )
        yield file
