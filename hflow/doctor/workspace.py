"""Examine all that a workspace holds. Runs may go on meanwhile."""

import time
from collections.abc import Container, Iterator
from contextlib import suppress

from hflow.catalog import derived
from hflow.catalog.layout import require_workspace
from hflow.catalog.log import ENTRIES, RECEIPTS, RESTORE, Log
from hflow.catalog.tables import TABLES
from hflow.doctor.catalog import History, examine_catalog
from hflow.doctor.diagnosis import Diagnosis, Leftover
from hflow.doctor.objects import Claims, examine_objects
from hflow.errors import Problem
from hflow.store import DiskLocation, Location, Stat, Store, sha256_of
from hflow.store.scratch import writer_is_alive
from hflow.units import DAY, SECOND, plural

ABANDONED_AFTER_NS = 7 * DAY
"""Where there is no asking whether the writer lives. A commit takes seconds."""
COMMIT_NS = 600 * SECOND
"""The longest that a commit is taken to be under way."""


def examine_workspace(store: Store, *, quick: bool = False, clean: bool = False) -> Diagnosis:
    require_workspace(store)
    history = examine_catalog(store, quick)
    claims = Claims(store)
    if history.can_be_read:
        claims.add_catalog(history.snapshot)
    claims.add_manifests()
    objects, of_objects, revoked = examine_objects(store, claims, quick)
    abandoned = list(_abandoned_scratch_files(store))
    if history.is_whole:  # or else a file that seems unnamed may be a lost commit's
        unnamed, last_named_ns = _unnamed_catalog_files(store, history.files.keys())
        if lost := _lost_end(store, history, claims, unnamed, last_named_ns):
            history.problems.append(lost)
        else:
            since_ns = _receipts_begin_ns(store)
            abandoned += [(f, s) for f, s in unnamed if _is_old(s) and s.modified_ns > since_ns]
    if history.can_be_read:
        table = derived.latest_table(store, history.snapshot)
        history.problems += _damaged_parts(store, table) if table and not quick else []
        abandoned += [(f, s) for f, s in _unused_derived_files(store, table) if _is_old(s)]
    if clean:
        for location, _ in abandoned:
            location.delete()
    counts = {
        "commit": history.commits,
        "catalog file": len(history.files),
        "manifest version": claims.manifests,
        "object": objects,
    }
    examined = ", ".join(plural(count, noun) for noun, count in counts.items())
    return Diagnosis(
        examined + (", without rehashing" if quick else ""),
        [*history.problems, *claims.problems, *of_objects],
        [Leftover(location.uri, stat.size_bytes) for location, stat in abandoned],
        cleaned=clean,
        revoked_kept=sorted(revoked),
        revoked_removed=sorted(claims.revoked.difference(revoked)),
    )


def _abandoned_scratch_files(store: Store) -> Iterator[tuple[Location, Stat]]:
    for folder in store.scratch_folders:
        for location, stat in _files_in(DiskLocation(str(folder))):
            is_alive = writer_is_alive(location.name)
            if is_alive is False or (is_alive is None and _is_old(stat)):
                yield location, stat


def _unnamed_catalog_files(
    store: Store, named: Container[str]
) -> tuple[list[tuple[Location, Stat]], int]:
    """Such as those of a commit that lost a race, with the time of the latest named one."""
    unnamed, last_named_ns = [], 0
    for table in TABLES:
        folder = f"catalog/{table}"
        for location, stat in _files_in(store / folder):
            if f"{folder}/{location.name}" in named:
                last_named_ns = max(last_named_ns, stat.modified_ns)
            elif location.name.endswith(".parquet"):
                unnamed.append((location, stat))
    return unnamed, last_named_ns


def _damaged_parts(store: Store, table: derived.DerivedTable) -> list[Problem]:
    """Of a bucket, the copies in the cache are examined, as those are what queries read."""
    folders = dict.fromkeys([str(store / derived.FOLDER), str(store.cache_of(derived.FOLDER))])
    remedy = f"Delete the folder {' and the folder '.join(folders)}: the log holds all that it did."
    return [
        Problem((store / part.key).uri, "this file of the derived table is damaged", remedy)
        for part in table.files
        if sha256_of(store.cached(part.key)) != part.sha256
    ]


def _unused_derived_files(
    store: Store, latest: derived.DerivedTable | None
) -> Iterator[tuple[Location, Stat]]:
    """An old file that was replaced only lately, and may be in use, is in the last old version."""
    old = [file.name for file, stat in _files_in(store / derived.VERSIONS) if _is_old(stat)]
    tables = filter(None, [latest, derived.read_version(store, max(old)) if old else None])
    used = {key for table in tables for key in (table.key, *(part.key for part in table.files))}
    for folder in (derived.VERSIONS, derived.PARTS):
        for file, stat in _files_in(store / folder):
            if f"{folder}/{file.name}" not in used:
                yield file, stat


def _lost_end(
    store: Store,
    history: History,
    claims: Claims,
    unnamed: list[tuple[Location, Stat]],
    last_named_ns: int,
) -> Problem | None:
    """Without receipts, a manifest may tell, or files that came after the last commit."""
    uri, latest = (store / ENTRIES).uri, Log(store).latest(history.commits)
    if claims.last_commit > latest:
        cause = f"the log ends at commit {latest}, but a manifest is of commit {claims.last_commit}"
        return Problem(uri, cause, RESTORE)
    window = range(last_named_ns - COMMIT_NS, time.time_ns() - COMMIT_NS)
    later = [location for location, stat in unnamed if stat.modified_ns in window]
    if history.has_receipt or not later:
        return None
    files = plural(len(later), "late catalog file")
    cause = f"the log may have lost its end: no commit names {files}, such as {later[0]}"
    return Problem(uri, cause, f"{RESTORE} If a run was only cut short, go on as usual.")


def _receipts_begin_ns(store: Store) -> int:
    """If that was in the middle of the log, an earlier file may be of an end that it lost then."""
    receipts = store / RECEIPTS
    first = next(iter(receipts.names()), None)
    return 0 if not first or Log(store).has_receipt(1) else (receipts / first).stat().modified_ns


def _files_in(folder: Location) -> Iterator[tuple[Location, Stat]]:
    for name, stat in next(folder.walk()).files.items():
        with suppress(FileNotFoundError):  # its writer has just finished with it
            yield folder / name, stat or (folder / name).stat()


def _is_old(stat: Stat) -> bool:
    return time.time_ns() - stat.modified_ns > ABANDONED_AFTER_NS
