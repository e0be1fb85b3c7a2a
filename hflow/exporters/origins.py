"""A note in this machine's cache of the workspace that an export came from, and of its episodes.

The folder goes to a buyer, so it cannot say that itself. A note is found by the folder's path, or,
once the folder has been moved or copied, by its content.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hflow.exporters.checksums import CHECKSUMS
from hflow.exporters.row_files import LISTING
from hflow.store import sha256_of
from hflow.store.scratch import cache_folder

NOTES = "exports"
MOST_SAMPLES = 16


class Origin(NamedTuple):
    workspace: str
    episodes: list[str]
    samples: dict[str, int]
    """The sizes of a few of its files, which tell it from a later folder at the same path."""


def note_origin(folder: Path, workspace: str, episodes: Collection[str]) -> None:
    """Without a cache there is no note, and an upload says that it cannot check the folder."""
    with suppress(OSError):
        sizes = _sizes(folder)
        samples = dict(list(sizes.items())[:: len(sizes) // MOST_SAMPLES + 1])
        text = json.dumps(Origin(workspace, sorted(episodes), samples)._asdict())
        for note in _at_path(folder), *_by_content(folder):
            note.parent.mkdir(parents=True, exist_ok=True)
            (draft := note.with_name(uuid.uuid4().hex)).write_text(text)
            draft.replace(note)


def origin_at(folder: Path) -> Origin | None:
    """Of an export that was written to that very folder, and is still there."""
    origin = _read(_at_path(folder))
    samples = origin.samples.items() if origin else ()
    is_there = any(_size(folder / path) == size for path, size in samples)
    return origin if is_there else None


def origin_of(folder: Path) -> Origin | None:
    return next(filter(None, map(_read, _by_content(folder))), None) or origin_at(folder)


def _at_path(folder: Path) -> Path:
    return _note(hashlib.sha256(os.fsencode(folder.resolve())).hexdigest())


def _by_content(folder: Path) -> Iterator[Path]:
    """By its index, or else by the names and sizes of its files, if it has any."""
    if indexes := [folder / name for name in (CHECKSUMS, LISTING) if (folder / name).is_file()]:
        yield _note(sha256_of(indexes[0]))
    elif sizes := _sizes(folder):
        yield _note(hashlib.sha256(json.dumps(sizes).encode()).hexdigest())


def _sizes(folder: Path) -> dict[str, int]:
    """Without hidden files, or a dataset card that was added for the Hub."""
    files = (path for path in folder.rglob("[!.]*") if path.is_file() and path.name != "README.md")
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in sorted(files)}


def _size(file: Path) -> int | None:
    return file.stat().st_size if file.is_file() else None


def _note(key: str) -> Path:
    return cache_folder() / NOTES / f"{key[:32]}.json"


def _read(note: Path) -> Origin | None:
    try:
        facts = json.loads(note.read_bytes())
        return Origin(*(facts[name] for name in Origin._fields))
    except (OSError, ValueError, KeyError, TypeError):
        return None
