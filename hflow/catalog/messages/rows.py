"""One SELECT over the decoded files of a topic, whose types may differ between episodes."""

import re
from collections import defaultdict
from collections.abc import Iterator

from duckdb.sqltypes import DuckDBPyType

from hflow.catalog.messages.definitions import COLUMNS
from hflow.catalog.messages.scope import Ask
from hflow.catalog.messages.uses import Subject
from hflow.catalog.sql import identifier, literal, unpatterned
from hflow.errors import QueryError
from hflow.message_tables.cache import Decoded, Wanted

KEYS = ("episode_id", "log_time_ns")
NESTED = {"struct": "a struct", "list": "a list", "map": "a map"}
KINDS = {**NESTED, "varchar": "text", "blob": "bytes"}
"""By DuckDB's name for the type. Any other is a number."""
FLOAT = re.compile(r"\bFLOAT(?=[,)\[]|$)")

Examples = dict[str, dict[str, str]]
"""For the path of each field, its types, each with an episode that has it."""


def rows_of(
    subject: Subject, files: list[Decoded], wanted: Wanted, ask: Ask
) -> tuple[str, list[str]]:
    """The SELECT, and warnings about its types."""
    if not files:
        nulls = (f"NULL::{kind} AS {identifier(n)}" for n, kind in COLUMNS[subject.view].items())
        return f"SELECT {', '.join(nulls)} WHERE false", []
    selects = dict(_selects(subject, files, wanted))
    if len(selects) == 1:
        return next(iter(selects)), []
    columns = {select: _columns_of(select, ask) for select in selects}
    examples: Examples = defaultdict(dict)
    for select, episode_id in selects.items():
        for name, column_type in columns[select].items():
            for path, type_id in _types_in(name.lower(), column_type):
                examples[path].setdefault(type_id, episode_id)
    widened = (_widened(select, columns[select], examples) for select in selects)
    return " UNION ALL BY NAME ".join(widened), list(_check_kinds(subject, examples))


def _selects(subject: Subject, files: list[Decoded], wanted: Wanted) -> Iterator[tuple[str, str]]:
    """One for each set of files whose wanted columns have the same types, with an episode of it."""
    alike: dict[tuple[tuple[tuple[str, str], ...], bool], dict[str, str]] = defaultdict(dict)
    for source, layout, paths in files:
        names = {*KEYS, *wanted.names, *COLUMNS.get(subject.view, ())}
        names.update(map(str.lower, layout.fields if wanted.every_field else ()))
        for part, path in zip(layout.parts, paths, strict=True):
            columns = tuple(column for column in part.items() if column[0].lower() in names)
            alike[columns, bool(layout.with_nan)][path] = source.episode_id
    for (columns, has_nan), episode_of in alike.items():
        select = (
            f"SELECT {', '.join(identifier(name) for name, _ in columns)} FROM read_parquet("
            f"[{', '.join(literal(unpatterned(path)) for path in episode_of)}], "
            f"hive_partitioning = false, can_have_nan = {has_nan})"
        )
        yield select, min(episode_of.values())


def _columns_of(select: str, ask: Ask) -> dict[str, DuckDBPyType]:
    relation = ask(select)
    return dict(zip(relation.columns, relation.types, strict=True))


def _widened(select: str, columns: dict[str, DuckDBPyType], examples: Examples) -> str:
    """DuckDB would round integers to 32-bit floats where they share a column with those."""
    casts = [
        f"{identifier(name)}::{FLOAT.sub('DOUBLE', str(column_type))} AS {identifier(name)}"
        for name, column_type in columns.items()
        if any(
            type_id == "float" and len(examples[path]) > 1
            for path, type_id in _types_in(name.lower(), column_type)
        )
    ]
    return f"SELECT * REPLACE ({', '.join(casts)}) FROM ({select})" if casts else select


def _check_kinds(subject: Subject, examples: Examples) -> Iterator[str]:
    """Refuse a field whose values cannot share a column, and warn of one that becomes text."""
    for path, types in examples.items():
        kinds = {KINDS.get(type_id, "a number"): example for type_id, example in types.items()}
        seen = " and ".join(f"{kind} in episode {example}" for kind, example in kinds.items())
        if kinds.keys() == {"a number", "text"}:
            yield (
                f"the field {path} of {subject.topic} is {seen}. So it is text in all, in which "
                "'10' comes before '9'; TRY_CAST(… AS DOUBLE) gives the numbers."
            )
        elif len(kinds) > 1:
            raise QueryError(
                f"the field {path} of {subject.topic} is {seen}, which cannot share a column. "
                "Choose episodes of one kind by a condition, or name other fields."
            )


def _types_in(path: str, column_type: DuckDBPyType) -> Iterator[tuple[str, str]]:
    """Of a value and of everything inside it, each with its path."""
    if column_type.id != "null":
        yield path, column_type.id
    for name, child in column_type.children if column_type.id in NESTED else ():
        assert isinstance(child, DuckDBPyType)
        step = "[]" if column_type.id == "list" else f".{name.lower()}"
        yield from _types_in(path + step, child)
