"""Which fields hold people, and whom a query names."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from hflow.catalog.syntax import syntax_of
from hflow.episode.metadata import field_name
from hflow.errors import QueryError

_ROLE = (
    "annotator|author|collector|creator|demonstrator|email|employee|inspector|labell?er|owner|"
    "participant|person|pilot|reviewer|supervisor|technician|(?:tele)?operator|user|wearer|worker"
)
_NAME = "(?:(?:first|last|full|given|family|user|sur|nick)_?name)"
PERSONAL = re.compile(
    r"(?!(?:has|is|n|num)_)"
    rf"(?:.*_)?(?:(?:{_ROLE})s?(?:_?(?:name|id|login|initials)s?)?|{_NAME}|subject_(?:name|id)"
    r"|(?<!group)(?:[a-z]+ed|made|done|run|shot|taken|written)(?<!sorted)(?<!caused)_by)(?:_\d+)?"
)
MACHINE = re.compile(r"(?:.*_)?host(?:_?name)?")
TESTS = re.compile(r"!?~~.*|.*(contains|_with|prefix|suffix|like_escape|_match(es)?|_has(_any)?)")
"""DuckDB's functions that compare text."""

Node = dict[Any, Any]


def is_personal(field: str, further: Collection[str] = ()) -> bool:
    name = field_name(field)
    return name in further or bool(PERSONAL.fullmatch(name))


def is_machine(field: str) -> bool:
    return bool(MACHINE.fullmatch(field_name(field)))


def people_named_in(sql: str, further: Collection[str]) -> set[str]:
    """The texts that a query, or one expression, compares a person's field with."""
    people: set[str] = set()
    for node in _syntax(sql) or _syntax(f"SELECT {sql}\n"):
        is_test = node.get("class") == "FUNCTION" and TESTS.fullmatch(node["function_name"])
        if is_test or str(node.get("comparison_type", node.get("type"))).startswith("COMPARE_"):
            sides = _operands(node)
            others = [side for side in sides if not _reads_a_person(side, further)]
            if len(others) < len(sides):
                people.update(text for side in others for text in _texts(side))
    return people


def _syntax(sql: str) -> list[Node]:
    try:
        return syntax_of(sql)
    except QueryError:
        return []


def _operands(node: Node) -> list[Node]:
    """The expressions directly below a node, a subquery's conditions aside."""
    found: list[Node] = []
    for value in (value for key, value in node.items() if key != "where_clause"):
        child = dict(enumerate(value)) if isinstance(value, list) else value
        if isinstance(child, dict):
            found += [child] if "class" in child else _operands(child)
    return found


def _reads_a_person(node: Node, further: Collection[str]) -> bool:
    """As do operator, lower(e.operator) and metadata['operator']."""
    if node["class"] == "COLUMN_REF":
        return is_personal(node["column_names"][-1], further)
    operands = _operands(node)
    if node.get("type") == "ARRAY_EXTRACT":
        return any(is_personal(key, further) for key in _texts(operands[-1]))
    return node["class"] != "CASE" and any(_reads_a_person(each, further) for each in operands)


def _texts(node: Node) -> Iterator[str]:
    if node["class"] == "CONSTANT":
        literal = node.get("literal", {})
        if literal.get("kind") == "STRING":
            yield literal["text"]
    elif not (node["class"] == "FUNCTION" and node["function_name"].startswith("read_")):
        for operand in _operands(node):
            yield from _texts(operand)
