"""Find recordings, and tell those that are finished from those still being written."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hflow.catalog.layout import MARKER
from hflow.errors import UsageError

SUFFIXES = (".mcap", ".mcap.zstd", ".mcap.zst")
RECORDING_FLAGS = ("__recording__", ".recording")


@dataclass(frozen=True)
class SourceFile:
    path: Path
    size_bytes: int
    modified_ns: int

    @classmethod
    def at(cls, path: Path) -> "SourceFile":
        stat = path.stat()
        return cls(path, stat.st_size, stat.st_mtime_ns)

    def is_unchanged(self) -> bool:
        try:
            return self.at(self.path) == self
        except OSError:
            return False


class Neighbours:
    """The files beside a recording, by lower-case name. Each folder is listed once."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, str]] = {}

    def find(self, folder: Path, names: Sequence[str]) -> list[Path]:
        if folder not in self._folders:
            try:
                listed = sorted(os.listdir(folder))  # noqa: PTH208 - a Path for each is slow
            except OSError:
                listed = []
            self._folders[folder] = {name.lower(): name for name in listed}
        present = self._folders[folder]
        return [folder / present[name] for name in map(str.lower, names) if name in present]


def find_recordings(sources: Sequence[Path], problems: list[str]) -> list[Path]:
    """Each file named, and each MCAP file under each folder. Hidden files are passed over."""
    for source in sources:
        if not source.exists():
            raise UsageError(f"{source}: there is no such file or folder. Check the path.")
        if (source / MARKER).is_file() and (source / "catalog").is_dir():
            raise UsageError(f"{source} is a workspace, not recordings. Give it with -w.")
    found: list[Path] = []
    for source in sources:
        found += _walk(source, set(), problems) if source.is_dir() else [source]
    return list(dict.fromkeys(found))


def why_unfinished(file: SourceFile, neighbours: Neighbours, settle_s: float) -> str | None:
    flags = (*RECORDING_FLAGS, f"{file.path.name}.recording")
    for flag in neighbours.find(file.path.parent, flags):
        return f"{flag.name} is beside it; if the recorder crashed, delete that file"
    if settle_s and time.time() - file.modified_ns / 1e9 < settle_s:
        return f"it changed in the last {settle_s:g} s"
    return None


def _walk(folder: Path, visited: set[Path], problems: list[str]) -> Iterator[Path]:
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        with os.scandir(folder) as listing:
            entries = {e.name: e.is_dir() for e in listing if not e.name.startswith(".")}
    except OSError as error:
        problems.append(f"{folder}: {error.strerror}")
        return
    if MARKER in entries and entries.get("catalog"):
        return
    for name, is_folder in sorted(entries.items()):
        if is_folder:
            yield from _walk(folder / name, visited, problems)
        elif name.lower().endswith(SUFFIXES):
            yield folder / name
