"""A user's query: its rows, and what about it may not do what was meant."""

from collections.abc import Iterator

import pyarrow as pa

from hflow.catalog.database import users_query
from hflow.catalog.reader import Reader
from hflow.catalog.syntax import (
    BY_CHANCE,
    BY_THE_CLOCK,
    OWN_TABLES,
    SELF_CONTAINED_TABLES,
    Node,
    function_of,
    is_one_select,
    syntax_of,
)
from hflow.errors import QueryError
from hflow.progress import OnProgress

RANKINGS = {"WINDOW_ROW_NUMBER", "WINDOW_NTILE"}
ORDERINGS = ("COMPARE_LESSTHAN", "COMPARE_GREATERTHAN", "COMPARE_BETWEEN")
MINDFUL_OF_NULL = (
    *("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_COALESCE"),
    *("COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM"),
)


class Query:
    def __init__(self, sql: str) -> None:
        if not is_one_select(sql):
            raise QueryError("the query must be one SELECT, since a rebuild runs it again")
        self._sql, self._nodes = sql, syntax_of(sql)
        self._noted: list[str] = []

    def run(self, reader: Reader, on_progress: OnProgress | None = None) -> pa.Table:
        with users_query():
            return reader.select(self._sql, on_progress, self._noted.append).to_arrow_table()

    def columns_at_risk(self) -> set[str]:
        """The columns that it names, less those whose NULLs it sees to."""
        minded = {
            _column(operand)
            for node in self._nodes
            if node.get("type") in MINDFUL_OF_NULL
            for operand in _operands(node)
        }
        return set(filter(None, map(_column, self._nodes))) - minded

    def warnings(self) -> list[str]:
        causes = dict.fromkeys(cause for node in self._nodes for cause in _unrepeatable(node))
        versions = dict.fromkeys(name for node in self._nodes for name in _ordered_versions(node))
        return (
            [f"a rebuild may select other episodes, since {cause}" for cause in causes]
            + [
                f"{name} is compared as text, in which '1.10' comes before '1.9'; "
                f"write as_version({name}) >= as_version('1.9')"
                for name in versions
            ]
            + self._noted
        )


def _unrepeatable(node: Node) -> Iterator[str]:
    name = node.get("function_name", "").lower() or _column(node)
    if name in BY_THE_CLOCK:
        yield f"{name} reads the clock; write the date out"
    if name in BY_CHANCE and "function_name" in node:
        yield f"{name}() goes by chance; use md5(episode_id)"
    if node.get("sample"):
        seeded = "even a seeded sample follows the order of rows, which can vary"
        cause = seeded if node["sample"]["repeatable"] else "the sample has no seed"
        yield f"{cause}; use ORDER BY md5(episode_id) LIMIT n"
    modifiers = {modifier["type"] for modifier in node.get("modifiers", ())}
    if "LIMIT_MODIFIER" in modifiers and "ORDER_MODIFIER" not in modifiers:
        yield "a LIMIT has no ORDER BY; order by something that ends in episode_id"
    if node.get("class") == "WINDOW" and node["type"] in RANKINGS and not node["orders"]:
        yield f"{name}() has no ORDER BY; order by something that ends in episode_id"
    if outside := _outside_source(node):
        yield f"it reads {outside}, which the manifest does not pin; record labels instead"


def _outside_source(node: Node) -> str | None:
    if function := function_of(node):
        return None if function in SELF_CONTAINED_TABLES | OWN_TABLES else f"{function}(...)"
    table = node.get("table_name", "")
    return repr(table) if "." in table or "/" in table else None


def _ordered_versions(node: Node) -> list[str]:
    if not str(node.get("type")).startswith(ORDERINGS):
        return []
    names = filter(None, map(_column, _operands(node)))
    return [name for name in names if name.endswith("_version")]


def _operands(node: Node) -> list[Node]:
    """With any casts taken off."""
    sides = [node[side] for side in ("left", "right", "input") if side in node]
    return [operand.get("child") or operand for operand in (*sides, *node.get("children", ()))]


def _column(node: Node) -> str | None:
    return node["column_names"][-1].lower() if node.get("class") == "COLUMN_REF" else None
