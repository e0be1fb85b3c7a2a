"""Writing SQL in which users' text stays text, and reading the SQL that users wrote."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import duckdb

from hflow.errors import QueryError, WorkspaceError

SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": ""}
CATALOG_FILE = re.compile(r"/[0-9a-f]{32}\.parquet")


def new_connection() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=SETTINGS)
    connection.execute("SET python_enable_replacements = false; SET parquet_metadata_cache = true")
    with suppress(duckdb.InvalidInputException):  # Jupyter without ipywidgets has none to turn off
        connection.execute("SET enable_progress_bar = false")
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


def unpatterned(path: str) -> str:
    """A pattern that fits this path alone."""
    return re.sub(r"([*?[])", r"[\1]", path)


def rows_of_files(files: Sequence[tuple[str, int]]) -> str:
    """A query for the rows of Parquet files, given with the commits that added them."""
    places = (literal(unpatterned(place)) for place, _ in files)
    added_by = f"{[commit for _, commit in files]}[file_index::BIGINT + 1]"
    return (
        f'SELECT * REPLACE (coalesce("commit", {added_by}) AS "commit") '
        f"FROM read_parquet([{', '.join(places)}], hive_partitioning = false)"
    )


def least_reachable(edges: str) -> str:
    """A query for each `node` of a graph, with the `lowest` node that it is connected to.

    `edges` is a query for pairs of nodes.
    """
    return f"""
        WITH RECURSIVE links AS MATERIALIZED (
            SELECT unnest([a, b]) AS node, unnest([b, a]) AS other FROM ({edges}) AS edges(a, b)
        ), reached(node, lowest) USING KEY (node) AS (
            SELECT DISTINCT node, node FROM links
            UNION ALL
            SELECT links.other, min(changed.lowest)
            FROM reached changed JOIN links USING (node)
            JOIN recurring.reached known ON known.node = links.other
            WHERE changed.lowest < known.lowest GROUP BY links.other
        )
        SELECT * FROM reached"""


def latest(view: str, rank: str = '"commit"') -> str:
    """A query for each episode's row of highest rank. It is quick where most have only one."""
    return f"""
        SELECT * FROM {view} AS each ANTI JOIN (
            SELECT episode_id AS id, max({rank}) AS best FROM {view} GROUP BY 1 HAVING count(*) > 1
        ) ON episode_id = id AND {rank} < best"""


@contextmanager
def catalog_query() -> Iterator[None]:
    """Tell an unreadable file, and Ctrl-C, from DuckDB's other errors."""
    try:
        yield
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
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
def users_query() -> Iterator[None]:
    """Report DuckDB's complaints as the user's mistake."""
    try:
        with catalog_query():
            yield
    except duckdb.Error as error:
        raise QueryError(str(error).strip()) from None


def syntax_of(sql: str) -> list[dict[str, Any]]:
    """Every node of the syntax trees of some SELECT statements, parents first."""
    tree = json.loads(_call("json_serialize_sql", sql))
    if tree.get("error"):
        raise QueryError(tree["error_message"])
    return list(_nodes(tree))


@cache
def conjuncts_of(expression: str) -> tuple[str, ...]:
    """The conditions that AND joins at the top of an expression."""
    tree, *_ = syntax_of(f"SELECT {expression}\n")
    selected = tree["statements"][0]["node"]["select_list"]
    if selected[0]["type"] != "CONJUNCTION_AND":
        return (expression,)
    parts = []
    for child in selected[0]["children"]:
        selected[0] = child
        parts.append(_call("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT "))
    return tuple(parts)


def columns_named(query: str) -> set[str] | None:
    """The words that could name a column, or None if the query may use others too."""
    try:
        nodes = syntax_of(query)
    except QueryError:
        return None
    tables = [node for node in nodes if node.get("table_name", "").lower() == "episodes"]
    whole_rows = {"episodes", *(table["alias"].lower() for table in tables if table["alias"])}
    for node in nodes:
        if (
            node.get("class") in ("STAR", "POSITIONAL_REFERENCE")
            or node.get("type") in ("PIVOT", "SHOW_REF")
            or node.get("ref_type") == "NATURAL"
            or node.get("column_name_alias")
            or node.get("column_names", [""])[-1].lower() in whole_rows
        ):
            return None
    return set(re.findall(r"\w+", query.lower())) if tables else None


@cache
def names_in(expression: str) -> tuple[str, ...]:
    """The columns that one scalar expression refers to, in lower case."""
    # Only a single expression parses both bare and in brackets.
    nodes = syntax_of(f"SELECT {expression}\n; SELECT ({expression}\n)")
    if any(node.get("class") in ("SUBQUERY", "WINDOW", "STAR") for node in nodes):
        raise QueryError("it may look at one episode only, with no subquery or window")
    references = (node["column_names"] for node in nodes if node.get("class") == "COLUMN_REF")
    return tuple(dict.fromkeys(".".join(parts).lower() for parts in references))


@cache
def type_of(expression: str, columns: tuple[tuple[str, str | None], ...]) -> str:
    """The type of a scalar expression over columns of these types, None being any type."""
    with users_query():
        typed = ", ".join(
            f"{f'NULL::{kind}' if kind else 'NULL'} AS {identifier(name)}" for name, kind in columns
        )
        query = f"SELECT ({expression}\n) FROM (SELECT {typed}) WHERE ({expression}\n) IS NULL"
        return str(_scratch().cursor().sql(query).types[0])


def _call(function: str, text: str) -> str:
    return str(_scratch().cursor().execute(f"SELECT {function}({literal(text)})").fetchall()[0][0])


def _nodes(tree: object) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(child)
