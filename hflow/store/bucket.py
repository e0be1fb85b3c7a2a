"""Objects in S3, GCS or Azure, through obstore. Publishing is a conditional put.

Endpoints and credentials come from the environment, as each cloud's own tools take them.
"""

import errno
import hashlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import obstore
from obstore import exceptions
from obstore.store import from_url

from hflow.errors import WorkspaceError
from hflow.store.blob import Blob
from hflow.store.location import Listing, Location, Stat
from hflow.units import SECOND

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore, RetryConfig

LARGEST_SINGLE_PUT_BYTES = 64 << 20
"""A larger object goes in parts, which cannot be conditional. Only episodes grow that large, and
they are named by their content, so a race between two writers stores the same bytes."""

RETRIES: "RetryConfig" = {"max_retries": 8, "retry_timeout": timedelta(seconds=90)}


class BucketLocation(Location):
    @property
    def _bucket(self) -> "ObjectStore":
        return _client("/".join(self.uri.split("/")[:3]))

    @property
    def _key(self) -> str:
        return "/".join(self.uri.split("/")[3:])

    def stat(self) -> Stat:
        if not self._key:
            raise FileNotFoundError(errno.ENOENT, "Not a file", self.uri)
        with _as_os_error(self.uri):
            return _stat(obstore.head(self._bucket, self._key))

    def is_folder(self) -> bool:
        with _as_os_error(self.uri):
            return any(obstore.list(self._bucket, self._key or None, chunk_size=1))

    def names(self) -> list[str]:
        with _as_os_error(self.uri):
            found = obstore.list_with_delimiter(self._bucket, self._key or None)
        keys = [*found["common_prefixes"], *(meta["path"] for meta in found["objects"])]
        return sorted({key.rpartition("/")[2] for key in keys if key != self._key})

    def walk(self) -> Iterator[Listing]:
        """One listing of the whole prefix costs far fewer requests than one for each folder."""
        files: dict[str, dict[str, Stat | None]] = defaultdict(dict)
        folders: dict[str, set[str]] = defaultdict(set)
        with _as_os_error(self.uri):
            for page in obstore.list(self._bucket, self._key or None, chunk_size=1000):
                for meta in page:
                    *parts, name = meta["path"].removeprefix(self._key).strip("/").split("/")
                    files["/".join(parts)][name] = _stat(meta)
                    for depth, part in enumerate(parts):
                        folders["/".join(parts[:depth])].add(part)
        waiting = [""]
        while waiting:
            relative = waiting.pop()
            below = sorted(name for name in folders[relative] if name[0] != ".")
            yield Listing(self / relative, files[relative], below)
            waiting += [f"{relative}/{name}".lstrip("/") for name in reversed(below)]

    def read_bytes(self) -> bytes:
        return b"".join(self._pieces())

    def open(self) -> Blob:
        return _BucketBlob(self)

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        with tempfile.NamedTemporaryFile(prefix="hflow-") as file:
            file.writelines(self._pieces())
            file.flush()
            yield Path(file.name)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for piece in self._pieces():
            digest.update(piece)
        return digest.hexdigest()

    def publish(self, finished: Path) -> bool:
        in_parts = finished.stat().st_size > LARGEST_SINGLE_PUT_BYTES
        if in_parts and self.is_file():
            return False
        with _as_os_error(self.uri):
            try:
                mode: Any = "overwrite" if in_parts else "create"
                obstore.put(self._bucket, self._key, finished, mode=mode, use_multipart=in_parts)
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
            except (exceptions.NotSupportedError, NotImplementedError) as error:
                raise WorkspaceError(f"{self.uri}: the store has no conditional put") from error
        return True

    def read_range(self, start: int, end: int) -> bytes:
        with _as_os_error(self.uri):
            return bytes(obstore.get_range(self._bucket, self._key, start=start, end=end))

    def _pieces(self) -> Iterator[bytes]:
        with _as_os_error(self.uri):
            yield from map(bytes, obstore.get(self._bucket, self._key))


class _BucketBlob(Blob):
    def __init__(self, location: BucketLocation) -> None:
        self.uri = location.uri
        self.size = location.stat().size_bytes
        self._location = location

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        return self._location.read_range(offset, end) if offset < end else b""


@cache
def _client(bucket_uri: str) -> "ObjectStore":
    return from_url(bucket_uri, retry_config=RETRIES)


def _stat(meta: "ObjectMeta") -> Stat:
    """To the second, since a listing and a HEAD differ in how finely they give the time."""
    modified_ns = int(meta["last_modified"].timestamp()) * SECOND
    return Stat(meta["size"], modified_ns, (meta["e_tag"] or "").strip('"') or None)


@contextmanager
def _as_os_error(uri: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, exceptions.NotFoundError) as error:
        raise FileNotFoundError(errno.ENOENT, "No such object", uri) from error
    except exceptions.BaseError as error:
        cause = re.split(r"\n\s*Debug source", str(error))[0].strip()
        remedy = "Check the bucket's name, and the endpoint and credentials in the environment."
        raise OSError(errno.EIO, f"{' '.join(cause.split()):.400}. {remedy}", uri) from error
