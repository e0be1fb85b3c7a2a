"""A delivery's files and their checksums, and verifying it with no workspace and no network.

The list of checksums has the form that `sha256sum -c` reads.
"""

import csv
import hashlib
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from hflow.curate.manifest import from_parquet
from hflow.curate.verification import (
    CHANGED,
    EXTRA,
    MAKE_READABLE,
    MISSING,
    THREADS,
    Verification,
    state_of,
)
from hflow.errors import DecodeError, Problem, UsageError
from hflow.exporters.checksums import CHECKSUMS
from hflow.exporters.increments import INCREMENT, WITHDRAW, only_withdraws
from hflow.store import Location
from hflow.text import decode_text

FORMAT = 1
DESCRIPTION, GUIDE = "delivery.json", "README.txt"
MANIFEST, LEFT_OUT = "manifest.parquet", "left_out.parquet"
SHEET = "manifest.csv"
"""What a delivery of MP4 files has in place of the manifest."""
EPISODES, EVIDENCE, ARTIFACTS = "episodes", "evidence", "artifacts"
MOST_IN_A_FOLDER = 10_000
"""What Hugging Face allows."""

LINE = re.compile(r"([0-9a-fA-F]{64}) [ *]?(?:\./)?(.+)")
COPY_AGAIN = "Copy it again from the sender."
UNLESS_WITHDRAWN = f"Copy it again from the sender, unless a later delivery's {WITHDRAW} lists it."
REMEDIES = {MISSING: UNLESS_WITHDRAWN, CHANGED: COPY_AGAIN, EXTRA: "Move it out."}
LITTER = ("Thumbs.db", "desktop.ini")
"""These and hidden files come from file browsers, git and download tools."""


def place_of(folder: str, episode_id: str, episodes: int) -> str:
    """Where something of one episode goes, in a delivery of so many."""
    return "/".join([folder, *[episode_id[:2]] * (episodes > MOST_IN_A_FOLDER), episode_id])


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


def is_delivery(folder: Location) -> bool:
    return any((folder / name).is_file() for name in (CHECKSUMS, DESCRIPTION))


def verify_delivery(folder: Location) -> Verification:
    if not is_delivery(folder):
        lack = f"has no {CHECKSUMS} or {DESCRIPTION}" if folder.is_folder() else "is not a folder"
        raise UsageError(
            f"{folder} {lack}. Give what `hflow export --to mcap` or `--to mp4` wrote, "
            "or a manifest's name with -w WORKSPACE."
        )
    subject = f"Delivery {folder}"
    try:
        data = (folder / CHECKSUMS).read_bytes()
        hashes = parse_checksums(data)
    except FileNotFoundError:
        return Verification(subject, 0, 0, [Problem((folder / CHECKSUMS).uri, MISSING, COPY_AGAIN)])
    except ValueError as error:
        remedy = f"It cannot be used: {error}. {COPY_AGAIN}"
        return Verification(subject, 0, 0, [Problem((folder / CHECKSUMS).uri, CHANGED, remedy)])
    with ThreadPoolExecutor(THREADS) as threads:
        checked = list(threads.map(lambda path: _check(folder / path, hashes[path]), hashes))
    states = {path: state for path, (_, state) in zip(hashes, checked, strict=True) if state}
    states |= dict.fromkeys(set(files_under(folder)) - {CHECKSUMS, *hashes}, EXTRA)
    if not states.keys() & {MANIFEST, SHEET, INCREMENT}:
        states = dict(_unlisted(folder, hashes)) | states
    problems = [
        Problem(
            (folder / path).uri, state, REMEDIES.get(state, MAKE_READABLE), hashes.get(path, "")
        )
        for path, state in sorted(states.items())
    ]
    size_bytes, seal = sum(size for size, _ in checked), hashlib.sha256(data).hexdigest()
    return Verification(subject, len(hashes), size_bytes, problems, seal)


def files_under(folder: Location) -> Iterator[str]:
    """Relative paths, less litter."""
    for listing in folder.walk():
        if listing.error:
            raise listing.error
        for name in listing.files:
            if not name.startswith(".") and name not in LITTER:
                yield (listing.folder / name).uri.removeprefix(folder.uri).lstrip("/")


def _check(file: Location, sha256: str) -> tuple[int, str | None]:
    """Its size, and what is wrong with it."""
    try:
        return file.stat().size_bytes, state_of(file, sha256)
    except FileNotFoundError:  # also for a folder or a pipe in its place
        return 0, MISSING
    except OSError as error:
        return 0, error.strerror or str(error)


def _unlisted(folder: Location, hashes: dict[str, str]) -> Iterator[tuple[str, str]]:
    """A list that was cut short or made anew passes `sha256sum -c`, but the manifest tells."""
    needed = {DESCRIPTION, index := SHEET if SHEET in hashes else MANIFEST}
    if hashes.keys() & {INCREMENT, WITHDRAW}:
        is_empty = INCREMENT in hashes and only_withdraws((folder / INCREMENT).read_bytes())
        needed = {INCREMENT, WITHDRAW, *(() if is_empty else needed)}
    if (unlisted := needed - hashes.keys()) or index not in needed:
        yield from ((path, MISSING) for path in unlisted if not (folder / path).is_file())
        return
    try:
        listed = _files_in(index, (folder / index).read_bytes())
    except (pa.ArrowException, csv.Error, KeyError, ValueError, AttributeError, OSError):
        yield index, CHANGED
        return
    for path, sha256 in listed:
        if path in hashes and sha256 not in (None, hashes[path]):
            yield path, CHANGED
        elif path not in hashes and not (folder / path).is_file():
            yield path, MISSING


def _files_in(index: str, data: bytes) -> list[tuple[str, str | None]]:
    """Each with its hash, if the index has that."""
    if index == MANIFEST:
        rows = from_parquet(data).select(["path", "sha256"])
        return list(zip(*rows.to_pydict().values(), strict=True))
    videos = [(r["path"], r["sha256"]) for r in csv.DictReader(io.StringIO(decode_text(data)))]
    return [*videos, *((f"{path.removesuffix('.mp4')}.json", None) for path, _ in videos)]
