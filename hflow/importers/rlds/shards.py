"""Which episodes a dataset holds. The shards decide, and only their records' heads are read."""

import json
from collections.abc import Iterator

from hflow.errors import DecodeError
from hflow.importers.interface import Part, Warn
from hflow.importers.rlds import features, tfrecord
from hflow.importers.source import Source, inside
from hflow.units import plural

INFO = "dataset_info.json"
USUAL_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def recognises(source: Source) -> bool:
    return True


def episodes(source: Source, warn: Warn) -> Iterator[Part]:
    shards = _shards(source)
    features.parse(source.text(features.FILE))
    if absent := [name for name in shards if not source.has(name)]:
        warn(f"{plural(len(absent), 'shard')} of {len(shards):,} not found, such as {absent[0]}")
    for name in (name for name in shards if source.has(name)):
        split, number, expected = shards[name]
        count = 0
        try:
            with source.open(name) as file:
                for offset, length in tfrecord.places(file, source.size(name)):
                    yield Part(
                        name=f"{split}_{number:05d}_{count:05d}",
                        files=(name,),
                        context=(features.FILE,),
                        metadata={"source_split": split},
                        details={"offset": offset, "length": length},
                        size_bytes=min(length, source.size(name)),
                    )
                    count += 1
        except DecodeError as error:
            warn(f"{name} is damaged, and the rest of it is passed over: {error}")
        if count != expected:
            warn(f"{name} has {plural(count, 'episode')}, but is listed with {expected:,}")


def shard_name(template: str, dataset: str, split: str, number: int, count: int) -> str:
    values = {
        "DATASET": dataset,
        "SPLIT": split,
        "FILEFORMAT": "tfrecord",
        "SHARD_X_OF_Y": f"{number:05d}-of-{count:05d}",
        "SHARD_INDEX": f"{number:05d}",
        "NUM_SHARDS": f"{count:05d}",
    }
    for name, value in values.items():
        template = template.replace(f"{{{name}}}", value)
    return template


def _shards(source: Source) -> dict[str, tuple[str, int, int]]:
    """The split, number and stated count of episodes of each, by its file's name."""
    shards = {}
    try:
        info = json.loads(source.text(INFO))
        container = info.get("fileFormat", "tfrecord")
        for split in info["splits"]:
            template, lengths = split.get("filepathTemplate"), split.get("shardLengths", [])
            for at, length in enumerate(lengths):
                name = shard_name(
                    template or USUAL_TEMPLATE, info["name"], split["name"], at, len(lengths)
                )
                shards[inside(name)] = split["name"], at, int(length)
    except KeyError as error:
        raise DecodeError(f"{INFO} lacks {error}") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise DecodeError(f"{INFO} cannot be read: {error}") from error
    if container != "tfrecord":
        raise DecodeError(f"it is stored as {container}; have TFDS write it as tfrecord")
    return shards
