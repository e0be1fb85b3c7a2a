"""The hashes of an export's files, as the list that `sha256sum -c` reads."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hflow.curate.verification import THREADS
from hflow.store import sha256_of

CHECKSUMS = "SHA256SUMS"


def hashes_under(folder: Path, known: Mapping[str, str]) -> dict[str, str]:
    """Of every file but the list itself, by relative path. Those that are `known` are not read."""
    found = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    unknown = list(found - known.keys() - {CHECKSUMS})
    with ThreadPoolExecutor(THREADS) as threads:
        read = dict(
            zip(unknown, threads.map(lambda p: sha256_of(folder / p), unknown), strict=True)
        )
    return {path: read.get(path) or known[path] for path in sorted(found - {CHECKSUMS})}


def hash_of_all(hashes: Mapping[str, str]) -> str:
    """That of their list, so it stands for the whole folder."""
    return hashlib.sha256(_as_list(hashes)).hexdigest()


def write_checksums(folder: Path, known: Mapping[str, str]) -> str:
    """List every file, hashing those that are not `known`. Returns the list's own hash."""
    hashes = hashes_under(folder, known)
    (folder / CHECKSUMS).write_bytes(_as_list(hashes))
    return hash_of_all(hashes)


def written_checksums(folder: Path) -> dict[str, str]:
    """What `write_checksums` has just listed there, if it has."""
    file = folder / CHECKSUMS
    lines = file.read_text("utf-8").splitlines() if file.is_file() else []
    return {path: sha256 for sha256, _, path in (line.partition("  ") for line in lines)}


def _as_list(hashes: Mapping[str, str]) -> bytes:
    lines = (f"{sha256}  {path}\n" for path, sha256 in hashes.items())
    return "".join(lines).encode(errors="surrogateescape")
