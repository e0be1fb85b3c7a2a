"""RLDS as TFDS stores it, read and written without TensorFlow."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hflow.errors import UsageError
from hflow.exporters.interface import TrainingExporter, require_images
from hflow.importers.interface import Importer, Part, Source, Warn

if TYPE_CHECKING:
    from hflow.exporters.job import ExportJob
    from hflow.importers.writer import EpisodeWriter

INFO, FEATURES = "dataset_info.json", "features.json"
VALIDATION, VAL = "validation", "val"


@dataclass(frozen=True)
class RldsImporter(Importer):
    required_paths = (INFO, FEATURES)
    has_task_topic = True

    fps: float | None = None
    """The rate of a dataset that stores neither times nor a rate."""

    def episodes(self, source: Source, warn: Warn) -> Iterable[Part]:
        from hflow.formats.rlds.reading import episodes

        return episodes(source, warn)

    def convert(self, source: Source, part: Part, out: "EpisodeWriter") -> None:
        from hflow.formats.rlds.reading import convert

        convert(source, part, out, self.fps)


@dataclass(frozen=True)
class RldsExporter(TrainingExporter):
    images: str = "jpeg"
    validation_split: str = VALIDATION
    """What the manifest's split `validation` is called. OpenVLA and Octo look for "val"."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_images("rlds", self.images, "jpeg", "png")
        if self.validation_split not in (VALIDATION, VAL):
            raise UsageError(
                f"validation_split is {self.validation_split!r}; use {VALIDATION} or {VAL}"
            )

    def write(self, job: "ExportJob") -> None:
        from hflow.formats.rlds.writing import write

        write(job, self)
