"""The file that says "this take is being recorded", and how to tell when that is no longer true.

The recorder holds a lock on it, which ends with its process. A lock says nothing about a copy of
the file or to another machine, so the flag also names its own host and inode.
"""

import fcntl
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import IO

NAME = "__RECORDING__"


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
    """Whether it is sure that the flag's recorder has died."""
    try:
        with flag.open("rb") as file:
            identity = _identity(file)
            if file.read(len(identity)) != identity:
                return False
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return True
    except OSError:
        return False


def _identity(file: IO[bytes]) -> bytes:
    return f"hflow on {socket.gethostname()}, inode {os.fstat(file.fileno()).st_ino}\n".encode()
