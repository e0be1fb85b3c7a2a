"""Tell the videos that are recordings of their own from those that only go with another."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from hflow.importers.formats import HDF5_ENDINGS, stem_of
from hflow.store import Location

PREVIEW = re.compile(r"(?i)preview|thumb")


@dataclass
class Recordings:
    """What a folder tree holds other than videos, by the URIs of its folders."""

    files: dict[str, list[str]] = field(default_factory=dict)
    datasets: set[str] = field(default_factory=set)

    def include(self, video: Location) -> bool:
        """Whether it is in a dataset, or its path starts with that of an HDF5 file."""
        starts = (video.uri[: gap.start()] for gap in re.finditer("[_.-]", video.uri))
        in_dataset = not self.datasets.isdisjoint(_folders_above(video.uri))
        return in_dataset or not self._hdf5_stems.isdisjoint(starts)

    def are_shown_by(self, video: Location) -> bool:
        """Whether it lies beside, above or below one of them, or is named like a preview."""
        return bool(self.files) and (
            not self.files.keys().isdisjoint(_folders_above(video.uri))
            or video.parent.uri in self._above
            or stem_of(video.name) in self._stems
            or bool(PREVIEW.search(f"{video.parent.name}/{video.name}"))
        )

    @cached_property
    def _above(self) -> set[str]:
        return {above for folder in self.files for above in _folders_above(folder)}

    @cached_property
    def _stems(self) -> set[str]:
        return {stem_of(name) for names in self.files.values() for name in names}

    @cached_property
    def _hdf5_stems(self) -> set[str]:
        paths = (f"{folder}/{name}" for folder, names in self.files.items() for name in names)
        return {stem_of(path) for path in paths if path.lower().endswith(HDF5_ENDINGS)}


def _folders_above(uri: str) -> list[str]:
    return [uri[: slash.start()] for slash in re.finditer("/", uri)]
