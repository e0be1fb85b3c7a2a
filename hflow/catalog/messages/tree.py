"""What the tables in a query's syntax tree refer to."""

from collections.abc import Iterator
from dataclasses import dataclass

from hflow.catalog.syntax import Node, arguments_of, function_of, nodes_in, select_of, text_in
from hflow.message_tables.schemas import SCHEMAS_OF

ID = "episode_id"
STAR_OPTIONS = ("columns", "exclude_list", "qualified_exclude_list", "replace_list", "rename_list")


@dataclass(frozen=True)
class Ctes:
    """The subqueries that WITH has named at some point of a query, the earliest first.

    An entry has the name as its "key", and the subquery as its "value". Inside a recursive one,
    its own name has the value None.
    """

    entries: tuple[Node, ...] = ()

    def inside(self, query: Node) -> "Ctes":
        own = query["cte_map"]["map"]
        if query["type"] == "RECURSIVE_CTE_NODE":
            own = [*own, {"key": query["cte_name"], "value": None}]
        return Ctes((*self.entries, *own))

    def find(self, table: Node) -> "tuple[Node, Ctes] | None":
        """The one that a table refers to, with those that it can see."""
        name = None if table.get("schema_name") else table_name(table)
        places = [at for at, entry in enumerate(self.entries) if entry["key"].lower() == name]
        return (self.entries[places[-1]], Ctes(self.entries[: places[-1]])) if places else None

    def view_of(self, node: Node) -> str | None:
        """Which of `messages`, `logs` and `diagnostics` the node reads, if any."""
        if function_of(node) == "messages":
            return "messages"
        name = table_name(node)
        return name if name in SCHEMAS_OF and not self.find(node) else None

    def reach(self, part: object) -> "Iterator[tuple[Node, Ctes]]":
        """The nodes of a part, and of all the named subqueries that it reads."""
        for node in nodes_in(part):
            yield node, self
            if found := self.find(node):
                yield from found[1].reach(found[0])

    def can_run_early(self, part: object) -> bool:
        """Whether a part can be run by itself, before any message has been decoded."""
        return not any(ctes.view_of(node) or _is_recursion(node) for node, ctes in self.reach(part))

    def around(self, query: Node) -> Node:
        """The query with those that it reads. Each has a level, so that it sees what it saw."""
        needed = {id(node) for node, _ in self.reach(query)}
        for entry in reversed(self.entries):
            if id(entry) in needed:
                outer: Node = select_of("FROM (SELECT 1)") | {"cte_map": {"map": [entry]}}
                outer["from_table"]["subquery"]["node"], query = query, outer
        return query

    def renames_columns(self, table: Node) -> bool:
        """By their position, as `t(a, b)` does."""
        found = self.find(table)
        named = found and found[0]["value"]
        return bool(table.get("column_name_alias") or (named and named["aliases"]))

    def gives_id(self, table: Node) -> bool:
        """Whether a table that reads messages can be seen to have the column `episode_id`."""
        found = self.find(table)
        named = found and found[0]["value"]
        if self.renames_columns(table):
            return False
        if self.view_of(table) or function_of(table) == "spans":
            return True
        query = named["query_node"] if named else table.get("subquery", {}).get("node", {})
        ctes = (found[1] if found else self).inside(query) if query else self
        return any(
            column_name(item) == ID
            or (
                (is_plain_star(item) and not item["relation_name"])
                and ctes.gives_id(joined_in(query["from_table"])[0][0])
            )
            for item in query.get("select_list", ())
        )


def _is_recursion(node: Node) -> bool:
    return node.keys() == {"key", "value"} and node["value"] is None


def table_name(node: Node) -> str | None:
    """The view or named subquery that a table reads, in lower case."""
    if function_of(node) == "spans" and (hits := first_argument(node, "hits")):
        return (text_in(hits) or hits.get("column_names", [""])[-1]).lower()
    return node["table_name"].lower() if node.get("type") == "BASE_TABLE" else None


def first_argument(call: Node, name: str) -> Node | None:
    """Of a table function, whether it is given by position or by this name."""
    named = [each["expression"] for each in call["function"]["arguments"] if each["name"] == name]
    return next(iter(named or arguments_of(call)), None)


def without(node: Node, *names: str) -> Node:
    return {name: part for name, part in node.items() if name not in names}


def alias_of(table: Node) -> str:
    return str(table.get("alias") or table.get("table_name") or "").lower()


def column_name(item: Node) -> str:
    """Of an item of a SELECT, if it has a plain one."""
    return str(item["alias"] or item.get("column_names", [""])[-1]).lower()


def is_plain_star(item: Node) -> bool:
    return item["class"] == "STAR" and not any(item[option] for option in STAR_OPTIONS)


def joined_in(source: Node) -> list[tuple[Node, Node | None]]:
    """The tables of a FROM, from left to right, each with the join that adds it."""
    if source["type"] != "JOIN" or source["alias"] or source["sample"]:
        return [(source, None)]
    return [*joined_in(source["left"]), (source["right"], source)]


def conjuncts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [each for child in condition["children"] for each in conjuncts(child)]
    return [condition] if condition else []
