"""Objects in S3, GCS or Azure, through obstore. Publishing is a conditional put."""

import errno
import hashlib
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import obstore
from obstore import exceptions

from hflow.errors import StoreError
from hflow.store.blob import Blob
from hflow.store.client import client_for
from hflow.store.location import Listing, Location, Stat
from hflow.store.scratch import bucket_scratch
from hflow.units import SECOND

if TYPE_CHECKING:
    from obstore import ObjectMeta

PART_BYTES = 8 << 20
PARTS_AT_ONCE = 4
MOST_PARTS = 10_000
CONFLICT_PAUSES_S = (0.1, 0.4, 1.6, 6.4)


class BucketLocation(Location):
    @property
    def _key(self) -> str:
        return "/".join(self.uri.split("/")[3:])

    def stat(self) -> Stat:
        if not self._key:
            raise FileNotFoundError(errno.ENOENT, "Not a file", self.uri)
        with client_for(self.uri) as bucket:
            return _stat(obstore.head(bucket, self._key))

    def is_folder(self) -> bool:
        with client_for(self.uri) as bucket:
            return any(obstore.list(bucket, self._key or None, chunk_size=1))

    def names(self) -> list[str]:
        with client_for(self.uri) as bucket:
            found = obstore.list_with_delimiter(bucket, self._key or None)
        keys = [*found["common_prefixes"], *(meta["path"] for meta in found["objects"])]
        return sorted({key.rpartition("/")[2] for key in keys if key != self._key})

    def files_after(self, name: str) -> list[str]:
        with client_for(self.uri) as bucket:
            found = obstore.list(bucket, self._key, offset=f"{self._key}/{name}").collect()
        return sorted(meta["path"].rpartition("/")[2] for meta in found)

    def walk(self) -> Iterator[Listing]:
        """One listing of the whole prefix costs far fewer requests than one for each folder."""
        files: dict[str, dict[str, Stat | None]] = defaultdict(dict)
        folders: dict[str, set[str]] = defaultdict(set)
        with client_for(self.uri) as bucket:
            for page in obstore.list(bucket, self._key or None, chunk_size=1000):
                for meta in page:
                    *parts, name = meta["path"].removeprefix(self._key).strip("/").split("/")
                    files["/".join(parts)][name] = _stat(meta)
                    for depth, part in enumerate(parts):
                        folders["/".join(parts[:depth])].add(part)
        waiting = [""]
        while waiting:
            relative = waiting.pop()
            for name in ("", *folders[relative]):  # consoles mark a folder with an empty object
                files[relative].pop(name, None)
            below = sorted(name for name in folders[relative] if name[0] != ".")
            yield Listing(self / relative, files[relative], below)
            waiting += [f"{relative}/{name}".lstrip("/") for name in reversed(below)]

    def read_bytes(self) -> bytes:
        return b"".join(self._pieces())

    def open(self) -> Blob:
        return _BucketBlob(self)

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        with bucket_scratch().file() as path:
            with path.open("wb") as file:
                file.writelines(self._pieces())
            yield path

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for piece in self._pieces():
            digest.update(piece)
        return digest.hexdigest()

    def publish(self, finished: Path) -> bool:
        for pause_s in CONFLICT_PAUSES_S:
            try:
                if self._put_if_absent(finished):
                    return True
            except StoreError:
                if not self.is_file():  # or else it may have landed, with only the answer lost
                    raise
            if self.is_file():
                return False
            time.sleep(pause_s)  # S3 also refuses a put while another, which may fail, is under way
        raise StoreError(f"{self}: the store neither has this object nor lets it be made.")

    def deposit(self, finished: Path) -> None:
        size = finished.stat().st_size
        if size <= PART_BYTES:
            self.publish(finished)
        elif not self.is_file():  # a put in parts cannot be conditional
            part_bytes = max(PART_BYTES, size // MOST_PARTS + 1)
            with client_for(self.uri) as bucket:
                obstore.put(
                    bucket,
                    self._key,
                    finished,
                    chunk_size=part_bytes,
                    max_concurrency=PARTS_AT_ONCE,
                )

    def delete(self) -> None:
        with suppress(FileNotFoundError), client_for(self.uri) as bucket:
            obstore.delete(bucket, self._key)

    def read_range(self, start: int, end: int) -> bytes:
        with client_for(self.uri) as bucket:
            return bytes(obstore.get_range(bucket, self._key, start=start, end=end))

    def _put_if_absent(self, finished: Path) -> bool:
        with client_for(self.uri) as bucket:
            try:
                obstore.put(bucket, self._key, finished, mode="create", use_multipart=False)
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
        return True

    def _pieces(self) -> Iterator[bytes]:
        with client_for(self.uri) as bucket:
            yield from map(bytes, obstore.get(bucket, self._key))


class _BucketBlob(Blob):
    def __init__(self, location: BucketLocation) -> None:
        self.uri = location.uri
        self.size = location.stat().size_bytes
        self._location = location

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        return self._location.read_range(offset, end) if offset < end else b""


def _stat(meta: "ObjectMeta") -> Stat:
    """To the second, since a listing and a HEAD differ in how finely they give the time."""
    modified_ns = int(meta["last_modified"].timestamp()) * SECOND
    return Stat(meta["size"], modified_ns, (meta["e_tag"] or "").strip('"') or None)
