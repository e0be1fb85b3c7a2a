"""Hash again every file that a manifest names, and the manifest's own."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

from hflow.curate.manifest import ROWS, Manifest
from hflow.store import Store
from hflow.units import format_bytes, listed, plural

THREADS, BATCH = 8, 1024
LOST, CHANGED = "lost", "changed"


@dataclass(frozen=True)
class Problem:
    uri: str
    state: str
    """Either lost or changed, or else why the file cannot be read."""
    remedy: str
    sha256: str
    """What the file's hash should be."""

    def __str__(self) -> str:
        return f"{self.uri}: {self.state}. {self.remedy}"


@dataclass(frozen=True, repr=False)
class Verification:
    manifest: str
    files: int
    """Of episodes. None are checked while the manifest's own rows are in doubt."""
    size_bytes: int
    problems: list[Problem]

    @property
    def succeeded(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        if self.succeeded:
            files = f"{plural(self.files, 'file')} ({format_bytes(self.size_bytes)})"
            return f"Manifest {self.manifest} is sound: its rows and {files} match their hashes"
        head = f"Manifest {self.manifest} is not sound: {plural(len(self.problems), 'problem')}"
        return "\n".join([head, *listed(self.problems)])


def verify(store: Store, manifest: Manifest) -> Verification:
    problems = own_problems(store, manifest)
    if any(problem.uri == manifest.uri for problem in problems):
        return Verification(manifest.reference, 0, 0, problems)
    columns = ["path", "sha256", "size_bytes"]
    files = manifest._read(ROWS).group_by(columns, use_threads=False).aggregate([])
    hashes = dict(zip(files["path"].to_pylist(), files["sha256"].to_pylist(), strict=True))
    problems += _problems(store, manifest, hashes)
    return Verification(
        manifest.reference, len(files), sum(files["size_bytes"].to_pylist()), problems
    )


def own_problems(store: Store, manifest: Manifest) -> list[Problem]:
    hashes = {manifest._key(file): sha256 for file, sha256 in manifest.checksums.items()}
    return _problems(store, manifest, hashes)


def _problems(store: Store, manifest: Manifest, hashes: dict[str, str]) -> list[Problem]:
    restore = f"from a copy, or run `hflow rebuild {manifest.reference}`."
    remedies = {
        LOST: f"Restore it {restore}",
        CHANGED: f"Nothing stored is overwritten, so move it away; then restore it {restore}",
    }

    def check(key: str) -> Problem | None:
        try:
            if (store / key).sha256() == hashes[key]:
                return None
            state = CHANGED
        except FileNotFoundError:
            state = LOST
        except OSError as error:
            state = error.strerror or str(error)
        remedy = remedies.get(state, "Make it readable, and try again.")
        return Problem((store / key).uri, state, remedy, hashes[key])

    problems: list[Problem] = []
    keys = iter(hashes)
    with ThreadPoolExecutor(THREADS) as threads:
        while batch := list(islice(keys, BATCH)):
            problems += filter(None, threads.map(check, batch))
    return problems
