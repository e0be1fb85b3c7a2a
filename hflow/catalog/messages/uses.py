"""What a query asks of the recordings: which topics, which of their fields, and in which episodes.

The walk goes from the outermost SELECT inwards. It may ask for more than the query needs, and
never for less.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hflow.catalog.messages.definitions import created_by, without_comments
from hflow.catalog.messages.fields import names_in, takes_every_column
from hflow.catalog.messages.scope import Ask, Scope, Tables
from hflow.catalog.messages.tree import (
    Ctes,
    conjuncts,
    first_argument,
    joined_in,
    table_name,
    without,
)
from hflow.catalog.syntax import Node, function_of, nodes_in, text_in, tree_of
from hflow.errors import QueryError
from hflow.message_tables.schemas import SCHEMAS_OF

CALL = re.compile(r"\bmessages\s*\(\s*'((?:[^']|'')*)'\s*\)", re.IGNORECASE)
READING = re.compile(
    r"""(?:\b(?:from|join|pivot|unpivot|copy|describe|summarize)\s|,|\bspans\s*\(\s*'?)\s*"?"""
    rf"(?:main\.)?({'|'.join(SCHEMAS_OF)})\b",
    re.IGNORECASE,
)
ONE_TOPIC = "messages() takes one topic in single quotes, as in messages('/joint_states')"


class Subject(NamedTuple):
    view: str
    """One of `messages`, `logs` and `diagnostics`."""
    topic: str | None = None
    """For `messages`."""


class Use(NamedTuple):
    """One place at which the query reads a subject."""

    subject: Subject
    scope: Scope = None
    every_field: bool = True
    most_rows: int | None = None
    """Set where any rows will do, as in `FROM messages('/imu') LIMIT 5`."""

    def covers(self, episode_id: str) -> bool:
        return self.scope is None or episode_id in self.scope


class Uses(NamedTuple):
    uses: list[Use]
    names: frozenset[str]
    """In lower case, all that could be a field's name."""
    warnings: list[str]


def uses_in(query: str, ask: Ask) -> Uses:
    try:
        tree = tree_of(query)
    except QueryError:  # only a SELECT has a tree
        return _mentioned_in(query)
    walk = _Walk(ask)
    uses = list(walk.anything(tree, Ctes()))
    return Uses(uses, frozenset(map(str.lower, names_in(tree))), walk.warnings)


def _mentioned_in(script: str) -> Uses:
    """All of each subject that it names, unless it makes something of its own by that name."""
    text = without_comments(script)
    subjects = [Subject("messages", topic.replace("''", "'")) for topic in CALL.findall(text)]
    subjects += [Subject(view.lower()) for view in READING.findall(text)]
    tables, macros = created_by(script)
    uses = [Use(each) for each in subjects if each.view not in (macros if each.topic else tables)]
    return Uses(uses, frozenset(re.findall(r"\w+", text.lower())), [])


class _Walk:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self.warnings: list[str] = []

    def anything(self, part: object, ctes: Ctes) -> Iterator[Use]:
        """A part of the tree about which nothing is known, so that all of it may be needed."""
        if isinstance(part, dict) and "cte_map" in part:
            yield from self._query(part, ctes, None, True)
        elif isinstance(part, dict) and part.get("type") in ("BASE_TABLE", "TABLE_FUNCTION"):
            yield from self._table(part, ctes, None, True)
        elif isinstance(part, dict) and part.get("subquery_type") == "EXISTS":
            yield from self._query(part["subquery"]["node"], ctes, None, False)
        elif isinstance(part, dict | list):
            for child in part.values() if isinstance(part, dict) else part:
                yield from self.anything(child, ctes)

    def _query(self, node: Node, ctes: Ctes, scope: Scope, is_whole: bool) -> Iterator[Use]:
        """Only its rows of the episodes in `scope` matter. `is_whole` if every column does."""
        ctes = ctes.inside(node)
        if node["type"] != "SELECT_NODE":
            yield from self.anything(without(node, "cte_map"), ctes)
            return
        joined = joined_in(node["from_table"])
        if any(table_name(table) == "messages" and not ctes.find(table) for table, _ in joined):
            raise QueryError(ONE_TOPIC)
        tables = Tables(node, ctes, scope, self._ask, self.warnings.append)
        for table, own in tables.scopes():
            uses = self._table(table, ctes, own, takes_every_column(node, table, is_whole))
            most_rows = _most_rows(node) if function_of(table) == "messages" else None
            yield from (use._replace(most_rows=most_rows or use.most_rows) for use in uses)
        for condition in conjuncts(node["where_clause"]):
            if (own := tables.scope_within(condition)) is None:
                yield from self.anything(condition, ctes)
            else:
                yield from self._query(condition["subquery"]["node"], ctes, own, True)
        joins = [join["condition"] for _, join in joined if join]
        rest = without(node, "cte_map", "from_table", "where_clause")
        yield from self.anything([joins, rest], ctes)

    def _table(self, table: Node, ctes: Ctes, scope: Scope, is_whole: bool) -> Iterator[Use]:
        found = ctes.find(table)
        named = found and found[0]["value"]
        is_whole = is_whole and function_of(table) != "spans"
        if ctes.renames_columns(table):
            scope, is_whole = None, True
        if view := ctes.view_of(table):
            topic = _topic_of(table) if view == "messages" else None
            yield Use(Subject(view, topic), scope, is_whole)
        elif found and named:
            yield from self._query(named["query_node"], found[1], scope, is_whole)
        elif table["type"] == "SUBQUERY":
            yield from self._query(table["subquery"]["node"], ctes, scope, is_whole)
        else:
            yield from self.anything(list(table.values()), ctes)


def _topic_of(call: Node) -> str:
    topic = text_in(first_argument(call, "topic") or {})
    if topic is None or len(call["function"]["arguments"]) > 1:
        raise QueryError(ONE_TOPIC)
    return topic


def _most_rows(select: Node) -> int | None:
    """The LIMIT of a SELECT that gives a row for each row of its one table."""
    match select:
        case {
            "modifiers": [
                {
                    "type": "LIMIT_MODIFIER",
                    "limit_type": "ROW_COUNT",
                    "limit": {"literal": {"kind": "INTEGER", "text": str(count)}},
                    "offset": None,
                }
            ],
            "from_table": {"type": "TABLE_FUNCTION", "sample": None},
            "where_clause": None,
            "group_expressions": [],
            "aggregate_handling": "STANDARD_HANDLING",
            "having": None,
            "qualify": None,
            "sample": None,
        } if count.isdecimal():
            kinds = {node.get("class") for node in nodes_in(select["select_list"])}
            return None if kinds & {"FUNCTION", "WINDOW"} else max(int(count), 1)
    return None
