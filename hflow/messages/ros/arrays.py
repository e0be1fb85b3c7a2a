"""Arrow arrays from a matrix of payloads that share a layout, with no message read by itself."""

from typing import Any

import numpy as np
import pyarrow as pa

from hflow.messages.ros.layouts import Matrix, MessageLayout
from hflow.messages.shapes import Array, Number, Shape, Struct, Text
from hflow.messages.tables import to_array


def field_arrays(layout: MessageLayout, matrix: Matrix, shape: Struct) -> dict[str, pa.Array]:
    """Of the fields that `shape` has, which may be fewer than the layout's."""
    places, order = layout.places, layout.order
    return {name: _array(each, places[name], matrix, order) for name, each in shape.fields.items()}


def _array(shape: Shape, place: Any, matrix: Matrix, order: str) -> pa.Array:
    """`place` is what `MessageLayout.places` holds for a value of that shape."""
    count = len(matrix)
    match shape:
        case Number(code):
            return _numbers(matrix[:, place], code, order)
        case Text(wide):
            return _texts(matrix[:, place], order if wide else None)
        case Array(Number("B")):
            blobs = np.ascontiguousarray(matrix[:, place])
            offsets = np.arange(count + 1, dtype=np.int64) * blobs.shape[1]
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(blobs.tobytes())]
            return pa.Array.from_buffers(pa.large_binary(), count, buffers)
        case Array(Number(code)):
            return _lists(_numbers(matrix[:, place], code, order), count)
        case Array(element) if place:
            elements = pa.concat_arrays([_array(element, each, matrix, order) for each in place])
            by_row = np.arange(len(elements)).reshape(-1, count).T.ravel()
            return _lists(elements.take(by_row), count)
        case Array(element):
            return _lists(to_array(element, []), count)
        case Struct(fields) if fields:
            children = [_array(each, place[name], matrix, order) for name, each in fields.items()]
            return pa.StructArray.from_arrays(children, list(fields))
    return pa.nulls(count)


def _numbers(stored: Matrix, code: str, order: str) -> pa.Array:
    flat = np.ascontiguousarray(stored).ravel()
    return pa.array(flat != 0 if code == "?" else flat.view(order + code).astype(code, copy=False))


def _texts(stored: Matrix, wide_order: str | None) -> pa.Array:
    def text_of(row: Matrix) -> str:
        if wide_order is None:
            return str(row.tobytes(), "utf-8", "replace")
        units = np.frombuffer(row.tobytes(), wide_order + "I")
        return units.astype("<u2").tobytes().decode("utf-16-le", "replace")

    if (stored == stored[0]).all():
        return pa.repeat(pa.scalar(text_of(stored[0]), pa.string()), len(stored))
    return pa.array(list(map(text_of, stored)), pa.string())


def _lists(elements: pa.Array, count: int) -> pa.Array:
    """`count` lists of one length."""
    offsets = np.arange(count + 1, dtype=np.int32) * (len(elements) // count)
    return pa.ListArray.from_arrays(offsets, elements)
