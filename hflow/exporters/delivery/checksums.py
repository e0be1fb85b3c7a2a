"""The list of a delivery's files, in the form that `sha256sum -c` reads."""

import re
from collections.abc import Mapping
from pathlib import Path

from hflow.errors import DecodeError
from hflow.exporters.delivery.layout import CHECKSUMS
from hflow.store import sha256_of
from hflow.text import decode_text

LINE = re.compile(r"([0-9a-fA-F]{64}) [ *]?(?:\./)?(.+)")


def write_checksums(folder: Path, known: Mapping[str, str]) -> str:
    """List every file, hashing those that are not `known`. Returns the list's own hash."""
    paths = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
    lines = (f"{known.get(path) or sha256_of(folder / path)}  {path}\n" for path in paths)
    (folder / CHECKSUMS).write_bytes("".join(lines).encode())
    return sha256_of(folder / CHECKSUMS)


def parse_checksums(data: bytes) -> dict[str, str]:
    """Hashes by relative path. Raises ValueError for a line that is not such a pair."""
    hashes: dict[str, str] = {}
    for number, line in enumerate(decode_text(data).splitlines(), 1):
        if not line.strip() or line.startswith("#"):
            continue
        if not (match := LINE.fullmatch(line.strip())):
            raise DecodeError(f"line {number} is not a SHA-256 and a path")
        sha256, path = match[1].lower(), match[2]
        if {"", ".."} & set(re.split(r"[/\\]", path)) or "\0" in path:
            raise DecodeError(f"line {number} names {path!r}, which is outside the folder")
        if hashes.setdefault(path, sha256) != sha256:
            raise DecodeError(f"line {number} gives {path} a second hash")
    return hashes
