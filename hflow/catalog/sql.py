"""Writing SQL in which users' text stays text, and reading the SQL that users wrote."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import duckdb

from hflow.catalog.records import Row
from hflow.errors import QueryError

SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": ""}


def new_connection() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=SETTINGS)
    connection.execute("SET enable_progress_bar = false; SET python_enable_replacements = false")
    return connection


@cache
def _scratch() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def literals(texts: Iterable[str]) -> str:
    """For use after IN. An empty list matches nothing."""
    return f"({', '.join(map(literal, texts)) or 'NULL'})"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: str) -> str:
    """A path that DuckDB will not take for a pattern."""
    return literal(re.sub(r"([*?[])", r"[\1]", path))


def fetch(connection: duckdb.DuckDBPyConnection, query: str, *parameters: object) -> list[Row]:
    cursor = connection.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


@contextmanager
def users_query() -> Iterator[None]:
    """Report DuckDB's complaints as the user's mistake."""
    try:
        yield
    except duckdb.Error as error:
        raise QueryError(str(error).strip()) from None


def select(connection: duckdb.DuckDBPyConnection, query: str) -> duckdb.DuckDBPyRelation:
    with users_query():
        relation = connection.sql(query)
    if relation is None:
        raise QueryError("the SQL gives no rows; end it with a SELECT")
    return relation


@cache
def names_in(expression: str) -> tuple[str, ...]:
    """The columns that one scalar expression refers to, in lower case."""
    # Only a single expression parses both bare and in brackets.
    query = f"SELECT {expression}\n; SELECT ({expression}\n)"
    (row,) = _scratch().cursor().execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    tree = json.loads(row[0])
    if tree.get("error"):
        raise QueryError(tree["error_message"])
    nodes = list(_nodes(tree))
    if any(node.get("class") in ("SUBQUERY", "WINDOW", "STAR") for node in nodes):
        raise QueryError("it may look at one episode only, with no subquery or window")
    references = (node["column_names"] for node in nodes if node.get("class") == "COLUMN_REF")
    return tuple(dict.fromkeys(".".join(parts).lower() for parts in references))


def type_of(expression: str, columns: dict[str, str | None]) -> str:
    """The type of a scalar expression over columns of these types, None being any type."""
    with users_query():
        typed = ", ".join(
            f"{f'NULL::{kind}' if kind else 'NULL'} AS {identifier(name)}"
            for name, kind in columns.items()
        )
        query = f"SELECT ({expression}\n) FROM (SELECT {typed}) WHERE ({expression}\n) IS NULL"
        return str(_scratch().cursor().sql(query).types[0])


def _nodes(tree: object) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(child)
