"""The decoder for CDR and ROS 1 channels, which reads batches by layout where it can."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.messages.columns import ColumnBlock
from hflow.messages.decoder import Decoder
from hflow.messages.paths import FieldPath
from hflow.messages.ros.cursor import Cursor
from hflow.messages.ros.definitions import resolve
from hflow.messages.ros.idl import parse_idl
from hflow.messages.ros.layouts import Layouts
from hflow.messages.ros.msg import parse_msg
from hflow.messages.shapes import Shape, Struct

if TYPE_CHECKING:
    import pyarrow


class RosDecoder(Decoder):
    _shape: Struct
    _cdr: ClassVar[bool]

    def __init__(self, schema_name: str, schema_encoding: str, schema_data: bytes) -> None:
        encoding = "cdr" if self._cdr else "ros1"
        text = schema_data.decode("utf-8-sig", "replace").rstrip("\0")
        if not schema_name:
            raise DecodeError(f"{encoding} messages cannot be read without a named schema")
        if not text.strip():
            definitions = {}
        elif schema_encoding == ("ros2msg" if self._cdr else "ros1msg"):
            definitions = parse_msg(schema_name, text)
        elif self._cdr and schema_encoding in ("ros2idl", "omgidl"):
            definitions = parse_idl(text)
        else:
            raise DecodeError(
                f"{encoding} messages cannot be read with a {schema_encoding!r} schema"
            )
        self._shape = resolve(schema_name, definitions, ros1=not self._cdr)
        self._layouts = Layouts(self._shape, self._cdr)

    def decode(self, payload: bytes) -> Any:
        return Cursor(bytes(payload), self._cdr).message(self._shape)

    def malformed(self, payloads: Sequence[bytes]) -> list[int]:
        rest = _rest(payloads, [group.rows for group in self._layouts.groups(payloads)])
        return [rest[index] for index in super().malformed([payloads[row] for row in rest])]

    def stamps(self, payloads: Sequence[bytes]) -> NDArray[np.int64]:
        stamps, done = np.zeros(len(payloads), np.int64), []
        for rows, layout, matrix in self._layouts.groups(payloads):
            stamps[rows] = layout.stamps(matrix)
            done.append(rows)
        if rest := _rest(payloads, done):
            stamps[rest] = super().stamps([payloads[row] for row in rest])
        return stamps

    def _table(self, payloads: Sequence[bytes], shape: Shape) -> "pyarrow.Table":
        import pyarrow as pa

        from hflow.messages.ros.arrays import field_arrays

        assert isinstance(shape, Struct)
        tables, done = [], []
        for rows, layout, matrix in self._layouts.groups(payloads) if shape.fields else ():
            tables.append(pa.table(field_arrays(layout, matrix, shape)))
            done.append(rows)
        if not tables:
            return super()._table(payloads, shape)
        if rest := _rest(payloads, done):
            tables.append(super()._table([payloads[row] for row in rest], shape))
            done.append(np.array(rest))
        table, rows = pa.concat_tables(tables), np.concatenate(done)
        return table if (np.diff(rows) > 0).all() else table.take(np.argsort(rows))

    def _skim(self, payload: bytes) -> Any:
        return Cursor(memoryview(payload), self._cdr).message(self._shape)

    def _blocks(self, payloads: Sequence[bytes], path: FieldPath) -> list[ColumnBlock]:
        groups = self._layouts.groups(payloads)
        blocks = [
            ColumnBlock(rows, layout.columns(matrix, path)) for rows, layout, matrix in groups
        ]
        rest = _rest(payloads, [block.rows for block in blocks])
        return blocks + self._blocks_one_by_one(((row, payloads[row]) for row in rest), path)


class CdrDecoder(RosDecoder):
    _cdr = True


class Ros1Decoder(RosDecoder):
    _cdr = False


def _rest(payloads: Sequence[bytes], done: list[NDArray[np.intp]]) -> list[int]:
    """The positions that no layout accounted for."""
    if sum(map(len, done)) == len(payloads):
        return []
    left = np.ones(len(payloads), np.bool_)
    for rows in done:
        left[rows] = False
    return [int(row) for row in np.flatnonzero(left)]
