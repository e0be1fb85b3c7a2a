"""What a schema says about its messages, in terms that every encoding shares."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from hflow import limits

SCHEMA_FIELDS = 100_000
"""Fields in one schema once every nested type is written out."""


@dataclass(frozen=True)
class Number:
    """An integer, float or bool. `code` is its letter in both `struct` and NumPy."""

    code: str


@dataclass(frozen=True)
class Text:
    wide: bool = False


@dataclass(frozen=True)
class Unknown:
    """A value that describes itself: JSON with no schema, or a type within itself."""


@dataclass(frozen=True)
class Array:
    """Elements of one shape. Without a `length`, each message states its own."""

    element: "Shape"
    length: int | None = None


@dataclass(frozen=True)
class Map:
    key: "Shape"
    element: "Shape"


@dataclass(frozen=True, eq=False)
class Struct:
    fields: dict[str, "Shape"]

    @cached_property
    def depth(self) -> int:
        return 1 + max(map(_depth, self.fields.values()), default=0)

    @cached_property
    def field_count(self) -> int:
        nested = [inner for inner in map(innermost, self.fields.values()) if type(inner) is Struct]
        return len(self.fields) + sum(inner.field_count for inner in nested)


Shape: TypeAlias = Number | Text | Unknown | Array | Map | Struct

BOOL = Number("?")
INT8, INT16, INT32, INT64 = map(Number, "bhiq")
UINT8, UINT16, UINT32, UINT64 = map(Number, "BHIQ")
FLOAT32, FLOAT64 = map(Number, "fd")
BYTES = Array(UINT8)


def innermost(shape: Shape) -> Shape:
    """What an array or map holds in the end, or any other shape itself."""
    while isinstance(shape, Array | Map):
        shape = shape.element
    return shape


def _depth(shape: Shape) -> int:
    """Levels of structs, and of arrays directly within arrays."""
    if isinstance(shape, Array | Map):
        return isinstance(shape.element, Array) + _depth(shape.element)
    return shape.depth if isinstance(shape, Struct) else 0


def require_depth(depth: int) -> None:
    limits.require("the nesting of the schema", depth, limits.SCHEMA_DEPTH)


def bounded_struct(fields: dict[str, Shape]) -> Struct:
    """A struct that is safe to walk, or a `LimitError`."""
    struct = Struct(fields)
    require_depth(struct.depth)
    limits.require("the number of fields in the schema", struct.field_count, SCHEMA_FIELDS)
    return struct


def short_name(schema_name: str) -> str:
    """One spelling for a type: `sensor_msgs/Image`, `foxglove/CompressedVideo`."""
    parts = re.split(r"::|[/.]", schema_name.strip("./:"))
    if len(parts) > 2 and parts[-2] == "msg":
        del parts[-2]
    return "/".join(parts)
