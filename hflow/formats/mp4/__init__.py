"""Plain MP4 files with a JSON file each, for buyers without robotics tools."""

from typing import TYPE_CHECKING

from hflow.exporters.interface import Exporter

if TYPE_CHECKING:
    from hflow.exporters.job import ExportJob


class Mp4Exporter(Exporter):
    def write(self, job: "ExportJob") -> None:
        from hflow.formats.mp4.writing import write

        write(job)
