"""Give each source file its episode id, and work out what the catalog should learn of it.

A file whose size and modification time are catalogued is not read. Nothing is written here.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from hflow.catalog.records import Row, Rows
from hflow.catalog.sql import fetch
from hflow.errors import DecodeError
from hflow.run.sources.discovery import Neighbours, SourceFile, find_recordings, why_unfinished
from hflow.run.sources.paths import RECORDER_LAYOUT, compile_pattern, fields_of_path
from hflow.run.sources.sidecars import SidecarReader
from hflow.store import sha256_of
from hflow.units import plural

ID_LENGTH = 24
HASHING_THREADS = 4


@dataclass(frozen=True)
class SourceOptions:
    path_pattern: str | None = None
    settle_s: float = 0.0


@dataclass
class Intake:
    episodes: dict[str, Row] = field(default_factory=dict)
    """The episodes in scope, as rows of `registrations`."""
    files: dict[str, SourceFile] = field(default_factory=dict)
    """For each of them, a file that still holds it."""
    new: set[str] = field(default_factory=set)
    rows: Rows = field(default_factory=lambda: defaultdict(list))
    """What to commit."""
    deferred: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def take_in(
    connection: duckdb.DuckDBPyConnection,
    sources: Sequence[Path] | None,
    options: SourceOptions,
    on_hashed: Callable[[int, int, int, int], None] = lambda *_: None,
) -> Intake:
    """With no `sources`, the scope is every catalogued episode."""
    registrar = _Registrar(connection, options)
    intake = registrar.intake
    if sources is None:
        intake.episodes.update(registrar.registered)
        paths = [path for path in map(Path, registrar.seen_at) if path.is_file()]
    else:
        paths = find_recordings(sources, intake.errors)
        if not paths:
            intake.warnings.append(f"there are no .mcap files in {', '.join(map(str, sources))}")
    files = registrar.finished(paths)
    hashes = registrar.hashes(files, on_hashed)
    for file in files:
        if file in hashes:
            registrar.register(file, hashes[file], only_known=sources is None)
    if registrar.unmatched:
        intake.warnings.append(
            f"the path pattern does not fit {plural(len(registrar.unmatched), 'file')}, "
            f"such as {registrar.unmatched[0]}"
        )
    intake.warnings[:] = dict.fromkeys(intake.warnings)
    return intake


def episode_id_of(file: SourceFile, sha256: str) -> str:
    """Empty files all have the same bytes, so they are told apart by where they are."""
    return (sha256 if file.size_bytes else hashlib.sha256(bytes(file.path)).hexdigest())[:ID_LENGTH]


class _Registrar:
    def __init__(self, connection: duckdb.DuckDBPyConnection, options: SourceOptions) -> None:
        self.intake = Intake()
        self.registered = {
            row["episode_id"]: row
            for row in fetch(connection, 'SELECT * EXCLUDE (run_id, "commit") FROM stored.episodes')
        }
        latest = 'SELECT DISTINCT ON (uri) * EXCLUDE (run_id, "commit") FROM stored.sources'
        self.seen_at = {
            row["uri"]: row for row in fetch(connection, f'{latest} ORDER BY uri, "commit" DESC')
        }
        self.unmatched: list[Path] = []
        self._pattern = compile_pattern(options.path_pattern) if options.path_pattern else None
        self._settle_s = options.settle_s
        self._neighbours = Neighbours()
        self._sidecars = SidecarReader(self._neighbours)
        self._changed: set[str] = set()

    def finished(self, paths: list[Path]) -> list[SourceFile]:
        files = []
        for path in paths:
            if re.search("[\ud800-\udfff]", str(path)):
                self.intake.errors.append(f"{bytes(path)!r}: the name is not UTF-8. Rename it.")
                continue
            try:
                file = SourceFile.at(path)
            except OSError as error:
                self.intake.errors.append(f"{path}: {error.strerror}")
                continue
            known = self._catalogued_hash(file)
            if not known and (why := why_unfinished(file, self._neighbours, self._settle_s)):
                self.intake.deferred[str(path)] = why
            else:
                files.append(file)
        return files

    def hashes(
        self, files: list[SourceFile], on_hashed: Callable[[int, int, int, int], None]
    ) -> dict[SourceFile, str]:
        hashes = {file: sha256 for file in files if (sha256 := self._catalogued_hash(file))}
        unknown = [file for file in files if file not in hashes]
        total, done = sum(file.size_bytes for file in unknown), 0
        threads = ThreadPoolExecutor(HASHING_THREADS)
        try:
            futures = [threads.submit(sha256_of, file.path) for file in unknown]
            for count, (file, future) in enumerate(zip(unknown, futures, strict=True), 1):
                if isinstance(error := future.exception(), OSError):
                    self.intake.errors.append(f"{file.path}: {error.strerror}")
                elif file.is_unchanged():
                    hashes[file] = future.result()
                else:
                    self.intake.deferred[str(file.path)] = "it changed while it was being read"
                done += file.size_bytes
                on_hashed(count, len(unknown), done, total)
        finally:
            threads.shutdown(cancel_futures=True)
        return hashes

    def register(self, file: SourceFile, sha256: str, *, only_known: bool) -> None:
        episode_id, uri = episode_id_of(file, sha256), str(file.path)
        if only_known and episode_id not in self.registered:
            return
        before = self.seen_at.get(uri)
        sighting = {
            "episode_id": episode_id,
            "uri": uri,
            "sha256": sha256,
            "size_bytes": file.size_bytes,
            "modified_ns": file.modified_ns,
            "path_metadata": self._path_fields(file.path, before),
            "sidecar_metadata": self._sidecar_fields(file.path, before),
        }
        self.intake.files.setdefault(episode_id, file)
        if episode_id not in self.registered:
            self.intake.new.add(episode_id)
            identity = {"source_uri": uri, "source_sha256": sha256, "source_bytes": file.size_bytes}
            self.registered[episode_id] = {"episode_id": episode_id, **identity, "metadata": {}}
            self._note_change(episode_id)
        self.intake.episodes[episode_id] = self.registered[episode_id]
        if sighting != before:
            self.intake.rows["sources"].append(sighting)
            self.seen_at[uri] = sighting
            self._merge(sighting, before if before and before["episode_id"] == episode_id else None)

    def _merge(self, sighting: Row, before: Row | None) -> None:
        """The first copy's metadata stands. Only edits made where it now lives can change it."""
        episode = self.registered[sighting["episode_id"]]
        was = dict(episode)
        if episode["source_uri"] != sighting["uri"] and not self._is_at_home(episode):
            episode["source_uri"] = sighting["uri"]
        found, metadata = _fields_of(sighting), dict(episode["metadata"])
        if before and episode["source_uri"] == sighting["uri"]:
            earlier = _fields_of(before)
            edited = {name for name in earlier | found if earlier.get(name) != found.get(name)}
            metadata = {name: value for name, value in metadata.items() if name not in edited}
        episode["metadata"] = found | metadata
        for name in sorted(name for name in found if found[name] != episode["metadata"][name]):
            self.intake.warnings.append(
                f"{sighting['uri']} is the same recording as {was['source_uri']}, but its {name} "
                f"is {found[name]!r}. The first, {episode['metadata'][name]!r}, stands."
            )
        if episode != was:
            self._note_change(episode["episode_id"])

    def _note_change(self, episode_id: str) -> None:
        if episode_id not in self._changed:
            self._changed.add(episode_id)
            self.intake.rows["registrations"].append(self.registered[episode_id])

    def _is_at_home(self, episode: Row) -> bool:
        home = self.seen_at.get(episode["source_uri"], episode)
        return home["episode_id"] == episode["episode_id"] and Path(episode["source_uri"]).is_file()

    def _catalogued_hash(self, file: SourceFile) -> str | None:
        row = self.seen_at.get(str(file.path))
        same = row and (row["size_bytes"], row["modified_ns"]) == (
            file.size_bytes,
            file.modified_ns,
        )
        return row["sha256"] if row and same else None

    def _path_fields(self, path: Path, before: Row | None) -> dict[str, str]:
        """What an earlier pattern found is kept until another pattern fits."""
        if self._pattern and (fields := fields_of_path(path, self._pattern)) is not None:
            return fields
        if self._pattern:
            self.unmatched.append(path)
        return before["path_metadata"] if before else fields_of_path(path, RECORDER_LAYOUT) or {}

    def _sidecar_fields(self, path: Path, before: Row | None) -> dict[str, str]:
        try:
            return self._sidecars.fields_for(path)
        except DecodeError as error:
            self.intake.warnings.append(f"{error}. Mend it and run again; no video is redone.")
            return before["sidecar_metadata"] if before else {}


def _fields_of(sighting: Row) -> dict[str, str]:
    return {**sighting["path_metadata"], **sighting["sidecar_metadata"]}
