"""The fields that a query may use: those that it names, or all of them."""

from collections.abc import Iterator

from hflow.catalog.messages.tree import alias_of, is_plain_star, without
from hflow.catalog.syntax import Node, nodes_in

UNNAMED = "unnamed_subquery"
"""DuckDB calls a subquery with no alias by this name, with a number after it if there are more."""


def names_in(tree: Node) -> Iterator[str]:
    """All that could be a field's name."""
    for node in nodes_in(tree):
        yield from node.get("column_names", [])[:2]  # a table's name may come first
        yield from node.get("using_columns", ())
        yield from filter(None, [node.get("relation_name")])  # as in header.*
        if "function_name" in node:  # as in effort.list_max()
            yield from node.get("qualified_name", {}).get("path", [])[:-1]


def takes_every_column(select: Node, table: Node, gives_every_column: bool) -> bool:
    """Whether columns of the table that the query does not name can make a difference.

    `gives_every_column` if every column of the SELECT's own result can.
    """
    if any(_takes_whole_rows(node, table) for node in nodes_in(without(select, "cte_map"))):
        return True
    own = without(select, "cte_map", "from_table", "modifiers")
    stars = [node for node in nodes_in(own, into_subqueries=False) if _is_star_of(node, table)]
    # ORDER BY ALL is written as a star with no pattern, and stands for the columns of the result.
    stars += [n for n in nodes_in(select["modifiers"]) if _is_star_of(n, table) and n["expr"]]
    stars += [n for n in nodes_in(without(select, "cte_map")) if _is_star_of(n, table, named=True)]
    only_passes_them_on = (
        not (gives_every_column or select["modifiers"] or select["group_expressions"])
        and select["aggregate_handling"] == "STANDARD_HANDLING"
        and all(is_plain_star(star) and star in select["select_list"] for star in stars)
    )
    return bool(stars) and not only_passes_them_on


def _takes_whole_rows(node: Node, table: Node) -> bool:
    names = node.get("column_names", ())
    return (
        node.get("ref_type") == "NATURAL"
        or node.get("class") == "POSITIONAL_REFERENCE"
        or (len(names) == 1 and _is_name_of(names[0], table))
    )


def _is_star_of(node: Node, table: Node, *, named: bool = False) -> bool:
    """With `named`, only one such as `m.*`, which reaches the table from a subquery too."""
    if node.get("class") != "STAR":
        return False
    return _is_name_of(node["relation_name"], table) if node["relation_name"] else not named


def _is_name_of(name: str, table: Node) -> bool:
    alias = alias_of(table)
    return name.lower() == alias if alias else name.lower().startswith(UNNAMED)
