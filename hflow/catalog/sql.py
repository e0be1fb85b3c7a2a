"""Writing SQL in which users' text stays text, and running it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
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
