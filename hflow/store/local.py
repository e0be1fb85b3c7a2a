"""A write-once store in a local folder.

A file is written and synced under a scratch name, then linked to its key. A link fails when the
key exists, so a key's bytes are whole from the moment it appears and never change afterwards.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hflow.errors import UsageError
from hflow.store.blob import sha256_of

SCRATCH = "tmp"


@dataclass(frozen=True)
class StoredObject:
    key: str
    sha256: str
    size_bytes: int


def local_path(location: str | os.PathLike[str]) -> Path:
    """The absolute path that a path or a file:// URI names."""
    text = os.fspath(location)
    if text.startswith("file://"):
        text = unquote(urlsplit(text).path)
    elif re.match(r"[a-z][a-z0-9+]+://", text):
        raise UsageError(f"{text}: only local paths are supported. Mount or copy it first.")
    return Path(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100 - links keep their names


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, key: str) -> Path:
        return self.root / key

    def read(self, key: str) -> bytes | None:
        try:
            return self.path(key).read_bytes()
        except FileNotFoundError:
            return None

    def names(self, folder: str) -> list[str]:
        path = self.path(folder)
        return sorted(child.name for child in path.iterdir()) if path.is_dir() else []

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A fresh path to write to, on the store's own file system. It is removed afterwards."""
        path = self.path(SCRATCH) / f"{os.getpid()}-{uuid.uuid4().hex}"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def discard_scratch(self, pid: int) -> None:
        """Remove what a dead process of this machine was writing."""
        for path in self.path(SCRATCH).glob(f"{pid}-*"):
            path.unlink(missing_ok=True)

    def create(self, key: str, data: bytes) -> bool:
        """Store `data` unless the key is taken. Says whether it did."""
        with self.scratch() as path:
            path.write_bytes(data)
            return self._publish(path, key)

    def adopt(self, scratch: Path, extension: str) -> StoredObject:
        """Store a finished scratch file under the hash of its content."""
        sha256 = sha256_of(scratch)
        key = f"objects/{sha256[:2]}/{sha256}{extension}"
        self._publish(scratch, key)
        return StoredObject(key, sha256, scratch.stat().st_size)

    def put(self, content: bytes | Path, extension: str) -> StoredObject:
        """Store bytes, or a copy of a file, under the hash of the content."""
        with self.scratch() as path:
            if isinstance(content, Path):
                shutil.copyfile(content, path)
            else:
                path.write_bytes(content)
            return self.adopt(path, extension)

    def _publish(self, scratch: Path, key: str) -> bool:
        target = self.path(key)
        _sync(scratch)
        _make_folder(target.parent)
        try:
            target.hardlink_to(scratch)
        except FileExistsError:
            return False
        _sync(target.parent)
        return True


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
