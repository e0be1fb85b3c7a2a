"""The formats, and what a user can choose about each."""

import math
from dataclasses import dataclass, fields
from pathlib import Path

from hflow.errors import UsageError, choices

ALWAYS = ("keep_names", "name_fields", "workers")
ALIGNED = ("state", "action", "cameras", "fps", "gaps")
GAP_RULES = ("refuse", "split", "hold")
FLAGS = {
    "cameras": "--camera",
    "extras": "--extra",
    "name_fields": "--name-field",
    "keep_records": "--keep-record",
    "keep_attachments": "--keep-attachment",
}


@dataclass(frozen=True)
class Format:
    module: str
    options: tuple[str, ...]
    """Those that it takes besides `ALWAYS`."""
    images: tuple[str, ...] = ()
    """How it can store pictures."""


FORMATS = {
    "mcap": Format("delivery.writing", ("keep_records", "keep_attachments")),
    "lerobot": Format("lerobot", (*ALIGNED, "extras")),
    "rlds": Format("rlds", (*ALIGNED, "extras", "images"), ("jpeg", "png")),
    "hdf5": Format("hdf5", (*ALIGNED, "extras", "images"), ("raw", "jpeg")),
    "datahive": Format("datahive", (*ALIGNED, "robot_profile")),
}


@dataclass(frozen=True)
class Options:
    """As `Workspace.export` describes them."""

    state: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    cameras: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    fps: float | None = None
    gaps: str = "refuse"
    images: str | None = None
    keep_names: bool = False
    name_fields: tuple[str, ...] = ()
    keep_records: tuple[str, ...] = ()
    keep_attachments: tuple[str, ...] = ()
    robot_profile: Path | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.fps is not None and not (math.isfinite(self.fps) and 0 < self.fps <= 10_000):
            raise UsageError(f"--fps is {self.fps:g}; give a rate above 0, and up to 10,000")
        if self.gaps not in GAP_RULES:
            raise UsageError(f"--gaps is {self.gaps!r}; use {', '.join(GAP_RULES)}")
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"--workers is {self.workers}; give 1 or more")


def format_for(name: str, options: Options) -> Format:
    """Raises unless there is such a format, and it has a use for each option that was given."""
    if name not in FORMATS:
        raise UsageError(f"there is no format {name!r}. {choices(name, FORMATS)}")
    for option in fields(options):
        is_given = getattr(options, option.name) != option.default
        if is_given and option.name not in (*ALWAYS, *FORMATS[name].options):
            flag = FLAGS.get(option.name, f"--{option.name.replace('_', '-')}")
            takers = " or ".join(n for n, known in FORMATS.items() if option.name in known.options)
            raise UsageError(f"{flag} has no meaning with --to {name}; it goes with {takers}")
    if options.images not in (None, *FORMATS[name].images):
        kinds = " or ".join(FORMATS[name].images)
        raise UsageError(f"--images is {options.images!r}; with --to {name}, use {kinds}")
    return FORMATS[name]
