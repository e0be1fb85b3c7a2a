"""Check that each object which something names is there, and that each is what its name says."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from hflow.catalog import extracts
from hflow.catalog.layout import NewerFormatError
from hflow.catalog.log import RESTORE, Snapshot
from hflow.catalog.reader import Reader
from hflow.catalog.revocations import revoked_objects
from hflow.curate.manifest import FOLDER, Manifest
from hflow.curate.manifest_store import ManifestStore
from hflow.doctor.catalog import THREADS
from hflow.errors import Problem, UsageError, WorkspaceError
from hflow.store import Location, Stat, Store
from hflow.store.store import OBJECTS

IF_MISSING = "Restore it from a backup, or make it again from its source with `hflow run --force`."
IF_CHANGED = "Restore it from a backup, or delete it and make it again with `hflow run --force`."


class Claim(NamedTuple):
    what: str
    size_bytes: int | None = None


class Claims:
    """The objects that the catalog, at any commit, and the manifests, in any version, name."""

    def __init__(self, store: Store) -> None:
        self.by_uri: dict[str, Claim] = {}
        self.revoked: set[str] = set()
        """The URIs of those that only revoked episodes need. Their owner may remove them."""
        self.manifests = 0
        self.last_commit = 0
        """The latest that a manifest was made at."""
        self.problems: list[Problem] = []
        self._store = store

    def add_catalog(self, snapshot: Snapshot) -> None:
        reader = Reader(self._store, snapshot, snapshot.pipeline)
        self.revoked = {(self._store / key).uri for key in revoked_objects(reader)}
        for named in extracts.named_objects(reader):
            what = f"{named.role} of episode {named.episode_id[:12]}"
            self.by_uri[(self._store / named.object).uri] = Claim(what, named.size_bytes)

    def add_manifests(self) -> None:
        folder = self._store / FOLDER
        for name in folder.names():
            for version in filter(str.isdecimal, (folder / name).names()):
                place = folder / name / version
                try:
                    self._add_manifest(ManifestStore(self._store).open(f"{name}@{version}"), place)
                except UsageError:
                    continue  # its writer has not finished it, and may never
                except NewerFormatError:
                    raise
                except WorkspaceError:
                    self.problems.append(Problem(place.uri, "this manifest is damaged", RESTORE))
                self.manifests += 1

    def _add_manifest(self, manifest: Manifest, place: Location) -> None:
        self.last_commit = max(self.last_commit, manifest.commit)
        files = {place / name: sha256 for name, sha256 in manifest.checksums.items()}
        unsound = [file for file in files if not file.is_file() or file.sha256() != files[file]]
        for file in unsound:
            remedy = f"`hflow verify {manifest.reference}` says what to do."
            self.problems.append(Problem(file.uri, "this file is missing or damaged", remedy))
        if not unsound:
            for row in manifest.table().select(["uri", "size_bytes"]).to_pylist():
                claim = Claim(f"an episode of manifest {manifest.reference}", row["size_bytes"])
                if row["uri"]:
                    self.by_uri.setdefault(row["uri"], claim)


def examine_objects(
    store: Store, claims: Claims, quick: bool
) -> tuple[int, list[Problem], list[str]]:
    """Their number, their problems, and the files of revoked episodes that are still there.

    Those that nothing names are checked, as a run may yet adopt one.
    """
    unseen = {uri: claim for uri, claim in claims.by_uri.items() if uri not in claims.revoked}
    count, revoked = 0, list[str]()
    problems: list[Problem] = []
    with ThreadPoolExecutor(THREADS) as threads:
        for listing in (store / OBJECTS).walk():
            checks = []
            for name, stat in listing.files.items():
                location = listing.folder / name
                if location.uri in claims.revoked:
                    revoked.append(location.uri)
                elif not name.startswith("."):
                    claim = unseen.pop(location.uri, Claim("an object that nothing names"))
                    checks.append(threads.submit(_examine, location, stat, claim, quick))
            count += len(checks)
            problems += filter(None, (check.result() for check in checks))
    problems += [Problem(uri, f"{c.what} is missing", IF_MISSING) for uri, c in unseen.items()]
    return count + len(unseen), sorted(problems, key=lambda problem: problem.uri), revoked


def _examine(location: Location, stat: Stat | None, claim: Claim, quick: bool) -> Problem | None:
    try:
        size = (stat or location.stat()).size_bytes
        if claim.size_bytes not in (None, size):
            cause = f"has {size:,} bytes, not {claim.size_bytes:,}"
        elif not quick and not location.name.startswith(location.sha256()):
            cause = "has changed: its hash is no longer its name"
        else:
            return None
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    return Problem(location.uri, f"{claim.what} {cause}", IF_CHANGED)
