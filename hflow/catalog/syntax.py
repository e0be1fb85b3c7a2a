"""Reading the SQL that users wrote, with DuckDB's own parser."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import duckdb

from hflow.catalog.database import shared_cursor, users_query
from hflow.catalog.sql import identifier, literal
from hflow.errors import QueryError

Node = dict[str, Any]

SELF_CONTAINED_TABLES = {"unnest", "range", "generate_series", "repeat", "json_each", "json_tree"}
"""Table functions that read nothing but their arguments."""
OWN_TABLES = {"messages", "spans"}
"""Table functions that read nothing but the workspace."""
BY_CHANCE = {"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "reservoir_quantile"}
BY_THE_CLOCK = {
    *("now", "today", "ago", "transaction_timestamp", "localtime", "localtimestamp"),
    *("current_date", "current_time", "current_timestamp", "current_localtimestamp"),
    *("current_localtime", "get_current_time", "get_current_timestamp"),
}
BY_THE_ZONE = re.compile(r"to_timestamp|strptime|time(stamp)?tz|time\s*zone")


def is_one_select(sql: str) -> bool:
    with users_query():
        kinds = [statement.type for statement in shared_cursor().extract_statements(sql)]
    return kinds == [duckdb.StatementType.SELECT]


def tree_of(sql: str) -> Node:
    """The syntax of some SELECT statements."""
    tree: Node = json.loads(_call("json_serialize_sql", sql))
    if tree.get("error"):
        raise QueryError(tree["error_message"])
    return tree


def syntax_of(sql: str) -> list[Node]:
    """Every node of the syntax trees of some SELECT statements, parents first."""
    return list(nodes_in(tree_of(sql)))


def select_of(sql: str) -> Node:
    """The syntax of one SELECT."""
    select: Node = tree_of(sql)["statements"][0]["node"]
    return select


def sql_of(select: Node) -> str:
    statement = {"node": select, "named_param_map": []}
    return _call("json_deserialize_sql", json.dumps({"error": False, "statements": [statement]}))


def function_of(node: Node) -> str | None:
    """The name of the table function that a node calls."""
    is_call = node.get("type") == "TABLE_FUNCTION"
    return node["function"].get("function_name", "").lower() if is_call else None


def arguments_of(call: Node) -> list[Node]:
    """Those of a table function that are given by position."""
    return [each["expression"] for each in call["function"]["arguments"] if not each["name"]]


def text_in(expression: Node) -> str | None:
    """The text of a literal in single quotes."""
    given = expression.get("literal") or {}
    return given["text"] if given.get("kind") == "STRING" else None


@cache
def conjuncts_of(expression: str) -> tuple[str, ...]:
    """The conditions that AND joins at the top of an expression."""
    select = select_of(f"SELECT {expression}\n")
    if (whole := select["select_list"][0])["type"] != "CONJUNCTION_AND":
        return (expression,)
    parts = (sql_of(select | {"select_list": [child]}) for child in whole["children"])
    return tuple(part.removeprefix("SELECT ") for part in parts)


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


def is_repeatable(expression: str) -> bool:
    """False if it may depend on the clock, on chance or on the machine's time zone."""
    called = re.findall(r'(\w+)"?\s*\(', text := expression.lower())
    return {*BY_CHANCE, *BY_THE_CLOCK, "age"}.isdisjoint(called) and not BY_THE_ZONE.search(text)


@cache
def type_of(expression: str, columns: tuple[tuple[str, str | None], ...]) -> str:
    """The type of a scalar expression over columns of these types, None being any type."""
    with users_query():
        typed = ", ".join(
            f"{f'NULL::{kind}' if kind else 'NULL'} AS {identifier(name)}" for name, kind in columns
        )
        query = f"SELECT ({expression}\n) FROM (SELECT {typed}) WHERE ({expression}\n) IS NULL"
        return str(shared_cursor().sql(query).types[0])


def _call(function: str, text: str) -> str:
    return str(shared_cursor().execute(f"SELECT {function}({literal(text)})").fetchall()[0][0])


def nodes_in(tree: object, *, into_subqueries: bool = True) -> Iterator[Node]:
    """Parents first."""
    if isinstance(tree, dict):
        yield tree
        tree = [part for name, part in tree.items() if into_subqueries or name != "subquery"]
    for child in tree if isinstance(tree, list) else ():
        yield from nodes_in(child, into_subqueries=into_subqueries)
