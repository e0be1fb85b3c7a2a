"""Check a delivery against its own checksums, with no workspace and no network."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from hflow.curate.manifest import from_parquet
from hflow.curate.verification import THREADS
from hflow.errors import UsageError
from hflow.exporters.delivery.checksums import parse_checksums
from hflow.exporters.delivery.layout import CHECKSUMS, DESCRIPTION, MANIFEST
from hflow.store import Location
from hflow.units import format_bytes, listed, plural

MISSING, CHANGED, EXTRA = "missing", "changed", "extra"
LITTER = ("Thumbs.db", "desktop.ini")
"""These and hidden files come from file browsers, git and download tools."""


@dataclass(frozen=True, order=True)
class Problem:
    path: str
    """Relative to the delivery."""
    state: str
    """Missing, changed or extra, or else why the file cannot be read."""

    def __str__(self) -> str:
        return f"{self.path}: {self.state}"


@dataclass(frozen=True, repr=False)
class DeliveryVerification:
    folder: str
    files: int
    size_bytes: int
    checksums_sha256: str | None
    """Of the list itself. If it is the one that the vendor states, so is everything else."""
    problems: list[Problem]

    @property
    def succeeded(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        if self.succeeded:
            files = f"{plural(self.files, 'file')} ({format_bytes(self.size_bytes)})"
            return (
                f"Delivery {self.folder} is sound: its {files} match their hashes\n"
                f"SHA-256 of {CHECKSUMS}: {self.checksums_sha256}"
            )
        head = f"Delivery {self.folder} is not sound: {plural(len(self.problems), 'problem')}"
        remedy = "Copy what is missing or changed again from the sender, and move extra files out."
        return "\n".join([head, *listed([str(problem) for problem in self.problems]), remedy])


def is_delivery(folder: Location) -> bool:
    return any((folder / name).is_file() for name in (CHECKSUMS, DESCRIPTION))


def verify_delivery(folder: Location) -> DeliveryVerification:
    if not is_delivery(folder):
        lack = f"has no {CHECKSUMS} or {DESCRIPTION}" if folder.is_folder() else "is not a folder"
        raise UsageError(
            f"{folder} {lack}. Give what `hflow export --to mcap` wrote, "
            "or a manifest's name with -w WORKSPACE."
        )
    try:
        data = (folder / CHECKSUMS).read_bytes()
        hashes = parse_checksums(data)
    except (FileNotFoundError, ValueError) as error:
        state = f"{CHANGED}: {error}" if isinstance(error, ValueError) else MISSING
        return DeliveryVerification(folder.uri, 0, 0, None, [Problem(CHECKSUMS, state)])
    with ThreadPoolExecutor(THREADS) as threads:
        checked = list(threads.map(lambda path: _check(folder, path, hashes[path]), hashes))
    problems = {problem for _, problem in checked if problem}
    problems |= {Problem(path, EXTRA) for path in set(files_under(folder)) - {CHECKSUMS, *hashes}}
    if not any(problem.path == MANIFEST for problem in problems):
        problems |= set(_unlisted(folder, hashes))
    size_bytes, seal = sum(size for size, _ in checked), hashlib.sha256(data).hexdigest()
    return DeliveryVerification(folder.uri, len(hashes), size_bytes, seal, sorted(problems))


def files_under(folder: Location) -> Iterator[str]:
    """Relative paths, less litter."""
    for listing in folder.walk():
        if listing.error:
            raise listing.error
        for name in listing.files:
            if not name.startswith(".") and name not in LITTER:
                yield (listing.folder / name).uri.removeprefix(folder.uri).lstrip("/")


def _check(folder: Location, path: str, sha256: str) -> tuple[int, Problem | None]:
    try:
        size_bytes = (folder / path).stat().size_bytes
        return size_bytes, None if (folder / path).sha256() == sha256 else Problem(path, CHANGED)
    except FileNotFoundError:
        return 0, Problem(path, MISSING)
    except OSError as error:
        return 0, Problem(path, error.strerror or str(error))


def _unlisted(folder: Location, hashes: dict[str, str]) -> Iterator[Problem]:
    """A list that was cut short or made anew passes `sha256sum -c`, but the manifest tells."""
    if unlisted := {DESCRIPTION, MANIFEST} - hashes.keys():
        yield from (Problem(path, MISSING) for path in unlisted if not (folder / path).is_file())
        return
    try:
        rows = from_parquet((folder / MANIFEST).read_bytes()).select(["path", "sha256"])
    except (pa.ArrowException, KeyError, OSError):
        yield Problem(MANIFEST, CHANGED)
        return
    for path, sha256 in zip(*rows.to_pydict().values(), strict=True):
        if path in hashes and hashes[path] != sha256:
            yield Problem(path, CHANGED)
        elif path not in hashes and not (folder / path).is_file():
            yield Problem(path, MISSING)
