"""Connections to DuckDB, and its errors as ours.

Starting a DuckDB costs more than most queries do. So a process keeps one, and each reader gets an
empty database inside it. SQL that could see or change the others gets a DuckDB of its own.
"""

import os
import re
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from hflow.errors import QueryError, WorkspaceError

Connection = duckdb.DuckDBPyConnection

DATABASES_PER_INSTANCE = 500
"""An instance remembers Parquet footers and kept rows, so it is replaced now and then."""
CATALOG_FILE = re.compile(r"/[0-9a-f]{32}\.parquet")
DERIVED_FILE = re.compile(r"""["'](/.*?/catalog/derived)/parts/""")
CACHED_FILE = re.compile(r"""["'](/[^"']*/messages)(/[0-9a-f]{32}){4}\.\d+\.parquet""")


def private_connection() -> Connection:
    """To a DuckDB that nothing else uses. It spills to a temporary folder."""
    spilled = Path(tempfile.gettempdir(), f"hflow-{uuid.uuid4().hex}")
    connection = _configured(
        duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": str(spilled)}
        )
    )
    connection.execute("SET parquet_metadata_cache = true")
    return connection


class _SharedInstance:
    def __init__(self) -> None:
        self.root = private_connection()
        self._abandoned: list[str] = []
        self.databases = 0
        self.kept: set[str] = set()

    def connect(self) -> Connection:
        connection, name = _configured(self.root.cursor()), f"hflow_{uuid.uuid4().hex}"
        while self._abandoned:
            connection.execute(f"DETACH DATABASE IF EXISTS {self._abandoned.pop()}")
        connection.execute(f"ATTACH ':memory:' AS {name}; USE {name}")
        weakref.finalize(connection, self._abandoned.append, name)
        self.databases += 1
        _instance_of[connection] = self
        return connection


_instances: dict[int, _SharedInstance] = {}
"""By process, since a fork does not inherit an instance's threads."""
_instance_of: "weakref.WeakKeyDictionary[Connection, _SharedInstance]" = weakref.WeakKeyDictionary()
_lock, _keeping = threading.Lock(), threading.RLock()


def shared_cursor() -> Connection:
    """For a statement that names no table."""
    with _lock:
        return _instance().root.cursor()


def shared_connection() -> Connection:
    """To an empty database, which lasts as long as the connection or any relation made with it."""
    with _lock:
        return _instance().connect()


def discard(connection: Connection) -> None:
    """Close a shared connection, and free its tables without waiting for the next to be made."""
    ((name,),) = connection.execute("SELECT current_database()").fetchall()
    connection.execute(f"USE memory; DETACH {name}")
    connection.close()


def kept_rows(connection: Connection, key: str, query: Callable[[], str]) -> str:
    """A query for the same rows, from a table that all shared connections of the instance read.

    `query` is called only the first time for a `key`, which must stand for all that decides them.
    """
    kept, table = _instance_of[connection].kept, f"memory.main.kept_{key}"
    with _keeping:
        if key not in kept:
            connection.execute(f"CREATE OR REPLACE TABLE {table} AS {query()}")
            kept.add(key)
    return f"FROM {table}"


def _instance() -> _SharedInstance:
    instance = _instances.get(os.getpid())
    if instance is None or instance.databases + len(instance.kept) >= DATABASES_PER_INSTANCE:
        instance = _instances[os.getpid()] = _SharedInstance()
    return instance


def _configured(connection: Connection) -> Connection:
    connection.execute("SET python_enable_replacements = false")
    with suppress(duckdb.InvalidInputException):  # Jupyter without ipywidgets has none to turn off
        connection.execute("SET enable_progress_bar = false")
    return connection


@contextmanager
def catalog_query() -> Iterator[None]:
    """Tell an unreadable file, and Ctrl-C, from DuckDB's other errors."""
    try:
        yield
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        if cached := CACHED_FILE.search(str(error)):
            raise WorkspaceError(
                f"a file of decoded messages cannot be read ({cause}). "
                f"Delete the cache {cached[1]}, and run the query again."
            ) from error
        if derived := DERIVED_FILE.search(str(error)):
            raise WorkspaceError(
                f"a file of the derived table cannot be read ({cause}). "
                f"Delete the folder {derived[1]}: the log holds all that it did."
            ) from error
        # Only its Parquet decoder fails with no particular kind of error.
        if type(error) is not duckdb.Error and not CATALOG_FILE.search(cause):
            raise
        raise WorkspaceError(
            f"a catalog file cannot be read ({cause}). "
            "`hflow doctor` says which; restore it from a backup or copy of the workspace."
        ) from error
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


@contextmanager
def users_query(hints: Sequence[str] = ()) -> Iterator[None]:
    """Report DuckDB's complaints as the user's mistake. `hints` help with an unknown name."""
    try:
        with catalog_query():
            yield
    except duckdb.Error as error:
        lines = [str(error).strip(), *(hints if isinstance(error, duckdb.BinderException) else ())]
        raise QueryError("\n".join(lines)) from None
