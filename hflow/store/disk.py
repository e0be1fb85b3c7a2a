"""Files on a local or mounted disk. Publishing is a sync and a hard link."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path

from hflow.errors import WorkspaceError
from hflow.store.blob import Blob, FileBlob, sha256_of
from hflow.store.location import Listing, Location, Stat

NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


class DiskLocation(Location):
    @property
    def path(self) -> Path:
        return Path(self.uri)

    def stat(self) -> Stat:
        try:
            found = os.stat(self.uri)  # noqa: PTH116 - a Path for each of many files is slow
        except NotADirectoryError:
            found = None
        if found is None or not stat.S_ISREG(found.st_mode):
            raise FileNotFoundError(errno.ENOENT, "Not a file", self.uri)
        return Stat(found.st_size, found.st_mtime_ns)

    def is_folder(self) -> bool:
        return self.path.is_dir()

    def names(self) -> list[str]:
        return sorted(os.listdir(self.uri)) if self.is_folder() else []  # noqa: PTH208

    def walk(self) -> Iterator[Listing]:
        waiting, visited = [self], set()
        while waiting:
            folder = waiting.pop()
            try:
                identity = folder.path.stat()
                with os.scandir(folder.uri) as entries:
                    kinds = dict(sorted((entry.name, entry.is_dir()) for entry in entries))
            except OSError as error:
                yield Listing(folder, {}, [], error)
                continue
            if (identity.st_dev, identity.st_ino) not in visited:  # links can make a loop
                visited.add((identity.st_dev, identity.st_ino))
                folders = [name for name in kinds if kinds[name] and name[0] != "."]
                yield Listing(folder, {name: None for name in kinds if not kinds[name]}, folders)
                waiting += [folder / name for name in reversed(folders)]

    def read_bytes(self) -> bytes:
        return self.path.read_bytes()

    def read_range(self, start: int, end: int) -> bytes:
        with closing(self.open()) as blob:
            return blob.read(start, end - start)

    def open(self) -> Blob:
        return FileBlob(self.uri, self.path.open("rb"))

    def on_disk(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    def sha256(self) -> str:
        return sha256_of(self.path)

    def publish(self, finished: Path) -> bool:
        sync(finished)
        make_folder(self.path.parent)
        try:
            self.path.hardlink_to(finished)
        except FileExistsError:
            sync(self.path.parent)  # the other writer may have died before it did
            return False
        except OSError as error:
            if error.errno not in NO_LINKS:
                raise
            raise WorkspaceError(
                f"{self.parent}: this file system has no hard links, which make commits safe. "
                "Keep the workspace on another disk, or in a bucket."
            ) from error
        sync(self.path.parent)
        return True

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
