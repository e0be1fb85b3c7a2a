"""The obstore client for a bucket, and what its failures mean.

Endpoints and credentials come from `settings`.
"""

import errno
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from obstore import exceptions
from obstore.store import from_url

from hflow.errors import StoreError, UsageError
from hflow.store.settings import from_environment, overrides_for

if TYPE_CHECKING:
    from obstore.store import ClientConfig, ObjectStore, RetryConfig

RETRIES: "RetryConfig" = {"max_retries": 10, "retry_timeout": timedelta(seconds=20)}
SILENCE_S = 120
SLOW_TRIES = 3
CONNECTION: "ClientConfig" = {
    "allow_http": True,  # used only for an endpoint that is given as http://
    "timeout": timedelta(days=1),  # this covers a whole download, so only silence may end one
    "read_timeout": timedelta(seconds=SILENCE_S),
}
DENIED = re.compile(r"status code: 40[13]|Token|credential", re.IGNORECASE)
NO_BUCKET = re.compile(r"NoSuchBucket|ContainerNotFound")
ARCHIVED = re.compile(r"InvalidObjectState|BlobArchived|BlobBeingRehydrated")
ODD_KEY = re.compile(r'invalid path: .*?"(.*?)"', re.IGNORECASE | re.DOTALL)

Result = TypeVar("Result")
_making_a_client = threading.Lock()


class UnavailableError(StoreError):
    """The store or the way to it has failed, so another try may succeed."""


class OddKeyError(StoreError):
    """A listing met a key that obstore cannot parse."""


def patiently(attempt: Callable[[], Result]) -> Result:
    """Repeat a transfer that failed late. obstore retries only early in a request's life."""
    for _ in range(SLOW_TRIES - 1):
        started = time.monotonic()
        try:
            return attempt()
        except UnavailableError:
            if time.monotonic() - started < RETRIES["retry_timeout"].total_seconds():
                raise
    return attempt()


@contextmanager
def client_for(uri: str) -> Iterator["ObjectStore"]:
    """What is wrong with one object raises OSError, and with the whole store, StoreError."""
    bucket = "/".join(uri.split("/")[:3])
    if _first_user() != os.getpid():  # obstore's threads do not survive a fork, and it would hang
        raise StoreError(
            f"{bucket}: this process was forked from one that had used a bucket. "
            'Start it by "spawn" instead, as in DataLoader(multiprocessing_context="spawn").'
        )
    settings, overrides = from_environment().items(), overrides_for(uri).items()
    try:
        yield _client(bucket, frozenset(settings), frozenset(overrides))
    except (FileNotFoundError, exceptions.BaseError) as error:
        raise _explained(error, uri, bucket) from error
    except ValueError as error:
        raise UsageError(f"{uri}: {_cause(error)}") from error


@cache
def _first_user() -> int:
    return os.getpid()


@lru_cache(maxsize=16)
def _client(
    bucket: str, settings: frozenset[tuple[str, str]], overrides: frozenset[tuple[str, str | None]]
) -> "ObjectStore":
    """obstore reads the settings itself, but only once: new ones need a new client.

    It cannot be told to pass over one, so those are hidden from it, though not from `os.environ`.
    """
    config: Any = {name.lower(): value for name, value in overrides if value is not None}
    hidden = {name: value for name, value in settings if name in dict(overrides)}
    with _making_a_client:
        try:
            for name in hidden:
                os.unsetenv(name)
            return from_url(bucket, config=config, retry_config=RETRIES, client_options=CONNECTION)
        finally:
            for name, value in hidden.items():
                os.putenv(name, value)


def _explained(error: Exception, uri: str, bucket: str) -> Exception:
    cause = _cause(error)
    if NO_BUCKET.search(cause):
        return UsageError(f"{bucket}: there is no such bucket. Check its name, or create it.")
    if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
        return FileNotFoundError(errno.ENOENT, "No such object", uri)
    if cause.startswith("status code: 501"):
        return StoreError(f"{bucket}: the store has no conditional put ({cause}). Use another.")
    if odd := ODD_KEY.search(str(error)):
        return OddKeyError(f"{uri} cannot be listed, because of the key {odd[1]!r}. Rename that.")
    if ARCHIVED.search(cause):
        why = f"it is archived ({cause}). Restore it from its storage class, and try again."
        return PermissionError(errno.EACCES, why, uri)
    if "RequestTimeTooSkewed" in cause:
        return StoreError(f"{bucket}: this machine's clock is too far off ({cause}). Set it.")
    if DENIED.search(cause):
        why = f"access is denied ({cause}). Check the credentials in {_settings_of(uri)}."
        if isinstance(error, exceptions.PermissionDeniedError):
            return PermissionError(errno.EACCES, why, uri)
        return StoreError(f"{uri}: {why}")
    return UnavailableError(
        f"{bucket}: the store cannot be used ({cause}). "
        f"Check that it is up, and the endpoint and region in {_settings_of(uri)}, and try again."
    )


def _settings_of(uri: str) -> str:
    return "its Connection" if overrides_for(uri) else "the environment"


def _cause(error: Exception) -> str:
    """The gist of a message that spells out the request, the retries and the whole answer."""
    text = str(error).partition("\n\nDebug source")[0]
    if status := re.search(r"status code: (\d+)([\w ]*)", text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        return f"status code: {status[1]} {code[1] if code else status[2].strip()}"
    host = re.search(r"https?://[^/ ]+", text)
    gist = " ".join(text.rpartition(" - ")[2].split())
    return f"{host[0]}: {gist:.200}" if host else f"{gist:.200}"
