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
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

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
from hflow.ui.sandbox_pivots import with_values_listed

if TYPE_CHECKING:
    from hflow.curate.recipe import Selection

MOST_ROWS, LONGEST_CELL, MOST_PREVIEWED = 500, 1000, 6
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
    if not (is_one_select(sql) or _parses_as_one_select(sql := with_values_listed(sql))):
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
    shown = [[_shown(_exact(value)) for value in row] for row in rows[:MOST_ROWS]]
    more = len(rows) > MOST_ROWS
    return {"columns": relation.columns, "rows": shown, "more": more, "warnings": warnings}


def csv(catalog: Catalog, sql: str) -> dict[str, Any]:
    warnings: list[str] = []
    relation, text = catalog.reader().select(sql, on_warning=warnings.append), io.StringIO()
    write_csv(text, relation.columns, (list(map(_exact, row)) for row in relation.iter_rows()))
    return {"text": text.getvalue(), "warnings": warnings}


def manifest(catalog: Catalog, sql: str, name: str, **options: Any) -> str:
    from hflow.curate.pinning import pin

    return pin(catalog, name, _recipe(catalog, sql, **options)).reference


def preview(catalog: Catalog, sql: str, **options: Any) -> dict[str, Any]:
    from hflow.curate.pinning import follow

    draft = follow(catalog, _recipe(catalog, sql, **options))
    ids = draft.rows["episode_id"].unique()
    return {
        "episodes": len(ids),
        "spans": len(draft.rows) - draft.rows["clip"].null_count,
        "hours": sum(draft.rows["duration_s"].drop_null().to_pylist()) / 3600,
        "first": [{"episode_id": each} for each in ids[:MOST_PREVIEWED].to_pylist()],
        "left_out": Counter(draft.left_out["why"].to_pylist()).most_common(),
        "warnings": draft.warnings,
    }


def _recipe(
    catalog: Catalog, sql: str, include: list[str], distinct: bool, spans: bool
) -> "Selection":
    from hflow.curate.recipe import Selection, Spans

    if not catalog.snapshot.commit:
        raise UsageError("this workspace has no episodes yet")
    cut = Spans(padding_s=0.0, shortest_s=0.0) if spans else None
    return Selection(sql, include, [], drop_duplicates=distinct, clips=None, split=None, spans=cut)


def _parses_as_one_select(sql: str) -> bool:
    try:
        return is_one_select(sql)
    except QueryError:
        return False


def _without_semicolons(sql: str) -> str:
    """A limit makes it a subquery, which can have none."""
    text = bytearray(sql.encode())
    for offset, _ in duckdb.tokenize(sql):
        if text[offset] == ord(";"):
            text[offset] = ord(" ")
    return f"{text.decode()}\n"


def _exact(value: Any) -> Any:
    """As `plain` gives it, except that NaN and infinity stay what they are."""
    match value:
        case float():
            return value
        case list() | tuple():
            return list(map(_exact, value))
        case dict():
            return {str(key): _exact(item) for key, item in value.items()}
    return plain(value)


def _shown(value: Any) -> Any:
    """JavaScript would round a log time, and JSON has no NaN or infinity. So those are text."""
    if (
        isinstance(value, list | dict)
        or (isinstance(value, int) and abs(value) >= 2**53)
        or (isinstance(value, float) and not math.isfinite(value))
    ):
        value = json.dumps(value, ensure_ascii=False)
    is_long = isinstance(value, str) and len(value) > LONGEST_CELL
    return f"{value[:LONGEST_CELL]}…" if is_long else value


JOBS: dict[str, Callable[..., object]] = {
    job.__name__: job for job in (table, csv, manifest, preview)
}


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
