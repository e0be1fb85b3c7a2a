"""A table from a CSV file, whatever its encoding and separator, and whatever stands above it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from hflow.episode.metadata import field_name
from hflow.errors import UsageError
from hflow.store import Location
from hflow.text import decode_text

SEPARATORS = ",;\t|"
WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
LINES_BEFORE_HEADER = 30
INVISIBLE = re.compile("[\0\u200b\u200e\u200f\u2060\ufeff]")
AS_TEXT = re.compile(r"""="(.*)"|'([=+@-].*|\d[\da-f]*)""", re.DOTALL)
"""How spreadsheets are told that a cell is text and no formula or number."""


@dataclass(frozen=True)
class Line:
    number: int
    cells: dict[str, str]
    """Those that are not empty, by field name."""
    fault: str | None = None
    """Why the cells cannot be trusted."""


def read_table(
    file: Location, key_columns: Collection[str], *, keep_faulty: bool = False
) -> list[Line]:
    """The lines under the header, which is the first line to have one of `key_columns`."""
    try:
        data = file.read_bytes()
        if data.startswith(WORKBOOKS):
            raise ValueError("it is a workbook. Save the sheet as CSV")
        text = decode_text(data)
        for separator in SEPARATORS:
            rows = _rows(text, separator)
            if header := _header(rows, key_columns):
                lines = list(_lines(header, rows))
                for line in (line for line in lines if line.fault and not keep_faulty):
                    raise ValueError(f"line {line.number} has {line.fault}")
                return lines
    except (OSError, ValueError) as error:
        raise UsageError(f"{file}: {getattr(error, 'strerror', None) or error}") from error
    raise UsageError(
        f"{file}: no header was found. It needs a column called {' or '.join(key_columns)}, "
        "and one for each field to set."
    )


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    has_odd_quotes, number = text.count('"') % 2, 0
    try:
        for cells in reader:
            number = reader.line_num
            # A quote that is never closed takes in the rest of the file.
            if has_odd_quotes and cells and "\n" in cells[-1]:
                raise ValueError(f"a quotation mark is still open at line {number}")
            yield number, [_plain(cell) for cell in cells]
    except csv.Error as error:
        raise ValueError(
            f"line {number + 1} cannot be read: {error}. Is a quotation mark left open there?"
        ) from None


def _header(
    rows: Iterator[tuple[int, list[str]]], key_columns: Collection[str]
) -> list[str] | None:
    for number, cells in rows:
        names = [field_name(cell) for cell in cells]
        named = [name for name in names if name]
        if len(named) > 1 and set(named) & set(key_columns):
            for name in (name for name in named if named.count(name) > 1):
                raise ValueError(f"line {number} has two columns called {name}; rename one")
            return names
        if number > LINES_BEFORE_HEADER:
            break
    return None


def _lines(header: list[str], rows: Iterator[tuple[int, list[str]]]) -> Iterator[Line]:
    last_named = max(place for place, name in enumerate(header) if name)
    for number, cells in rows:
        is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
        if is_comment or not any(cells) or [field_name(cell) for cell in cells] == header:
            continue
        fault = None
        if stray := [cell for cell in cells[last_named + 1 :] if cell]:
            fault = (
                f"{stray[0]!r} under no heading. "
                "Name that column, or put quotation marks around a value that holds the separator."
            )
        named = {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
        yield Line(number, named, fault)


def _plain(cell: str) -> str:
    cell = INVISIBLE.sub("", cell).replace("\xa0", " ").strip()
    match = AS_TEXT.fullmatch(cell)
    return cell if match is None else match[1] or match[2] or ""
