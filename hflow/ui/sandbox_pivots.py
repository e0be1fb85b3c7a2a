"""Lets the sandbox check a PIVOT that does not list its values.

DuckDB makes several statements of such a query, and gives no syntax tree for them. With the values
listed it is one SELECT, which names the same tables and functions.
"""

import re
from dataclasses import dataclass

import duckdb

WORD = re.compile(rb"\w+|.", re.DOTALL)
AFTER_COLUMNS = {"using", "group", "order", "limit", "offset", "union", "except", "intersect"}


@dataclass
class _Level:
    """Where the text has got to, within one pair of brackets."""

    in_pivot: bool = False
    in_columns: bool = False
    has_values: bool = False


def with_values_listed(sql: str) -> str:
    """For checking, and not for running. It only inserts text, and so can hide nothing."""
    text, levels, ends = sql.encode(), [_Level()], []
    tokens = [(offset, _word(text, offset, kind)) for offset, kind in duckdb.tokenize(sql)]
    for offset, word in [*tokens, (len(text), ";")]:
        level = levels[-1]
        if level.in_columns and (word in AFTER_COLUMNS or word in (",", ")", ";")):
            ends += [offset] * (not level.has_values)
            level.in_columns, level.has_values = word == ",", False
        if word in ("(", "["):
            levels.append(_Level())
        elif word in (")", "]") and levels[1:]:
            levels.pop()
        elif word in ("pivot", "pivot_wider"):
            level.in_pivot = True
        elif word == "on" and level.in_pivot:
            level.in_pivot, level.in_columns = False, True
        elif word == "in" and level.in_columns:
            level.has_values = True
    parts = (text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))
    return b"\nIN (NULL) ".join(parts).decode()


def _word(text: bytes, offset: int, kind: duckdb.token_type) -> str:
    """A keyword or a mark, in lower case. Any other token gives none."""
    is_plain = kind in (duckdb.token_type.keyword, duckdb.token_type.operator)
    found = WORD.match(text, offset) if is_plain else None
    return found[0].decode(errors="replace").lower() if found else ""
