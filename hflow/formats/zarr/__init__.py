"""Zarr replay buffers, as Diffusion Policy and UMI write them, in a folder or a zip file.

Each array under `data` holds all the episodes end to end, and `meta/episode_ends` divides them.
"""

from collections.abc import Iterable

from hflow.importers.interface import Part, Source, Warn
from hflow.importers.named_arrays import NamedArraysImporter
from hflow.importers.writer import EpisodeWriter

ENDS = "meta/episode_ends"
RECORDED_BUFFER, VIDEOS = "replay_buffer.zarr", "../videos"
"""Diffusion Policy's recorder keeps the cameras beside the buffer, as videos/EPISODE/CAMERA.mp4."""


class ZarrImporter(NamedArraysImporter):
    endings = (".zarr.zip",)
    required_paths = (f"{ENDS}/",)

    def companion_folders(self, source: Source) -> list[str]:
        return [VIDEOS] if not source.name and source.folder_name == RECORDED_BUFFER else []

    def episodes(self, source: Source, warn: Warn) -> Iterable[Part]:
        from hflow.formats.zarr.reading import episodes

        return episodes(self, source, warn)

    def convert(self, source: Source, part: Part, out: EpisodeWriter) -> None:
        from hflow.formats.zarr.reading import convert

        convert(self, source, part, out)
