"""Local files in the making. Each is named after its writer, so that what a dead one left shows."""

import errno
import hashlib
import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hflow.errors import StoreError

DISK_TROUBLES = {
    errno.ENOSPC: "the disk is full. Free some space",
    errno.EDQUOT: "the disk quota is used up. Free some space",
    errno.EROFS: "the disk is read-only. Mount it for writing",
}


@dataclass(frozen=True)
class Scratch:
    folder: Path

    @contextmanager
    def file(self) -> Iterator[Path]:
        """A fresh path to write to. It is removed afterwards."""
        path = self.folder / f"{_machine()}-{os.getpid()}-{uuid.uuid4().hex}"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            yield path
        except OSError as error:
            if error.errno not in DISK_TROUBLES:
                raise
            trouble = DISK_TROUBLES[error.errno]
            raise StoreError(f"{self.folder.parent}: {trouble}, and try again.") from error
        finally:
            with suppress(OSError):
                path.unlink()

    def discard(self, pid: int) -> None:
        """Remove what a dead process of this machine was writing."""
        for path in self.folder.glob(f"{_machine()}-{pid}-*"):
            path.unlink(missing_ok=True)

    def discard_abandoned(self) -> None:
        """Remove what any dead process of this machine has left."""
        for path in self.folder.glob(f"{_machine()}-*"):
            if writer_is_alive(path.name) is False:
                with suppress(OSError):
                    path.unlink()


def writer_is_alive(name: str) -> bool | None:
    """Of a scratch file. None if that cannot be told from here, as machines may share a disk."""
    pid = name.removeprefix(f"{_machine()}-").partition("-")[0]
    if not (name.startswith(_machine()) and pid.isdecimal()):
        return None
    try:
        with suppress(PermissionError):  # another user's
            os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("HFLOW_CACHE") or home / "hflow").expanduser().absolute()


def bucket_scratch() -> Scratch:
    """For files on their way to or from a bucket."""
    return Scratch(cache_folder() / "tmp")


@cache
def _machine() -> str:
    """Names the place in which process ids hold: containers may share a host name."""
    namespace = Path("/proc/self/ns/pid")
    place = socket.gethostname(), namespace.exists() and namespace.stat().st_ino
    return hashlib.sha256(repr(place).encode()).hexdigest()[:8]
