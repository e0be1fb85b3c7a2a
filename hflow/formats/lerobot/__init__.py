"""LeRobot datasets. v2.0, v2.1 and v3.0 are read, and v2.1 and v3.0 are written."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hflow.errors import UsageError
from hflow.exporters.interface import TrainingExporter
from hflow.importers.interface import Importer, Part, Source, Warn

if TYPE_CHECKING:
    from hflow.exporters.job import ExportJob
    from hflow.importers.writer import EpisodeWriter

INFO = "meta/info.json"
V2, V3 = "2.1", "3.0"


class LeRobotImporter(Importer):
    required_paths = (INFO,)
    has_task_topic = True
    listing_version = 2

    def episodes(self, source: Source, warn: Warn) -> Iterable[Part]:
        from hflow.formats.lerobot.listing import episodes

        return episodes(source, warn)

    def convert(self, source: Source, part: Part, out: "EpisodeWriter") -> None:
        from hflow.formats.lerobot.reading import convert

        convert(source, part, out)


@dataclass(frozen=True)
class LeRobotExporter(TrainingExporter):
    data_files_size_in_mb: float = 100
    video_files_size_in_mb: float = 200
    """The sizes at which the next table and the next video are begun, under LeRobot's names."""
    version: str = V3
    statistics_from: str | None = None
    """The split whose frames make meta/stats.json. By default, all that are exported."""
    subtasks_as: str = "language"
    """In v3.0: "language" for the columns of LeRobot 0.7, or "index" for `subtask_index`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = self.data_files_size_in_mb, self.video_files_size_in_mb
        if not all(0 < size < math.inf for size in sizes):
            raise UsageError("data_files_size_in_mb and video_files_size_in_mb must be above 0")
        object.__setattr__(self, "version", self.version.removeprefix("v"))
        if self.version not in (V2, V3):
            raise UsageError(f"version is {self.version!r}; use {V3} or {V2}")
        if self.subtasks_as not in ("language", "index"):
            raise UsageError(f"subtasks_as is {self.subtasks_as!r}; use language or index")
        if self.version == V2 and self.statistics_from:
            raise UsageError(
                f"LeRobot pools the statistics of a v{V2} set from all its episodes, whatever "
                f"statistics_from says. Export that split by itself, with --split"
            )

    def write(self, job: "ExportJob") -> None:
        from hflow.formats.lerobot.writing import write

        write(job, self)
