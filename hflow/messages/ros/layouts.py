"""Reading many CDR or ROS 1 payloads at once.

Payloads of one size are stacked into a matrix. Those that agree with a traced payload in every
length prefix and every name have its layout: they are sound, and each number is at the same
offset in all of them. Any other payload is left to be read by itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.messages.columns import Columns
from hflow.messages.fields import PART_LIMIT, Fields, stamp_parts
from hflow.messages.paths import NAMING_FIELDS, FieldPath, select
from hflow.messages.ros.cursor import Cursor
from hflow.messages.shapes import Shape, Struct, Text
from hflow.units import SECOND

_MAX_PAYLOAD_BYTES = 1 << 14
"""Past this, stacking a payload costs more than stepping over its arrays."""
_MATRIX_BYTES = 1 << 18
"""Small enough to stay in the processor's cache."""
_MIN_ROWS = 4
_MAX_TRACES_PER_SIZE = 8
_MAX_SIZES = 32

Matrix = NDArray[np.uint8]
Positions = NDArray[np.intp]


class _Tracer(Cursor):
    """Reads a message in which each number is replaced by its offset in the payload."""

    def __init__(self, payload: bytes, cdr: bool) -> None:
        self.mask = np.zeros(len(payload), np.uint8)
        self.codes = bytearray(len(payload))
        self._naming = False
        super().__init__(payload, cdr)

    def _structure(self, start: int, size: int) -> None:
        self.mask[start : start + size] = 0xFF

    def _struct(self, shape: Struct) -> Fields:
        if not shape.fields:
            self._empty()
        return Fields({name: self._field(name, inner) for name, inner in shape.fields.items()})

    def _field(self, name: str, shape: Shape) -> Any:
        self._naming = name in NAMING_FIELDS
        return self._value(shape)

    def _characters(self, start: int, end: int) -> bytes | memoryview:
        if self._naming:
            self._structure(start, end - start)
        return super()._characters(start, end)

    def _number(self, code: str) -> int:
        size = self.wire.formats[code].size
        start = self._advance(size, size)
        self.codes[start] = ord(code)
        return start

    def _numbers(self, code: str, start: int, count: int) -> Any:
        self.codes[start : self._position] = code.encode() * (self._position - start)
        if code == "B":
            return np.arange(start, self._position, dtype=np.int32).data
        return range(start, self._position, self.wire.formats[code].size)


class _Locator(Cursor):
    """Reads a message in which each number, text or array of numbers is a slice of the payload."""

    def _number(self, code: str) -> slice:
        size = self.wire.formats[code].size
        return slice(self._advance(size, size), self._position)

    def _numbers(self, code: str, start: int, count: int) -> slice:
        return slice(start, self._position)

    def _value(self, shape: Shape) -> Any:
        value = super()._value(shape)
        return self._last_text if type(shape) is Text else value

    def _characters(self, start: int, end: int) -> bytes:
        self._last_text = slice(start, end)
        return b""


@dataclass
class _NumberRun:
    """Numbers of one type that are adjacent both in the payload and among the columns."""

    column: int
    offset: int
    dtype: np.dtype[Any]
    count: int = 1

    @property
    def end(self) -> int:
        return self.offset + self.count * self.dtype.itemsize

    def read(self, matrix: Matrix) -> NDArray[Any]:
        stored = matrix[:, self.offset : self.end]
        return stored != 0 if self.dtype.kind == "b" else stored.view(self.dtype)


class MessageLayout:
    """Where everything lies in one sound payload. Raises `DecodeError` for any other."""

    def __init__(self, shape: Struct, payload: bytes, cdr: bool) -> None:
        tracer = _Tracer(payload, cdr)
        self._offsets = tracer.message(shape)
        self._shape, self._payload, self._cdr = shape, payload, cdr
        self.order, self._codes, self._mask = tracer.wire.order, tracer.codes, tracer.mask
        self._structure = np.frombuffer(payload, np.uint8) & self._mask
        self._plans: dict[str, tuple[tuple[str, ...], list[_NumberRun]]] = {}

    @cached_property
    def places(self) -> Fields:
        """The message, with the slice of the payload in place of each value."""
        return _Locator(self._payload, self._cdr).message(self._shape)

    def matches(self, matrix: Matrix) -> NDArray[np.bool_]:
        """Which rows have this layout."""
        differences = matrix & self._mask
        differences ^= self._structure
        if not differences.max():
            return np.ones(len(matrix), np.bool_)
        fits: NDArray[np.bool_] = differences.max(axis=1) == 0
        return fits

    def columns(self, matrix: Matrix, path: FieldPath) -> Columns:
        if path.text not in self._plans:
            offsets = select(self._offsets, path)
            self._plans[path.text] = tuple(offsets), self._runs(list(offsets.values()))
        names, runs = self._plans[path.text]
        values = np.full((len(matrix), len(names)), np.nan)
        present = np.zeros(values.shape, np.bool_)
        with np.errstate(invalid="ignore"):  # widening a signalling NaN
            for run in runs:
                values[:, run.column : run.column + run.count] = run.read(matrix)
                present[:, run.column : run.column + run.count] = True
        return Columns(names, values, present)

    def stamps(self, matrix: Matrix) -> NDArray[np.int64]:
        offsets = stamp_parts(self._offsets) or ()
        runs = [self._run(0, offset) for offset in offsets if isinstance(offset, int)]
        if len(runs) < 2 or any(run.dtype.kind not in "iu" for run in runs):
            return np.zeros(len(matrix), np.int64)
        seconds, nanoseconds = parts = [run.read(matrix)[:, 0] for run in runs]
        stamps = seconds.astype(np.int64) * SECOND + nanoseconds.astype(np.int64)
        for part in parts:
            if part.itemsize > 4:
                stamps[np.abs(part.astype(np.float64)) >= PART_LIMIT] = 0
        return stamps

    def _run(self, column: int, offset: int) -> _NumberRun:
        return _NumberRun(column, offset, np.dtype(self.order + chr(self._codes[offset])))

    def _runs(self, offsets: list[int | None]) -> list[_NumberRun]:
        runs: list[_NumberRun] = []
        for column, offset in enumerate(offsets):
            if offset is None:
                continue
            run = self._run(column, offset)
            last = runs[-1] if runs else run
            if (last.column + last.count, last.end, last.dtype) == (column, offset, run.dtype):
                last.count += 1
            else:
                runs.append(run)
        return runs


class Group(NamedTuple):
    """Payloads that share a layout, and their positions in the batch."""

    rows: Positions
    layout: MessageLayout
    matrix: Matrix


class Layouts:
    """The layouts met so far for one schema."""

    def __init__(self, shape: Struct, cdr: bool) -> None:
        self._shape = shape
        self._cdr = cdr
        self._by_size: dict[int, list[MessageLayout]] = {}

    def groups(self, payloads: Sequence[bytes]) -> Iterator[Group]:
        """Groups of sound payloads. Nothing is known of a payload that is in none."""
        for rows in _rows_by_size(payloads):
            size = len(payloads[rows[0]]) if len(rows) >= _MIN_ROWS else 0
            if 0 < size <= _MAX_PAYLOAD_BYTES:
                step = _MATRIX_BYTES // size
                for start in range(0, len(rows), step):
                    yield from self._match(rows[start : start + step], payloads)

    def _match(self, rows: Positions, payloads: Sequence[bytes]) -> Iterator[Group]:
        matrix = _stack(rows, payloads)
        untried = list(self._by_size.get(matrix.shape[1], ()))
        traces = 0
        while len(rows) and (untried or (traces < _MAX_TRACES_PER_SIZE and len(rows) >= _MIN_ROWS)):
            traces += not untried
            layout = untried.pop() if untried else self._trace(matrix[0].tobytes())
            if layout is None:
                rows, matrix = rows[1:], matrix[1:]
                continue
            fits = layout.matches(matrix)
            if fits.all():
                yield Group(rows, layout, matrix)
                return
            if fits.any():
                yield Group(rows[fits], layout, matrix[fits])
                rows, matrix = rows[~fits], matrix[~fits]

    def _trace(self, payload: bytes) -> MessageLayout | None:
        try:
            layout = MessageLayout(self._shape, payload, self._cdr)
        except DecodeError:
            return None
        known = self._by_size.get(len(payload), [])
        if not known and len(self._by_size) >= _MAX_SIZES:
            self._by_size.clear()
        self._by_size[len(payload)] = [*known, layout][-_MAX_TRACES_PER_SIZE:]
        return layout


def _rows_by_size(payloads: Sequence[bytes]) -> list[Positions]:
    sizes = list(map(len, payloads))
    if len(set(sizes)) <= 1:
        return [np.arange(len(sizes))]
    order = np.argsort(sizes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(np.sort(sizes))) + 1)


def _stack(rows: Positions, payloads: Sequence[bytes]) -> Matrix:
    first, end = int(rows[0]), int(rows[-1]) + 1
    adjacent = end - first == len(rows)
    chosen = payloads[first:end] if adjacent else [payloads[row] for row in rows.tolist()]
    return np.frombuffer(b"".join(chosen), np.uint8).reshape(len(rows), -1)
