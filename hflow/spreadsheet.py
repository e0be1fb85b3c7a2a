"""A table from a CSV file, whatever its encoding and separator, and whatever stands above it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from hflow.episode.metadata import field_name
from hflow.errors import UsageError
from hflow.store import Location
from hflow.text import EncodingError, decode_text

SEPARATORS = ",;\t|"
WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
LINES_BEFORE_HEADER = 30
INVISIBLE = re.compile("[\0\u200b\u200e\u200f\u2060\ufeff]")
AS_TEXT = re.compile(r"""="(.*)"|'([=+@-].*|\d[\da-f]*)""", re.DOTALL)
"""How spreadsheets are told that a cell is text and no formula or number."""
OPEN_QUOTE = "a quotation mark that is still open at the end of the file"


@dataclass(frozen=True)
class SheetRow:
    number: int
    """Of the line on which it ends."""
    cells: dict[str, str]
    """Those that are not empty, by field name, as the spreadsheet shows them."""
    as_saved: dict[str, str]
    """Every cell as the file spells it, for writing the row again."""
    fault: str | None = None
    """What it has that makes its cells doubtful."""


def read_table(
    file: Location,
    key_columns: Collection[str],
    *,
    encoding: str | None = None,
    keep_faulty: bool = False,
) -> list[SheetRow]:
    """`parse_table` of a file that a user gave to a command, which takes --text-encoding."""
    try:
        rows = parse_table(file.read_bytes(), key_columns, encoding)
        for row in rows:
            if row.fault == OPEN_QUOTE or (row.fault and not keep_faulty):
                raise ValueError(f"line {row.number} has {row.fault}")
    except EncodingError as error:
        raise UsageError(f"{file}: {error}, or name its encoding with --text-encoding") from error
    except (OSError, ValueError) as error:
        raise UsageError(f"{file}: {getattr(error, 'strerror', None) or error}") from error
    return rows


def parse_table(
    data: bytes, key_columns: Collection[str], encoding: str | None = None
) -> list[SheetRow]:
    """The rows under the header, which is the first line to have one of `key_columns`.

    Raises ValueError for what is no such table.
    """
    if data.startswith(WORKBOOKS):
        raise ValueError("it is a workbook. Save the sheet as CSV")
    text = decode_text(data, encoding)
    for separator in SEPARATORS:
        lines = _lines(text, separator)
        if header := _header(lines, key_columns):
            return list(_rows(header, lines, has_odd_quotes=text.count('"') % 2 == 1))
    raise ValueError(
        f"no header was found. It needs a column called {' or '.join(key_columns)}, "
        "and one for each field to set"
    )


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    number = 0
    try:
        for cells in reader:
            number = reader.line_num
            yield number, cells
    except csv.Error as error:
        raise ValueError(
            f"line {number + 1} cannot be read: {error}. Is a quotation mark left open there?"
        ) from None


def _header(
    lines: Iterator[tuple[int, list[str]]], key_columns: Collection[str]
) -> list[str] | None:
    for number, cells in lines:
        names = [field_name(_plain(cell)) for cell in cells]
        named = [name for name in names if name]
        if len(named) > 1 and set(named) & set(key_columns):
            for name in (name for name in named if named.count(name) > 1):
                raise ValueError(f"line {number} has two columns called {name}; rename one")
            return names
        if number > LINES_BEFORE_HEADER:
            break
    return None


def _rows(
    header: list[str], lines: Iterator[tuple[int, list[str]]], *, has_odd_quotes: bool
) -> Iterator[SheetRow]:
    last_named = max(place for place, name in enumerate(header) if name)
    for number, saved in lines:
        cells = [_plain(cell) for cell in saved]
        fault = None
        if has_odd_quotes and saved and "\n" in saved[-1]:  # it took in the rest of the file
            fault = OPEN_QUOTE
        elif _is_no_row(cells, header):
            continue
        elif stray := [cell for cell in cells[last_named + 1 :] if cell]:
            fault = (
                f"{stray[0]!r} under no heading. "
                "Name that column, or put quotation marks around a value that holds the separator"
            )
        named = {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
        as_saved = {name: cell for name, cell in zip(header, saved, strict=False) if name}
        yield SheetRow(number, named, as_saved, fault)


def _is_no_row(cells: list[str], header: list[str]) -> bool:
    is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
    return is_comment or not any(cells) or [field_name(cell) for cell in cells] == header


def _plain(cell: str) -> str:
    cell = INVISIBLE.sub("", cell).replace("\xa0", " ").strip()
    match = AS_TEXT.fullmatch(cell)
    return cell if match is None else match[1] or match[2] or ""
