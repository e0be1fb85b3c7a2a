"""What a query asks of the recordings: which topics, which of their fields, and in which episodes.

The walk goes from the outermost SELECT inwards. It may ask for more than the query needs, and
never for less.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hflow.catalog.messages.scope import Ask, Scope, Tables
from hflow.catalog.messages.tree import Ctes, alias_of, conjuncts, is_plain_star, joined_in
from hflow.catalog.syntax import Node, arguments_of, function_of, nodes_in, text_in, tree_of
from hflow.errors import QueryError
from hflow.message_tables.schemas import SCHEMAS_OF

CALL = re.compile(r"\bmessages\s*\(\s*'((?:[^']|'')*)'\s*\)", re.IGNORECASE)
READING = re.compile(
    rf'\b(?:from|join|pivot|unpivot|copy)\s+"?({"|".join(SCHEMAS_OF)})\b', re.IGNORECASE
)


class Subject(NamedTuple):
    view: str
    """ "messages", "logs" or "diagnostics"."""
    topic: str | None = None


class Use(NamedTuple):
    subject: Subject
    scope: Scope = None
    every_field: bool = True
    most_rows: int | None = None
    """Set where any rows will do, as in `FROM messages('/imu') LIMIT 5`."""


class Uses(NamedTuple):
    uses: list[Use]
    names: frozenset[str]
    """In lower case, all that could be a field's name."""
    warnings: list[str]


def uses_in(query: str, ask: Ask) -> Uses:
    try:
        tree = tree_of(query)
    except QueryError:  # only a SELECT has a tree, and so the rest get all that they mention
        subjects = [Subject("messages", text.replace("''", "'")) for text in CALL.findall(query)]
        subjects += [Subject(view.lower()) for view in READING.findall(query)]
        return Uses(list(map(Use, subjects)), frozenset(re.findall(r"\w+", query.lower())), [])
    walk = _Walk(ask)
    uses = list(walk.anything(tree, Ctes()))
    return Uses(
        uses, frozenset(map(str.lower, _names_in(tree))), list(dict.fromkeys(walk.warnings))
    )


def _names_in(tree: Node) -> Iterator[str]:
    for node in nodes_in(tree):
        yield from node.get("column_names", [])[:2]  # a table's name may come first
        yield from node.get("using_columns", ())
        yield from filter(None, [node.get("relation_name")])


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
            yield from self.anything(_without(node, "cte_map"), ctes)
            return
        tables = Tables(node, ctes, scope, self._ask, self.warnings.append)
        for table, own in tables.scopes():
            uses = self._table(table, ctes, own, _takes_every_column(node, table, is_whole))
            most_rows = _most_rows(node) if function_of(table) == "messages" else None
            yield from (use._replace(most_rows=most_rows or use.most_rows) for use in uses)
        for condition in conjuncts(node["where_clause"]):
            if (own := tables.scope_within(condition)) is None:
                yield from self.anything(condition, ctes)
            else:
                yield from self._query(condition["subquery"]["node"], ctes, own, True)
        joins = [join["condition"] for _, join in joined_in(node["from_table"]) if join]
        rest = _without(node, "cte_map", "from_table", "where_clause")
        yield from self.anything([joins, rest], ctes)

    def _table(self, table: Node, ctes: Ctes, scope: Scope, is_whole: bool) -> Iterator[Use]:
        found = ctes.find(table)
        named = found and found[0]["value"]
        is_whole = is_whole and function_of(table) != "spans"
        if table.get("column_name_alias") or (named and named["aliases"]):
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


def _without(node: Node, *names: str) -> Node:
    return {name: part for name, part in node.items() if name not in names}


def _topic_of(call: Node) -> str:
    arguments = arguments_of(call)
    if len(arguments) != 1 or (topic := text_in(arguments[0])) is None:
        raise QueryError(
            "messages() takes one topic in single quotes, as in messages('/joint_states')"
        )
    return topic


def _takes_every_column(select: Node, table: Node, is_whole: bool) -> bool:
    """Whether columns of the table that the query does not name can make a difference."""
    alias = alias_of(table)
    if any(
        node.get("ref_type") == "NATURAL"
        or node.get("class") == "POSITIONAL_REFERENCE"
        or [name.lower() for name in node.get("column_names", ())] == [alias]
        for node in nodes_in(_without(select, "cte_map"))
    ):
        return True
    own = _without(select, "cte_map", "from_table", "modifiers")  # ORDER BY ALL is a star too
    stars = [
        node
        for node in nodes_in(own, into_subqueries=False)
        if node.get("class") == "STAR" and node["relation_name"].lower() in ("", alias)
    ]
    only_passes_them_on = (
        not (is_whole or select["modifiers"] or select["group_expressions"])
        and select["aggregate_handling"] == "STANDARD_HANDLING"
        and all(is_plain_star(star) and star in select["select_list"] for star in stars)
    )
    return bool(stars) and not only_passes_them_on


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
