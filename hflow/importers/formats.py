"""The formats, and the names by which their sources are spotted. Modules load when needed."""

import importlib
import re
from typing import cast

from hflow.container.names import MCAP_ENDINGS
from hflow.importers.interface import Importer

HDF5_ENDINGS = (".hdf5", ".h5")
SQLITE_ENDINGS = (".db3", ".db3.zstd")
VIDEO_ENDINGS = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi")
FILE_FORMATS = {
    "mcap": MCAP_ENDINGS,
    "ros1": (".bag", ".bag.active"),
    "rosbag2": SQLITE_ENDINGS,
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
TAKEN_BY = {"fps": ("aloha", "robomimic", "rlds"), "keep_colours": ("aloha",)}
"""The formats whose episodes each of the `Options` changes, and so gives another id."""

ENDINGS = tuple(dict.fromkeys(ending for each in FILE_FORMATS.values() for ending in each))
ENDING = f"(?i:{'|'.join(map(re.escape, ENDINGS))})"
_LAST_ENDING = re.compile(f"{ENDING}$")


def importer_of(name: str) -> Importer:
    return cast(Importer, importlib.import_module(f"hflow.importers.{name}"))


def formats_of_file(name: str) -> list[str]:
    return [each for each, endings in FILE_FORMATS.items() if name.lower().endswith(endings)]


def stem_of(name: str) -> str:
    return _LAST_ENDING.sub("", name)
