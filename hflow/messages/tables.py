"""Decoded messages as Arrow tables.

Types come from the schema, or from the values where it is silent. A value that does not fit its
schema is null, and values that share no type are kept as JSON text.
"""

import base64
import json
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa

from hflow.messages.shapes import (
    BOOL,
    BYTES,
    FLOAT64,
    INT64,
    UINT8,
    UINT64,
    Array,
    Map,
    Number,
    Shape,
    Struct,
    Text,
    Unknown,
)


def to_table(shape: Shape, messages: list[Any]) -> pa.Table:
    """One row per message. JSON that is not an object goes in a column called `value`."""
    if isinstance(shape, Unknown) and all(m is None or isinstance(m, dict) for m in messages):
        shape = _struct_of(messages)
    if not isinstance(shape, Struct):
        return pa.table({"value": to_array(shape, messages)})
    if not shape.fields:
        return pa.table({"rows": pa.nulls(len(messages))}).select([])
    return pa.table(_children(shape, messages))


def to_array(shape: Shape, values: list[Any]) -> pa.Array:
    match shape:
        case Number():
            return _numbers(shape, values)
        case Text():
            return pa.array([_utf8(v) if isinstance(v, str) else None for v in values], pa.string())
        case Array(element) if element == UINT8:
            blobs = [v if isinstance(v, bytes | memoryview) else None for v in values]
            return pa.array(blobs, pa.large_binary())
        case Array(element):
            return _lists(element, values)
        case Map():
            return _maps(shape, values)
        case Struct(fields) if fields:
            children = _children(shape, values)
            missing = pa.array([not isinstance(value, dict) for value in values], pa.bool_())
            return pa.StructArray.from_arrays(list(children.values()), list(children), mask=missing)
        case Struct():
            return pa.nulls(len(values))  # Parquet has no struct without fields
    return _inferred(values)


def _children(struct: Struct, values: list[Any]) -> dict[str, pa.Array]:
    rows = [value if isinstance(value, dict) else {} for value in values]
    return {
        _utf8(name): to_array(shape, [dict.get(row, name) for row in rows])
        for name, shape in struct.fields.items()
    }


def _numbers(number: Number, values: list[Any]) -> pa.Array:
    dtype = np.dtype(number.code)
    fitting: list[Any]
    if dtype.kind == "b":
        fitting = [value if isinstance(value, bool) else None for value in values]
    elif dtype.kind == "f":
        fitting = [float(value) if isinstance(value, int | float) else None for value in values]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        fitting = [
            int(v) if isinstance(v, int | float) and low <= v <= high and v == int(v) else None
            for v in values
        ]
    return pa.array(fitting, pa.from_numpy_dtype(dtype))


def _lists(element: Shape, values: list[Any]) -> pa.Array:
    missing = [not isinstance(value, list | np.ndarray) for value in values]
    lists = [value for value, absent in zip(values, missing, strict=True) if not absent]
    if isinstance(element, Number) and lists and all(isinstance(v, np.ndarray) for v in lists):
        flat = pa.array(np.concatenate(lists))
    else:
        plain = (each.tolist() if isinstance(each, np.ndarray) else each for each in lists)
        flat = to_array(element, list(chain.from_iterable(plain)))
    return pa.ListArray.from_arrays(
        _offsets(values, missing), flat, mask=pa.array(missing, pa.bool_())
    )


def _maps(shape: Map, values: list[Any]) -> pa.Array:
    missing = [value is None for value in values]
    keys = to_array(shape.key, [key for value in values for key in value or ()])
    items = to_array(shape.element, [value[key] for value in values for key in value or ()])
    return pa.MapArray.from_arrays(
        _offsets(values, missing), keys, items, mask=pa.array(missing, pa.bool_())
    )


def _offsets(values: list[Any], missing: list[bool]) -> pa.Array:
    lengths = (0 if absent else len(value) for value, absent in zip(values, missing, strict=True))
    return pa.array(list(accumulate(lengths, initial=0)), pa.int32())


def _inferred(values: list[Any]) -> pa.Array:
    given = [value for value in values if value is not None]
    if not given:
        return pa.nulls(len(values))
    if shape := _common_shape(given):
        return to_array(shape, values)
    return pa.array([None if v is None else json.dumps(_plain(v)) for v in values], pa.string())


def _common_shape(values: list[Any]) -> Shape | None:
    types = set(map(type, values))
    if types == {int}:
        if min(values) >= -(2**63) and max(values) < 2**63:
            return INT64
        return UINT64 if min(values) >= 0 and max(values) < 2**64 else FLOAT64
    if all(issubclass(each, dict) for each in types):
        return _struct_of(values)
    candidates: list[tuple[set[type], Shape]] = [
        ({bool}, BOOL),
        ({int, float}, FLOAT64),
        ({str}, Text()),
        ({bytes}, BYTES),
        ({list, np.ndarray}, Array(Unknown())),
    ]
    return next((shape for allowed, shape in candidates if types <= allowed), None)


def _struct_of(values: list[Any]) -> Struct:
    return Struct({name: Unknown() for value in values for name in value or ()})


def _plain(value: Any) -> Any:
    """JSON without `Fields`, in which a field called `items` would mislead the `json` module."""
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in dict.items(value)}
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, np.ndarray):
        return value.tolist()
    return [_plain(inner) for inner in value] if isinstance(value, list) else value


def _utf8(text: object) -> str:
    """JSON can spell half of a surrogate pair, which Arrow refuses."""
    return str(text).encode(errors="backslashreplace").decode()
