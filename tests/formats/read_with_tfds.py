"""Run in TFDS's environment: read every step of some datasets, and pickle them.

python read_with_tfds.py RESULT FOLDER...
"""

import pickle
import sys
from pathlib import Path

import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return value.decode() if isinstance(value, bytes) else value


def read(folder):
    builder = tfds.builder_from_directory(folder)
    return {
        split: [
            {"steps": list(map(plain, each["steps"])), **plain(each["episode_metadata"])}
            for each in tfds.as_numpy(builder.as_dataset(split=split))
        ]
        for split in builder.info.splits
    }


result, *folders = sys.argv[1:]
Path(result).write_bytes(pickle.dumps({Path(folder).name: read(folder) for folder in folders}))
