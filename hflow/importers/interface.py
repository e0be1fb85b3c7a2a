"""What an importer is: a class that lists a source's episodes and writes out any one of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar

from hflow.text import decode_text

if TYPE_CHECKING:
    from hflow.importers.writer import EpisodeWriter

HDF5_ENDINGS = (".hdf5", ".h5")
VIDEO_ENDINGS = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi")

Warn = Callable[[str], None]


class Source(ABC):
    """A file or a dataset's folder, on disk or in a bucket.

    Names are relative to that folder, or to the one which holds that file, and use "/".
    Opening a file that is missing raises DecodeError.
    """

    name: str
    """The name of the file. It is empty for a folder."""
    folder_name: str
    """The name of the dataset's folder, or of the folder that holds the file."""

    @abstractmethod
    def has(self, name: str) -> bool:
        """Whether the file `name` exists."""

    @abstractmethod
    def size(self, name: str) -> int:
        """The size of the file `name` in bytes, or zero if it is missing."""

    @abstractmethod
    def names(self, folder: str = "") -> list[str]:
        """List what `folder` holds, sorted. Use it to list episodes, not to convert one."""

    @abstractmethod
    def files(self, folder: str) -> list[str]:
        """List every file under `folder`, sorted. Use it to list episodes, not to convert one."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]:
        """Open the file `name` to read and seek. From a bucket, only what is read is fetched."""

    @abstractmethod
    def on_disk(self, name: str) -> AbstractContextManager[Path]:
        """Give the file `name` as a local path in a `with` block, for a library that needs one.

        From a bucket, the whole file is fetched.
        """

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Read all the bytes of the file `name`."""

    def text(self, name: str) -> str:
        """Read the file `name` as text."""
        return decode_text(self.read(name))


@dataclass(frozen=True)
class Part:
    """One episode of a source. It is catalogued as JSON, so that a rerun need not list it again."""

    name: str
    """Tells it from the source's other episodes, and is part of its id. Empty if it is alone."""
    files: tuple[str, ...]
    """The files that hold its data, whose bytes make its id. Name a missing file too."""
    context: tuple[str, ...] = ()
    """The files that describe it, such as a table of trials. Changing them keeps its id."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """What the context says of it. The catalog treats this as it does a sidecar."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Whatever `convert` needs to go straight to it, such as an offset."""
    size_bytes: int | None = None
    """Roughly its share of the files, where it shares them with other episodes."""
    place: str = ""
    """Where the context says that its data lies in those files. This is part of its id."""


class Importer(ABC):
    """Reads one format. Register a subclass under the entry point group `hflow.importers`.

        @dataclass
        class NpyImporter(Importer):
            endings = (".npy",)
            fps: float = 30

            def convert(self, source, part, out):
                with source.open(source.name) as file:
                    joints = numpy.load(file)
                out.joints("/observation/state", out.ticks(len(joints), self.fps), joints)

    A dataclass's fields are its options, and each needs a default. An option that is set to
    something else is part of the episodes' ids.

    Raise DecodeError for what cannot be read. Messages are stored with the episode, so name files
    as the source does, and never by their full path. Every run loads the class, so import heavy
    libraries inside its methods.
    """

    endings: ClassVar[tuple[str, ...]] = ()
    """How the names of its files end, in lower case."""
    required_paths: ClassVar[tuple[str, ...]] = ()
    """The paths that a folder must all hold to be one of its datasets. A folder's ends in "/"."""
    priority: ClassVar[int] = 0
    """Of the formats that fit a name, the highest is asked first. Built-in ones win a tie."""
    active_suffix: ClassVar[str] = ""
    """What its recorder adds to a file's ending until the file is finished."""
    companion_endings: ClassVar[tuple[str, ...]] = ()
    """The endings of files, such as videos, that belong to a recording and start with its name."""
    context_files: ClassVar[tuple[str, ...]] = ()
    """The names, such as "../trials.csv", whose change makes a watch take a recording again."""
    may_be_preview: ClassVar[bool] = False
    """Whether a file that lies among other recordings is likely to be only a view of them."""
    has_task_topic: ClassVar[bool] = False
    """Whether its topic /task holds the task of each frame, which exports then keep."""
    listing_version: ClassVar[int] = 1
    """Raise it when `episodes` would list an unchanged source differently, so it is asked again."""
    profile: ClassVar[str] = ""
    """The MCAP profile of the files that it writes."""

    def __init_subclass__(cls) -> None:
        for attribute in ("endings", "required_paths", "companion_endings", "context_files"):
            names = getattr(cls, attribute)
            if not (isinstance(names, tuple) and all(isinstance(n, str) and n for n in names)):
                raise TypeError(f"{cls.__name__}.{attribute} must be a tuple of names")
        if not all(each.startswith(".") and each == each.lower() for each in cls.endings):
            raise TypeError(f"{cls.__name__}.endings must start with a dot, and be in lower case")
        if not (isinstance(cls.priority, int) and isinstance(cls.active_suffix, str)):
            raise TypeError(f"{cls.__name__} needs a whole priority, and text as active_suffix")

    def recording_files(self, source: Source, beside: Iterable[str]) -> list[str]:
        """List in order the files that the recording `source` is split over.

        `beside` has the names of the files next to it. The recording is known by its first file.
        """
        return [source.name]

    def companion_folders(self, source: Source) -> list[str]:
        """The folders outside the dataset `source`, such as "../videos", that hold its videos."""
        return []

    def recognises(self, source: Source) -> bool:
        """Whether a `source` whose name fits this format really is in it."""
        return True

    def episodes(self, source: Source, warn: Warn) -> Iterable[Part]:
        """List the episodes of `source`, reading as little as possible.

        Call `warn` for a malformed entry that is skipped. Unless this is overridden, the file or
        the whole folder is one episode.
        """
        return [Part("", (source.name,) if source.name else tuple(source.files("")))]

    @abstractmethod
    def convert(self, source: Source, part: Part, out: "EpisodeWriter") -> None:
        """Write the episode `part` of `source` to `out`.

        Read only `part.files` and `part.context`. The same bytes must give the same output.
        """
