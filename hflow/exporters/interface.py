"""What an exporter is: a class that writes a manifest into a folder."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hflow.errors import UsageError

if TYPE_CHECKING:
    from hflow.align import Features
    from hflow.curate.manifest import Manifest
    from hflow.exporters.job import ExportJob

FLAGS = {
    **{name: f"--{name}" for name in ("state", "action", "fps", "gaps", "images")},
    **{name: f"--{name}" for name in ("depth", "features", "split")},
    "cameras": "--camera",
    "extras": "--extra",
    "keep_records": "--keep-record",
    "keep_attachments": "--keep-attachment",
    "robot_profile": "--robot-profile",
}
"""The options that have a flag of their own in `hflow export`."""
FOR_BUYERS, REPORT = ("mcap", "mp4"), "report.html"
"""The formats that come with checksums, all annotations and a report, and that report's file."""


class Exporter(ABC):
    """Writes one format. Register a subclass under the entry point group `hflow.exporters`.

        @dataclass
        class NpyExporter(Exporter):
            topic: str = "/observation/state"

            def write(self, job):
                for number, row in enumerate(job.manifest.rows()):
                    with row.open() as episode:
                        joints = episode.series(self.topic, "position")
                    numpy.save(job.folder / f"{number}.npy", joints.values)
                    job.report.episodes += 1

    A dataclass's fields are its options, and each needs a default.
    """

    @abstractmethod
    def write(self, job: "ExportJob") -> None:
        """Fill `job.folder` and add to `job.report`. If this raises, nothing is left behind."""


@dataclass(frozen=True)
class AlignedExporter(Exporter):
    """A format that holds rows at one rate. `Workspace.export` describes the options."""

    state: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    cameras: tuple[str, ...] = ()
    fps: float | None = None
    gaps: str = "refuse"

    def __post_init__(self) -> None:
        from hflow.align.features import GAP_RULES

        if self.fps is not None and not (math.isfinite(self.fps) and 0 < self.fps <= 10_000):
            raise UsageError(f"--fps is {self.fps:g}; give a rate above 0, and up to 10,000")
        if self.gaps not in GAP_RULES:
            raise UsageError(f"--gaps is {self.gaps!r}; use {', '.join(GAP_RULES)}")

    def described(self, manifest: "Manifest") -> "Features":
        """Its options as features, with the state and the action that the pipeline named."""
        from hflow.align import Features
        from hflow.align.layout import with_pinned_roles

        return with_pinned_roles(self._on_top_of(Features()), manifest)

    def _on_top_of(self, features: "Features") -> "Features":
        named = {key: getattr(self, key) or None for key in ("state", "action", "cameras", "fps")}
        return features.replace(**named, gaps=None if self.gaps == "refuse" else self.gaps)


@dataclass(frozen=True)
class TrainingExporter(AlignedExporter):
    """One that also has room for any further numbers, depth and words."""

    extras: tuple[str, ...] = ()
    depth: tuple[str, ...] = ()
    features: Any = None
    """Whatever `Features.of` takes."""
    split: str | None = None

    def described(self, manifest: "Manifest") -> "Features":
        """Its options on top of the features that were given, or else pinned."""
        from hflow.align import Features
        from hflow.align.layout import pinned_features, with_pinned_roles
        from hflow.align.parts import named

        base = pinned_features(manifest) if self.features is None else Features.of(self.features)
        extras: dict[str, list[str]] = {}
        for extra in self.extras:
            name, where = named("--extra", extra)
            if name in ("", "state", "action"):
                raise UsageError(f"--extra {extra} needs a name of its own: NAME=TOPIC[:FIELD]")
            extras.setdefault(name, []).append(where)
        features = self._on_top_of(base).replace(depth=self.depth or None)._with_extras(extras)
        return with_pinned_roles(features, manifest)


def require_images(format: str, given: str, *kinds: str) -> None:
    if given not in kinds:
        raise UsageError(f"--images is {given!r}; with --to {format}, use {' or '.join(kinds)}")
