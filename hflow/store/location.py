"""A file or folder, wherever it is.

What is wrong with one file raises OSError, as on disk. A bucket out of reach raises StoreError.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hflow.store.blob import Blob


@dataclass(frozen=True)
class Stat:
    """What tells that a file has changed, without reading it."""

    size_bytes: int
    modified_ns: int
    etag: str | None = None


@dataclass(frozen=True)
class Location(ABC):
    uri: str
    """An absolute path, or a URI such as s3://bucket/key."""

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.uri.rstrip('/')}/{name}" if name else self.uri)

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.uri.rpartition("/")[0] or "/")

    @abstractmethod
    def stat(self) -> Stat:
        """Raises FileNotFoundError unless this is a file."""

    def is_file(self) -> bool:
        try:
            self.stat()
        except FileNotFoundError:
            return False
        return True

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """What the folder holds, sorted. Empty if there is no such folder."""

    def files_after(self, name: str) -> list[str]:
        """The names that sort after `name`, in a folder that holds only files."""
        return [other for other in self.names() if other > name]

    @abstractmethod
    def walk(self) -> Iterator["Listing"]:
        """This folder and those under it, parents first, leaving out hidden folders."""

    @abstractmethod
    def read_bytes(self) -> bytes: ...

    @abstractmethod
    def read_range(self, start: int, end: int) -> bytes:
        """Fewer bytes where the file ends."""

    @abstractmethod
    def open(self) -> Blob: ...

    @abstractmethod
    def on_disk(self) -> AbstractContextManager[Path]:
        """The file as a local path, for as long as the block lasts."""

    @abstractmethod
    def sha256(self) -> str: ...

    @abstractmethod
    def publish(self, finished: Path) -> bool:
        """Give this place the content of a local file, unless it is taken. Says whether it did.

        The content is whole from the moment that it appears, and never changes afterwards.
        If the answer to a write is lost, what takes the place may be this very content.
        """

    def deposit(self, finished: Path) -> None:
        """Publish a file of any size, to a place that no writer would give other content."""
        self.publish(finished)

    @abstractmethod
    def delete(self) -> None:
        """For a file that nothing names."""


@dataclass(frozen=True)
class Listing:
    folder: Location
    files: dict[str, Stat | None]
    """By name, with their stats where the listing gave those for free."""
    folders: list[str]
    """Emptying this list stops the walk from going further down."""
    error: OSError | None = None
    odd_keys: Sequence[str] = ()
    """Objects at any depth that cannot be read under such keys as they have, like `a//b`."""
