"""RLDS as TFDS stores it. The folder is the version's own, which `builder_from_directory` opens."""

import json
from pathlib import Path

from hflow.errors import HflowError, LimitError
from hflow.exporters.aligned.dataset import Dataset
from hflow.exporters.aligned.entry import Entry
from hflow.exporters.aligned.splits import identifier
from hflow.exporters.job import Job
from hflow.exporters.rlds.record import write_record
from hflow.exporters.rlds.shards import Shards
from hflow.exporters.rlds.steps import CARRIED, features_of, values_of
from hflow.importers.rlds import features
from hflow.importers.rlds.shards import INFO


def write(job: Job) -> None:
    dataset, images = Dataset(job), job.options.images or "jpeg"
    described = features_of(dataset, images)
    name = identifier(job.pseudonyms.text(job.manifest.name))

    def write_episode(entry: Entry) -> tuple[str, Path]:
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
        "disableShuffling": True,
        "splits": [shards.finish(name, split) for split, shards in splits.items()],
    }
    for file, values in (features.FILE, features.as_json(described)), (INFO, info):
        (job.folder / file).write_bytes(json.dumps(values, indent=2).encode())
    dataset.close()
