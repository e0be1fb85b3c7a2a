"""A folder that is written under a hidden name, and gets its own when it is whole and on disk."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from hflow.errors import StoreError, UsageError
from hflow.store.disk import sync
from hflow.store.scratch import Scratch, writer_is_alive

UNFINISHED = ".hflow-unfinished"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """An empty folder, whose content is at `destination` once the block has ended well."""
    _require_vacant(destination)
    # A folder that exists may be a mount point or someone's working directory, so it has to stay.
    is_there = destination.is_dir()
    home = (destination if is_there else destination.parent) / UNFINISHED
    _discard_abandoned(home)
    try:
        with Scratch(home).file() as folder:
            try:
                folder.mkdir(parents=True)
                yield folder
                for path in [*folder.rglob("*"), folder]:
                    sync(path)
                _require_vacant(destination)
                for part in sorted(folder.iterdir()) if is_there else [folder]:
                    part.rename(destination / part.relative_to(folder))
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        if error.errno not in NO_ROOM and UNFINISHED not in str(error.filename):
            raise
        raise StoreError(
            f"{destination} cannot be written: {error.strerror}. Nothing of the export is left."
        ) from error
    finally:
        with suppress(OSError):  # another export is at work in it
            home.rmdir()
    sync(home.parent)


@contextmanager
def scratch_beside(folder: Path) -> Iterator[Path]:
    """For files that an export needs and does not deliver. A dead export's are removed with it."""
    with TemporaryDirectory(prefix=f"{folder.name}-", dir=folder.parent) as scratch:
        yield Path(scratch)


def _require_vacant(destination: Path) -> None:
    is_empty = destination.is_dir() and all(p.name == UNFINISHED for p in destination.iterdir())
    if os.path.lexists(destination) and not is_empty:
        raise UsageError(
            f"{destination} is already there, and an export overwrites nothing. "
            "Give a new or empty folder."
        )


def _discard_abandoned(home: Path) -> None:
    for folder in home.glob("*"):
        if writer_is_alive(folder.name) is False:
            shutil.rmtree(folder, ignore_errors=True)
