"""MCAP itself. It is exported as a vendor's delivery.

A run takes MCAP as it is. Only `hflow import` uses the importer, to join a split bag or to cut a
long recording.
"""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hflow.container.records import MCAP_ENDINGS
from hflow.errors import DecodeError
from hflow.exporters.interface import Exporter
from hflow.importers.interface import Importer, Part, Source, Warn
from hflow.importers.split_bags import bag_part, bag_pieces, lost_pieces

if TYPE_CHECKING:
    from hflow.exporters.job import ExportJob
    from hflow.importers.writer import EpisodeWriter


class McapImporter(Importer):
    endings = MCAP_ENDINGS

    def recording_files(self, source: Source, beside: Iterable[str]) -> list[str]:
        return bag_pieces(source, beside)

    def episodes(self, source: Source, warn: Warn) -> Iterable[Part]:
        return [bag_part(source, warn)]

    def convert(self, source: Source, part: Part, out: "EpisodeWriter") -> None:
        from hflow.importers.writer import copy_file, open_mcap

        for name in lost_pieces(part):
            out.quarantine("truncated", f"{name} is missing")
        for name in part.files:
            with source.on_disk(name) as path, closing(open_mcap(path)) as file:
                if file.damage and not file.message_count and len(part.files) == 1:
                    raise DecodeError(file.damage[0].detail)
                copy_file(file, out)


@dataclass(frozen=True)
class DeliveryExporter(Exporter):
    keep_records: tuple[str, ...] = ()
    keep_attachments: tuple[str, ...] = ()
    whole_episodes: bool = False
    """Deliver all of each episode, even where the manifest's rows are clips or spans of it."""

    def write(self, job: "ExportJob") -> None:
        from hflow.formats.mcap.delivery import write

        write(job, self)
