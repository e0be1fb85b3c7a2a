"""All that a plug-in needs to add a format. See docs/plugins.md.

An `Importer` lists the `Part`s of a `Source`, and converts each with an `EpisodeWriter`.
An `Exporter` carries out an `ExportJob`. Names are imported on first use.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Channel",
    "DecodeError",
    "EpisodeWriter",
    "ExportJob",
    "Exporter",
    "Importer",
    "Part",
    "Schema",
    "Source",
    "add_video",
]

if TYPE_CHECKING:
    from hflow.container import Channel, Schema
    from hflow.errors import DecodeError
    from hflow.exporters.interface import Exporter
    from hflow.exporters.job import ExportJob
    from hflow.importers.interface import Importer, Part, Source
    from hflow.importers.video_tracks import add_video
    from hflow.importers.writer import EpisodeWriter
else:
    _HOMES = {
        "container": ("Channel", "Schema"),
        "errors": ("DecodeError",),
        "exporters.interface": ("Exporter",),
        "exporters.job": ("ExportJob",),
        "importers.interface": ("Importer", "Part", "Source"),
        "importers.video_tracks": ("add_video",),
        "importers.writer": ("EpisodeWriter",),
    }

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"hflow.{home}"), name)
        raise AttributeError(f"module 'hflow.formats' has no attribute {name!r}")
