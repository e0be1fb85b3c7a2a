"""The hashes that episodes' ids are made of: always of an original, never of a file of ours."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from hflow.catalog.records import Sighting
from hflow.importers.writer import Stamp, stamp_of
from hflow.run.sources.discovery import SourceFile
from hflow.store import DiskLocation, Location, Stat
from hflow.store.scratch import bucket_scratch

ID_LENGTH = 24
HASHING_THREADS, DOWNLOADS_AT_ONCE = 4, 8
OnHashed = Callable[[int, int, int, int], None]
"""Takes the files done and in all, and the bytes done and in all."""


@dataclass(frozen=True)
class Identity:
    file: SourceFile
    sha256: str
    described: Mapping[str, str] | None = None
    """The metadata that `hflow import` left in the file. None if the file was not read."""

    @property
    def episode_id(self) -> str:
        """Empty files all have the same bytes, so they are told apart by where they are."""
        if not self.file.stat.size_bytes:
            return hashlib.sha256(str(self.file).encode()).hexdigest()[:ID_LENGTH]
        return self.sha256[:ID_LENGTH]


@dataclass(frozen=True)
class Hashed:
    identities: dict[SourceFile, Identity]
    errors: list[str]
    changing: dict[str, str]
    """Why each of these files is left for later."""


def known_identity(
    file: SourceFile, seen: Mapping[tuple[str, str | None], Sighting]
) -> Identity | None:
    """None unless the file is as it was when it was hashed."""
    if origin := file.origin:
        is_hashed = origin.files.keys() <= origin.hashes.keys()
        return Identity(file, origin.sha256()) if is_hashed else None
    then = seen.get((file.location.uri, None))
    is_same = then and Stat(then.size_bytes, then.modified_ns, then.etag) == file.stat
    return Identity(file, then.sha256) if then and is_same else None


def hash_sources(sources: Sequence[SourceFile], on_hashed: OnHashed) -> Hashed:
    """A file that several episodes share is read once, and one whose hash is known not at all."""
    members = {source: _unhashed(source) for source in sources}
    files = _hash_files([*{file: None for own in members.values() for file in own}], on_hashed)
    read, identities = files.identities, {}
    for source, own in members.items():
        if own.keys() <= read.keys():
            if origin := source.origin:
                origin.hashes.update({name: read[file].sha256 for file, name in own.items()})
            identities[source] = Identity(source, origin.sha256()) if origin else read[source]
    return Hashed(identities, files.errors, files.changing)


@contextmanager
def downloaded(files: Sequence[SourceFile]) -> Iterator[tuple[list[SourceFile], list[str]]]:
    """The MCAP files that can be had, each with a copy if it is in a bucket, and the errors."""

    def fetch(file: SourceFile) -> SourceFile | str:
        if isinstance(file.location, DiskLocation):
            return file
        try:
            return replace(file, copy=copies.enter_context(file.location.on_disk()))
        except OSError as error:
            return f"{file.location}: {error.strerror}"

    bucket_scratch().discard_abandoned()  # a task that is killed leaves its copies
    with ExitStack() as copies:
        threads = ThreadPoolExecutor(DOWNLOADS_AT_ONCE)
        try:
            found = list(threads.map(fetch, files))
        finally:
            threads.shutdown(cancel_futures=True)
        errors = [each for each in found if isinstance(each, str)]
        yield [each for each in found if isinstance(each, SourceFile)], errors


def _unhashed(source: SourceFile) -> dict[SourceFile, str]:
    """Each with its name in the source."""
    if not (origin := source.origin):
        return {source: ""}
    at, wanted = origin.source().at, [name for name in origin.files if name not in origin.hashes]
    return {SourceFile(at(name), origin.files[name]): name for name in wanted}


def _identify(location: Location) -> Stamp:
    return stamp_of(location) or Stamp(location.sha256())


def _hash_files(files: Sequence[SourceFile], on_hashed: OnHashed) -> Hashed:
    hashes, total, done = Hashed({}, [], {}), sum(file.stat.size_bytes for file in files), 0
    threads = ThreadPoolExecutor(HASHING_THREADS)
    try:
        futures = [threads.submit(_identify, file.content) for file in files]
        for count, (file, future) in enumerate(zip(files, futures, strict=True), 1):
            if isinstance(error := future.exception(), OSError):
                hashes.errors.append(f"{file.location}: {error.strerror}")
            elif file.is_unchanged():
                stamp = future.result()
                hashes.identities[file] = Identity(file, stamp.sha256, stamp.described)
            else:
                hashes.changing[file.location.uri] = "it changed while it was being read"
            done += file.stat.size_bytes
            on_hashed(count, len(files), done, total)
    finally:
        threads.shutdown(cancel_futures=True)
    return hashes
