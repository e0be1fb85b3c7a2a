"""Ranges of canonical files. Those from a bucket are kept on the local disk, up to a bound.

The cache is one SQLite file of equal pages, which all processes share. When it is full, the pages
that came first go first. A cache that cannot be used costs only speed.
"""

import os
import sqlite3
import threading
from contextlib import suppress
from pathlib import Path

from hflow.store import DiskLocation, Location
from hflow.store.scratch import cache_folder

PAGE_BYTES = 64 << 10
WAIT_S = 5
SET_UP = """
    PRAGMA page_size = 4096; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF; PRAGMA journal_size_limit = 4000000; PRAGMA cache_size = 64;
    CREATE TABLE IF NOT EXISTS pages (
        arrival INTEGER PRIMARY KEY, file TEXT, page INTEGER, data BLOB, UNIQUE (file, page)
    )"""
STORED_PAGE_BYTES = PAGE_BYTES + (6 << 10)
"""With what SQLite adds to it."""

_connections = threading.local()


class RangeReader:
    def __init__(self, cache_bytes: int) -> None:
        self._most_pages = cache_bytes // STORED_PAGE_BYTES
        self._path = cache_folder() / "datasets" / "pages.sqlite"

    def read(self, file: Location, start: int, end: int, *, afresh: bool = False) -> bytes:
        """Fewer bytes where the file ends. With `afresh`, what the cache holds is replaced."""
        if isinstance(file, DiskLocation) or not self._most_pages:
            return file.read_range(start, end)
        wanted = range(start // PAGE_BYTES, -(-end // PAGE_BYTES))
        pages = {} if afresh else self._cached(file.name, wanted)
        if missing := [page for page in wanted if page not in pages]:
            run = range(missing[0], missing[-1] + 1)
            data = file.read_range(run.start * PAGE_BYTES, run.stop * PAGE_BYTES)
            fetched = {p: data[n * PAGE_BYTES : (n + 1) * PAGE_BYTES] for n, p in enumerate(run)}
            self._keep(file.name, {page: fetched[page] for page in missing})
            pages |= fetched
        skipped = wanted.start * PAGE_BYTES
        return b"".join(pages[page] for page in wanted)[start - skipped : end - skipped]

    def _cached(self, name: str, pages: range) -> dict[int, bytes]:
        query = "SELECT page, data FROM pages WHERE file = ? AND page >= ? AND page < ?"
        with suppress(sqlite3.Error):
            return dict(_connection(self._path).execute(query, (name, pages.start, pages.stop)))
        return {}

    def _keep(self, name: str, pages: dict[int, bytes]) -> None:
        with suppress(sqlite3.Error), _connection(self._path) as connection:
            connection.executemany(
                "INSERT OR REPLACE INTO pages (file, page, data) VALUES (?, ?, ?)",
                [(name, *page) for page in pages.items()],
            )
            connection.execute(
                "DELETE FROM pages WHERE arrival <= (SELECT max(arrival) FROM pages) - ?",
                (self._most_pages,),
            )


def _connection(path: Path) -> sqlite3.Connection:
    """One for each thread of each process."""
    known: dict[tuple[int, Path], sqlite3.Connection] = vars(_connections).setdefault("known", {})
    if (key := (os.getpid(), path)) not in known:
        connection = sqlite3.connect(path, timeout=WAIT_S)
        connection.executescript(SET_UP)
        known[key] = connection
    return known[key]
