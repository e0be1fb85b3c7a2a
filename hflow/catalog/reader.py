"""Queries over one snapshot. A view is set up only when a query mentions it.

DuckDB does not leave out joins whose columns go unused, so `episodes` is written anew for each
query, with just the columns that the query names.
"""

import copy
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import duckdb

from hflow.catalog.definition import Definition
from hflow.catalog.log import Snapshot
from hflow.catalog.records import Row
from hflow.catalog.sql import catalog_query, literal, new_connection, unpatterned, users_query
from hflow.catalog.syntax import columns_named
from hflow.catalog.views import MACROS, Views
from hflow.errors import QueryError
from hflow.store import Store

WORD = re.compile(r"(?:stored\.)?\w+")


class Reader:
    def __init__(
        self,
        store: Store,
        snapshot: Snapshot,
        pipeline: Definition | None,
        only: Collection[str] | None = None,
    ) -> None:
        self._views = Views(store, copy.deepcopy(snapshot), pipeline, store.cached, only)
        self._connection = new_connection()
        self._connection.execute(f"CREATE SCHEMA stored; {MACROS}")
        self._created: set[str] = set()
        self._scopes = 0

    def fetch(self, query: str, *parameters: object) -> list[Row]:
        """The rows of a query of our own."""
        return list(self.stream(query, *parameters))

    def stream(self, query: str, *parameters: object) -> Iterator[Row]:
        with catalog_query():
            self._create_views_for(query)
            cursor = self._connection.cursor().execute(query, parameters)
            names = [column[0] for column in cursor.description]
            while rows := cursor.fetchmany(10_000):
                yield from (dict(zip(names, row, strict=True)) for row in rows)

    def select(self, query: str) -> duckdb.DuckDBPyRelation:
        """A user's query. It stays valid until this reader is given another."""
        with catalog_query():
            self._create_views_for(query)
        try:
            relation = self._connection.sql(query)
        except (duckdb.BinderException, duckdb.CatalogException):
            with users_query():  # with all names there, the error can suggest the right one
                relation = self.connection().sql(query)
        except duckdb.Error as error:
            raise QueryError(str(error).strip()) from None
        if relation is None:
            raise QueryError("the SQL gives no rows; end it with a SELECT")
        return relation

    def connection(self) -> duckdb.DuckDBPyConnection:
        """With every view, whole."""
        self._created.discard("episodes")
        with catalog_query():
            self._create(self._views.names, None)
        return self._connection

    def confine(self, folder: Path, memory_bytes: int) -> None:
        """For good: no file outside the folder, no extension, and no change of settings."""
        inside = f"{folder}/"
        self._connection.execute(f"""
            SET allowed_directories = [{literal(inside)}, {literal(unpatterned(inside))}];
            SET memory_limit = '{memory_bytes}B';
            SET autoload_known_extensions = false;
            SET enable_external_access = false;
            SET lock_configuration = true""")

    def settle_statuses(self) -> None:
        """Judge the gates now and keep the outcome, for a caller with several queries to ask."""
        with catalog_query():
            self._create(["stored.statuses"], None)
            self._connection.execute("""
                CREATE TABLE stored.settled_statuses AS FROM stored.statuses;
                CREATE OR REPLACE VIEW stored.statuses AS FROM stored.settled_statuses""")

    def among(self, column: str, values: Iterable[str] | None) -> str:
        """A condition that holds for any number of values, or for all if there is no list."""
        if values is None:
            return "true"
        import pyarrow as pa

        self._scopes += 1
        listed = pa.table({"value": pa.array(list(values), pa.utf8())})
        self._connection.from_arrow(listed).create(f"scope_{self._scopes}")
        return f"{column} IN (FROM scope_{self._scopes})"

    def _create_views_for(self, query: str) -> None:
        mentioned = self._mentioned_in(query)
        if (
            not re.match(r"(?i)\W*(select|with|from)\b", query)
            or "information_schema" in query.lower()
        ):
            self.connection()
        elif "episodes" in mentioned:
            self._created.discard("episodes")
            self._create(mentioned, columns_named(query))
        else:
            self._create(mentioned, None)

    def _create(self, names: Iterable[str], columns: set[str] | None) -> None:
        for name, definition in self._views.in_order(names, columns, self._created):
            self._connection.execute(f"CREATE OR REPLACE VIEW {name} AS {definition}")
            self._created.add(name)

    def _mentioned_in(self, query: str) -> list[str]:
        return [word for word in WORD.findall(query.lower()) if word in self._views.names]


def as_plain_sql(store: Store, snapshot: Snapshot) -> str:
    """Statements that give any DuckDB the views, reading the files where they are."""
    views = Views(store, snapshot, snapshot.pipeline, lambda key: store / key)
    statements = (
        f"CREATE OR REPLACE VIEW {name} AS {definition};"
        for name, definition in views.in_order(views.names, None, set())
    )
    head = f"-- The catalog as of commit {snapshot.commit}\nCREATE SCHEMA IF NOT EXISTS stored;"
    return "\n".join([head, MACROS, *statements]) + "\n"
