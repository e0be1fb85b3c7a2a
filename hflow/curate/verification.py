"""Hash again every file that a manifest names, and the manifest's own."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import PurePosixPath

import pyarrow as pa

from hflow.curate.consent import revoked_in
from hflow.curate.manifest import ROWS, Manifest
from hflow.curate.outgoing import Outgoing
from hflow.curate.rows import SERIES
from hflow.errors import Problem
from hflow.store import Location, Store
from hflow.units import format_bytes, listed, plural, some

THREADS, BATCH = 8, 1024
MISSING, CHANGED, EXTRA = "missing", "changed", "extra"
"""The causes of problems, unless a file cannot be read."""
MAKE_READABLE = "Make it readable, and try again."
RESTORE_SERIES = (
    "It is a derived series. Restore it from a copy, or run the same version of its step again "
    "with `hflow run --step STEP --force`."
)


@dataclass(frozen=True, repr=False)
class Verification:
    """The result of verifying a manifest or a delivery, with any `problems`."""

    subject: str
    """What was verified, such as "Manifest picks@2"."""
    files: int
    """How many files it lists. None are checked while the list itself is in doubt."""
    size_bytes: int
    """The total size of those files."""
    problems: list[Problem]
    checksums_sha256: str | None = None
    """The hash of a delivery's list of checksums, to compare with the one the vendor states."""
    revoked: list[str] = field(default_factory=list)
    """A manifest's revoked episodes. Their files may have been removed, and are not checked."""

    @property
    def succeeded(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __repr__(self) -> str:
        return "\n".join([self._outcome(), *not_checked(self.revoked)])

    def _outcome(self) -> str:
        if self.problems:
            head = f"{self.subject} is not sound: {plural(len(self.problems), 'problem')}"
            return "\n".join([head, *listed(self.problems)])
        files = f"{plural(self.files, 'file')} ({format_bytes(self.size_bytes)})"
        seal = f"\nSHA-256 of its checksums: {self.checksums_sha256}"
        head = f"{self.subject} is sound: its {files} match their hashes"
        return head + seal if self.checksums_sha256 else head


def not_checked(revoked: list[str]) -> list[str]:
    line = f"Revoked, so their files are not checked: {plural(len(revoked), 'episode')}"
    return [f"{line} ({some(revoked)})"] * bool(revoked)


def verify(store: Store, manifest: Manifest) -> Verification:
    subject, problems = f"Manifest {manifest.reference}", own_problems(store, manifest)
    if any(problem.uri == manifest.uri for problem in problems):
        return Verification(subject, 0, 0, problems)
    revoked, columns = revoked_in(manifest), ["path", "sha256", "size_bytes"]
    rows = Outgoing.of(manifest).without(revoked)._read(ROWS)
    files = rows.group_by(columns, use_threads=False).aggregate([])
    hashes = dict(zip(files["path"].to_pylist(), files["sha256"].to_pylist(), strict=True))
    series = _series_hashes(rows)
    problems += _problems(store, manifest, hashes)
    problems += [replace(p, remedy=RESTORE_SERIES) for p in _problems(store, manifest, series)]
    count = len(files) + len(series)
    size_bytes = sum(files["size_bytes"].to_pylist())
    return Verification(subject, count, size_bytes, problems, revoked=revoked)


def _series_hashes(rows: pa.Table) -> dict[str, str]:
    """A stored file is named by its hash."""
    pinned = rows[SERIES].drop_null().to_pylist() if SERIES in rows.column_names else []
    return {path: PurePosixPath(path).stem for own in pinned for _, path in own}


def own_problems(store: Store, manifest: Manifest) -> list[Problem]:
    hashes = {manifest._key(file): sha256 for file, sha256 in manifest.checksums.items()}
    return _problems(store, manifest, hashes)


def state_of(file: Location, sha256: str) -> str | None:
    """What is wrong with a file that should have this hash, if anything is."""
    try:
        return None if file.sha256() == sha256 else CHANGED
    except (FileNotFoundError, NotADirectoryError):
        return MISSING
    except OSError as error:
        return error.strerror or str(error)


def _problems(store: Store, manifest: Manifest, hashes: dict[str, str]) -> list[Problem]:
    restore = f"from a copy, or run `hflow rebuild {manifest.reference}`."
    remedies = {
        MISSING: f"Restore it {restore}",
        CHANGED: f"Nothing stored is overwritten, so move it away; then restore it {restore}",
    }

    def check(key: str) -> Problem | None:
        if not (state := state_of(store / key, hashes[key])):
            return None
        return Problem((store / key).uri, state, remedies.get(state, MAKE_READABLE), hashes[key])

    problems: list[Problem] = []
    keys = iter(hashes)
    with ThreadPoolExecutor(THREADS) as threads:
        while batch := list(islice(keys, BATCH)):
            problems += filter(None, threads.map(check, batch))
    return problems
