"""What an importer is: a module that lists a source's episodes and writes out any one of them.

An importer raises DecodeError for what it cannot read. Its messages name files as the source does,
never by their full path, since they are stored with the episode.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from hflow.importers.source import Source

if TYPE_CHECKING:
    from hflow.importers.recording import Recording

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Part:
    """One episode of a source. It is catalogued as JSON, so that a rerun need not list it again."""

    name: str
    """Tells it from the source's other episodes, and is part of its id. Empty if it is alone."""
    files: tuple[str, ...]
    """Those that hold its data, whose bytes make its id. One that is missing is named as well."""
    context: tuple[str, ...] = ()
    """Those that describe it, such as a table of trials. Editing or adding one keeps its id."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """What the context says of it. The catalog treats this as it does a sidecar."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Whatever `convert` needs to go straight to it, such as an offset."""
    size_bytes: int | None = None
    """Roughly its share of the files, where it shares them with other episodes."""
    place: str = ""
    """Where the context says that its data lies in those files. This is part of its id."""


@dataclass(frozen=True)
class Options:
    fps: float | None = None
    """The rate of a format that stores neither times nor a rate."""
    keep_colours: bool = False
    """Leave red and blue as they are in ALOHA's JPEGs."""


class Importer(Protocol):
    def recognises(self, source: Source) -> bool:
        """Whether a source that is named like this format is in it."""

    def episodes(self, source: Source, warn: Warn) -> Iterable[Part]:
        """Reads as little as it can. A malformed entry is warned of and passed over."""

    def convert(self, source: Source, part: Part, out: "Recording", options: Options) -> None:
        """Reads only `part.files` and `part.context`. The same bytes give the same output."""
