"""The file that says "this take is being recorded", and how to tell when that is no longer true.

The recorder holds a lock on it, which ends with its process. A lock says nothing about a copy of
the file or to another machine, so the flag also names its own host and inode. Where those differ,
the sign of life is that the take's file grows.
"""

import fcntl
import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

NAME = "__RECORDING__"
SIGNATURE = b"hflow on "
QUIET_S = 60
"""A recorder writes twice a second. This leaves room for a pause in copying, and for clocks."""


class Flag:
    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._file = self._path.open("xb", buffering=0)
        with suppress(OSError):  # an empty flag still serves, but has to be deleted after a crash
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._file.write(_identity(self._file))
            os.fsync(self._file)

    def remove(self) -> None:
        with self._file:
            self._path.unlink(missing_ok=True)


def is_abandoned(flag: Path) -> bool:
    """Whether it is an hflow recorder's, and that recorder no longer writes to this folder."""
    try:
        with flag.open("rb") as file:
            identity = _identity(file)
            if (found := file.read(len(identity))) != identity:
                return found.startswith(SIGNATURE) and _is_quiet(flag.parent)
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return True
    except OSError:
        return False


def _is_quiet(folder: Path) -> bool:
    return all(time.time() - path.stat().st_mtime > QUIET_S for path in folder.glob("*.mcap"))


def _identity(file: IO[bytes]) -> bytes:
    return SIGNATURE + f"{socket.gethostname()}, inode {os.fstat(file.fileno()).st_ino}\n".encode()
