"""The sandbox's process: one SELECT, over the workspace and nothing else.

Two things hold it in. Its syntax may name no outside source, and the DuckDB that runs it is locked
away from other files, extensions and settings. A manifest's query is held in the same way.
"""

import io
import json
import math
import re
import signal
import sys
from collections.abc import Callable
from typing import Any

import duckdb

from hflow.catalog.catalog import Catalog
from hflow.catalog.database import users_query
from hflow.catalog.definition import Definition
from hflow.catalog.messages.tree import table_name
from hflow.catalog.plain_values import plain, write_csv
from hflow.catalog.reader import Reader
from hflow.catalog.syntax import (
    OWN_TABLES,
    SELF_CONTAINED_TABLES,
    function_of,
    is_one_select,
    syntax_of,
)
from hflow.errors import HflowError, QueryError, UsageError
from hflow.message_tables.cache import folder_of
from hflow.store import Store, locate

MOST_ROWS, LONGEST_CELL = 500, 1000
NOT_THE_CATALOG = re.compile(
    r"^(duckdb|pg|pragma|sqlite)_|^(current_setting|write_log|json_serialize_plan)$|[./\\]"
)
"""Names of DuckDB's own tables and functions, and of files."""


class ConfinedCatalog(Catalog):
    def __init__(self, store: Store, memory_bytes: int) -> None:
        super().__init__(store)
        self._memory_bytes = memory_bytes

    def reader(self, pipeline: Definition | None = None) -> Reader:
        reader = super().reader(pipeline)
        reader.confine([self.store.cache_of("catalog"), folder_of(self.store)], self._memory_bytes)
        return reader


def require_plain_select(sql: str) -> None:
    if not is_one_select(sql):
        raise QueryError("give one SELECT; this page's SQL can only read the catalog")
    for node in syntax_of(sql):
        if (name := function_of(node)) == "spans":
            name = table_name(node) or "what spans() is given"
            is_outside = not re.fullmatch(r"\w+", name) or bool(NOT_THE_CATALOG.search(name))
        elif name is not None:
            is_outside = name not in SELF_CONTAINED_TABLES | OWN_TABLES
        else:
            name = (node.get("table_name") or node.get("function_name") or "").lower()
            is_outside = not node.get("is_operator") and bool(NOT_THE_CATALOG.search(name))
        if is_outside:
            raise QueryError(
                f"{name} is not part of the catalog, which is all that this page reads"
            )


def table(catalog: Catalog, sql: str) -> dict[str, Any]:
    warnings: list[str] = []
    relation = catalog.reader().select(_without_semicolons(sql), on_warning=warnings.append)
    rows = relation.limit(MOST_ROWS + 1).fetchall()
    shown = [[_shown(plain(value)) for value in row] for row in rows[:MOST_ROWS]]
    more = len(rows) > MOST_ROWS
    return {"columns": relation.columns, "rows": shown, "more": more, "warnings": warnings}


def csv(catalog: Catalog, sql: str) -> str:
    relation, text = catalog.reader().select(sql), io.StringIO()
    write_csv(text, relation.columns, (list(map(plain, row)) for row in relation.iter_rows()))
    return text.getvalue()


def manifest(catalog: Catalog, sql: str, name: str, include: list[str], distinct: bool) -> str:
    from hflow.curate.pinning import pin
    from hflow.curate.recipe import Selection

    if not catalog.snapshot.commit:
        raise UsageError("this workspace has no episodes yet")
    recipe = Selection(sql, include, [], drop_duplicates=distinct, clips=None, split=None)
    return pin(catalog, name, recipe).reference


def _without_semicolons(sql: str) -> str:
    """A limit makes it a subquery, which can have none."""
    text = bytearray(sql.encode())
    for offset, _ in duckdb.tokenize(sql):
        if text[offset] == ord(";"):
            text[offset] = ord(" ")
    return f"{text.decode()}\n"


def _shown(value: Any) -> Any:
    """JavaScript would round a log time."""
    if isinstance(value, list | dict) or (isinstance(value, int) and abs(value) >= 2**53):
        value = json.dumps(value, ensure_ascii=False)
    is_long = isinstance(value, str) and len(value) > LONGEST_CELL
    return f"{value[:LONGEST_CELL]}…" if is_long else value


JOBS: dict[str, Callable[..., object]] = {"table": table, "csv": csv, "manifest": manifest}


def main() -> None:
    order = json.loads(sys.stdin.readline())
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.alarm(2 * math.ceil(order["time_s"]))  # in case its watcher is gone
    try:
        require_plain_select(order["sql"])
        catalog = ConfinedCatalog(Store(locate(order["workspace"])), order["memory_bytes"])
        with users_query():
            answer = {"result": JOBS[order["job"]](catalog, order["sql"], **order["options"])}
    except (HflowError, OSError) as error:
        answer = {"error": str(error), "is_misuse": isinstance(error, UsageError)}
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
