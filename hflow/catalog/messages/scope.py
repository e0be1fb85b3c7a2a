"""The episodes that matter to each table of one SELECT, going by its conditions on the others.

Tables that are joined on `episode_id` share an episode in every row of the result. So a condition
on one of them alone, such as `task = 'stack'` on `episodes`, can be run first, and it limits them
all. The query itself is not changed, so whatever is not understood here costs only time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import duckdb

from hflow.catalog.messages.tree import (
    ID,
    Ctes,
    alias_of,
    column_name,
    conjuncts,
    is_plain_star,
    joined_in,
)
from hflow.catalog.syntax import BY_CHANCE, Node, nodes_in, select_of, sql_of

Scope: TypeAlias = frozenset[str] | None
"""The ids of episodes, or None for all."""
Ask: TypeAlias = Callable[[str], duckdb.DuckDBPyRelation]

BY_ORDER_OF_ROWS = {
    *("first", "last", "any_value", "arbitrary", "arg_min", "arg_max", "argmin", "argmax"),
    *("min_by", "max_by", "list", "array_agg", "string_agg", "mode"),
}
UNREPEATABLE = (
    "a LIMIT, a sample or the like may choose other episodes each time, and so did not limit the "
    "files that were read; choose episodes with an ORDER BY that ends in episode_id"
)


@dataclass(eq=False)
class _Table:
    """One of the tables in a FROM."""

    node: Node
    columns: set[str]
    """As far as they are known."""
    is_required: bool
    """Each row of the result needs a match in it, as in an inner join and unlike a LEFT JOIN."""
    is_visible: bool
    """Its columns can be named after its own join, which those of a SEMI or ANTI JOIN cannot."""
    conditions: list[Node] = field(default_factory=list)
    """Those that name no other table."""
    linked: list["_Table"] = field(default_factory=list)
    """The required tables whose episode it shares."""


class Tables:
    """The tables of one SELECT. Only its rows for the episodes in `scope` matter to the query."""

    def __init__(
        self, select: Node, ctes: Ctes, scope: Scope, ask: Ask, warn: Callable[[str], None]
    ) -> None:
        self._select, self._ctes, self._scope = select, ctes, scope
        self._ask, self._warn = ask, warn
        self._joined = joined_in(select["from_table"])
        self._own_scopes: dict[_Table, Scope] = {}

    def scopes(self) -> Iterator[tuple[Node, Scope]]:
        """The tables that read messages, each with the episodes that matter to it."""
        for position, (node, _) in enumerate(self._joined):
            if not self._ctes.can_run_early(node):
                yield node, self._scope_of(self._tables[position]) if self._tables else None

    def scope_within(self, condition: Node) -> Scope:
        """For a condition `episode_id IN (SELECT …)` of the WHERE, what matters to the subquery."""
        is_in = condition.get("subquery_type") == "ANY"
        if not is_in or condition["comparison_type"] != "COMPARE_EQUAL":
            return None
        if self._ctes.can_run_early(condition):
            return None
        table = _owner(condition["child"], self._visible, ID)
        return self._scope_of(table) if table and table.is_required else None

    @cached_property
    def _tables(self) -> list[_Table]:
        """With their conditions and links. There are none if the joins are of another kind."""
        if self._select["sample"] or not all(_is_understood(*each) for each in self._joined):
            return []
        tables: list[_Table] = []
        for node, join in self._joined:
            table, earlier = self._described(node, join), [t for t in tables if t.is_visible]
            tables.append(table)
            if join and ID in map(str.lower, join["using_columns"]):
                _link(table, next((each for each in earlier if ID in each.columns), None))
            for condition in conjuncts(join and join["condition"]):
                _place(condition, [*earlier, table], table)
        for condition in conjuncts(self._select["where_clause"]):
            _place(condition, [table for table in tables if table.is_visible], None)
        return tables

    @property
    def _visible(self) -> list[_Table]:
        return [table for table in self._tables if table.is_visible]

    def _described(self, node: Node, join: Node | None) -> _Table:
        kind = join["join_type"] if join else "INNER"
        if join and kind == "LEFT" and self._is_all_episodes(node):  # every id finds a match
            kind = "INNER" if [name.lower() for name in join["using_columns"]] == [ID] else kind
        is_required = kind in ("INNER", "SEMI") and not (join and join["ref_type"] == "ASOF")
        return _Table(node, self._columns(node), is_required, kind not in ("SEMI", "ANTI"))

    def _is_all_episodes(self, table: Node) -> bool:
        return table.get("table_name", "").lower() == "episodes" and not self._ctes.find(table)

    def _columns(self, table: Node) -> set[str]:
        if not self._ctes.can_run_early(table):
            return {ID} if self._ctes.gives_id(table) else set()
        try:
            names = self._run(select_of("FROM t") | {"from_table": table}).columns
        except duckdb.Error:  # it refers to another table
            return set()
        return set(map(str.lower, names))

    def _scope_of(self, table: _Table) -> Scope:
        """The episodes that are left by the conditions on all tables whose episode it shares."""
        group = [table] if table.is_required else list(table.linked)
        for each in group:  # which grows meanwhile
            group += [other for other in each.linked if other not in group]
        for each in group:
            if each not in self._own_scopes:
                self._own_scopes[each] = self._own_scope(each)
        scopes = [self._own_scopes[each] for each in group]
        if self._source_of_ids() in group:
            scopes.append(self._scope)
        known = [scope for scope in scopes if scope is not None]
        return frozenset.intersection(*known) if known else None

    def _own_scope(self, table: _Table) -> Scope:
        """The episodes of those of its rows that meet the conditions on it alone."""
        node, conditions = table.node, list(filter(self._is_settled, table.conditions))
        if not self._ctes.can_run_early(node):  # but conditions on its episode_id alone can
            stand_in = select_of(f"FROM (SELECT {ID} FROM stored.episodes)")["from_table"]
            node = stand_in | {"alias": alias_of(node)}
        is_unlimited = not conditions and (node is not table.node or self._is_all_episodes(node))
        if is_unlimited or ID not in table.columns or not self._is_settled(node):
            return None
        query = select_of(f"SELECT DISTINCT {ID}::VARCHAR FROM t WHERE true AND true")
        without_subqueries = [
            c for c in conditions if all("subquery" not in n for n in nodes_in(c))
        ]
        for chosen in (conditions, without_subqueries):  # one may refer to another table
            where = query["where_clause"] | {"children": query["where_clause"]["children"] + chosen}
            try:
                rows = self._run(query | {"from_table": node, "where_clause": where}).fetchall()
            except duckdb.Error:
                continue
            return frozenset(episode_id for (episode_id,) in rows)
        return None

    def _is_settled(self, part: Node) -> bool:
        """Whether it can be run now, and will give the same again in the query."""
        if not self._ctes.can_run_early(part):
            return False
        if any(_is_unrepeatable(node) for node, _ in self._ctes.reach(part)):
            self._warn(UNREPEATABLE)
            return False
        return True

    def _source_of_ids(self) -> _Table | None:
        """The table whose `episode_id` the SELECT gives, if it treats each episode by itself."""
        source = None
        for item in self._select["select_list"]:
            if is_plain_star(item):
                alias = item["relation_name"].lower()
                first = [t for t in self._visible if alias in ("", alias_of(t.node))][:1]
                source = next((table for table in first if ID in table.columns), None)
            elif column_name(item) == ID:
                source = _owner(item, self._visible, ID)
            elif all(node.get("class") != "STAR" for node in nodes_in(item)):
                continue
            break
        return None if self._mixes_episodes(source) else source

    def _mixes_episodes(self, source: _Table | None) -> bool:
        """Whether the rows that it gives for one episode of `source` depend on those of others."""
        own = [self._select[part] for part in ("select_list", "qualify", "modifiers")]
        return len(self._select["group_sets"]) > 1 or any(
            node.get("type") == "LIMIT_MODIFIER"
            or node.get("distinct_on_targets")
            or (
                node.get("class") == "WINDOW"
                and source not in (_owner(each, self._visible, ID) for each in node["partitions"])
            )
            for node in nodes_in(own, into_subqueries=False)
        )

    def _run(self, query: Node) -> duckdb.DuckDBPyRelation:
        return self._ask(sql_of(self._ctes.around(query)))


def _is_understood(table: Node, join: Node | None) -> bool:
    return (
        table["type"] != "JOIN"
        and not table["sample"]
        and (
            join is None
            or (
                join["join_type"] in ("INNER", "LEFT", "SEMI", "ANTI")
                and join["ref_type"] in ("REGULAR", "CROSS", "ASOF")
            )
        )
    )


def _place(condition: Node, tables: list[_Table], joined: _Table | None) -> None:
    """Note a condition of the WHERE, or of the ON of the table `joined`."""
    holds_in_every_row = joined is None or joined.is_required
    if condition["type"] == "COMPARE_EQUAL":
        left, right = (_owner(condition[side], tables, ID) for side in ("left", "right"))
        for one, other in ((left, right), (right, left)):
            if one and (one is joined or (holds_in_every_row and one.is_required)):
                _link(one, other)
    references = (n for n in nodes_in(condition, into_subqueries=False) if "column_names" in n)
    owners = {_owner(reference, tables) for reference in references}
    if holds_in_every_row and len(owners) == 1 and (owner := owners.pop()):
        owner.conditions.append(condition)


def _link(table: _Table, other: _Table | None) -> None:
    if other and other.is_required:
        table.linked.append(other)
        if table.is_required:
            other.linked.append(table)


def _owner(expression: Node, tables: list[_Table], column: str | None = None) -> _Table | None:
    """The table that an expression is a column of: any column, or just the one named."""
    path = [name.lower() for name in expression.get("column_names", ())]
    if len(path) == 2:
        tables = [table for table in tables if alias_of(table.node) == path[0]]
    if len(path) not in (1, 2) or column not in (None, path[-1]):
        return None
    return next((table for table in tables if path[-1] in table.columns), None)


def _is_unrepeatable(node: Node) -> bool:
    """Whether it goes by chance, or by an order of rows that leaves ties between episodes."""
    modifiers = {each["type"]: each for each in node.get("modifiers", ())}
    orders = node["orders"] if node.get("class") == "WINDOW" else None
    if "LIMIT_MODIFIER" in modifiers or any(
        m.get("distinct_on_targets") for m in modifiers.values()
    ):
        orders = modifiers.get("ORDER_MODIFIER", {}).get("orders", [])
    has_ties = orders is not None and not any(
        order["expression"].get("column_names", [""])[-1].lower() == ID for order in orders
    )
    function = node.get("function_name", "").lower()
    return has_ties or bool(node.get("sample")) or function in BY_CHANCE | BY_ORDER_OF_ROWS
