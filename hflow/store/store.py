"""A write-once store. A file is finished under a scratch name, then published to its key."""

import hashlib
import os
import shutil
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hflow.store.blob import sha256_of
from hflow.store.disk import DiskLocation
from hflow.store.location import Location

SCRATCH = "tmp"


@dataclass(frozen=True)
class StoredObject:
    key: str
    sha256: str
    size_bytes: int


class Store:
    def __init__(self, root: Location) -> None:
        self.root = root
        self.scratch_folder = Path(tempfile.gettempdir()) / f"hflow-{os.getuid()}"
        if isinstance(root, DiskLocation):
            self.scratch_folder = root.path / SCRATCH  # a link needs the same file system

    def __truediv__(self, key: str) -> Location:
        return self.root / key

    def read(self, key: str) -> bytes | None:
        try:
            return (self / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def cached(self, key: str) -> Path:
        """A lasting local path, for a key that is never used for other bytes in any workspace."""
        location = self / key
        if isinstance(location, DiskLocation):
            return location.path
        path = cache_folder() / hashlib.sha256(self.root.uri.encode()).hexdigest()[:16] / key
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f".{uuid.uuid4().hex}")
            with location.on_disk() as download:
                shutil.copyfile(download, partial)
            partial.replace(path)
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A fresh local path to write to. It is removed afterwards."""
        self.scratch_folder.mkdir(parents=True, exist_ok=True)
        path = self.scratch_folder / f"{scratch_owner(os.getpid())}-{uuid.uuid4().hex}"
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def discard_scratch(self, pid: int) -> None:
        """Remove what a dead process of this machine was writing."""
        for path in self.scratch_folder.glob(f"{scratch_owner(pid)}-*"):
            path.unlink(missing_ok=True)

    def create(self, key: str, data: bytes) -> bool:
        """Store `data` unless the key is taken. Says whether it did."""
        with self.scratch() as path:
            path.write_bytes(data)
            return (self / key).publish(path)

    def adopt(self, scratch: Path, extension: str) -> StoredObject:
        """Store a finished scratch file under the hash of its content."""
        sha256 = sha256_of(scratch)
        key = f"objects/{sha256[:2]}/{sha256}{extension}"
        (self / key).publish(scratch)
        return StoredObject(key, sha256, scratch.stat().st_size)

    def put(self, content: bytes | Path, extension: str) -> StoredObject:
        """Store bytes, or a copy of a file, under the hash of the content."""
        with self.scratch() as path:
            if isinstance(content, Path):
                shutil.copyfile(content, path)
            else:
                path.write_bytes(content)
            return self.adopt(path, extension)


def scratch_owner(pid: int) -> str:
    """Starts the names of a process's scratch files. Machines may share a workspace's disk."""
    return f"{hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]}-{pid}"


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("HFLOW_CACHE") or home / "hflow")
