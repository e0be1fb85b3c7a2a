"""The formats, and the names by which their sources are spotted. Modules load when needed."""

import importlib
import importlib.util
from typing import cast

from hflow.importers.interface import Importer

HDF5_ENDINGS = (".hdf5", ".h5")
VIDEO_ENDINGS = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi")
FILE_FORMATS = {
    "ros1": (".bag", ".bag.active"),
    "rosbag2": (".db3", ".db3.zstd"),
    "datahive": HDF5_ENDINGS,
    "aloha": HDF5_ENDINGS,
    "robomimic": HDF5_ENDINGS,
    "video": VIDEO_ENDINGS,
}
"""By the endings of a file's name. Where several fit, the first to recognise the file takes it."""
FOLDER_FORMATS = {
    "lerobot": ("meta/info.json",),
    "rlds": ("dataset_info.json", "features.json"),
}
"""By the files that a folder must hold."""


def importer_of(name: str) -> Importer:
    return cast(Importer, importlib.import_module(f"hflow.importers.{name}"))


def formats_of_file(name: str) -> list[str]:
    return [
        each
        for each, endings in FILE_FORMATS.items()
        if name.lower().endswith(endings) and importlib.util.find_spec(f"hflow.importers.{each}")
    ]
