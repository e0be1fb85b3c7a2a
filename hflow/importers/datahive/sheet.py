"""`trials.csv`, as DataHive writes it and as spreadsheets save it."""

import csv
import io
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hflow.episode.metadata import field_name
from hflow.errors import DecodeError
from hflow.text import decode_text

TRIALS, KEY = "trials.csv", "trial_id"
SEPARATORS = ",;\t|"
LINES_BEFORE_HEADER = 30


@dataclass(frozen=True)
class Line:
    number: int
    cells: dict[str, str]
    fault: str | None = None
    """Why its cells cannot be trusted."""

    @property
    def trial_id(self) -> str:
        return trial_id_of(self.cells.get(KEY, ""))


def trial_id_of(text: str) -> str:
    """A spreadsheet takes an id for a number, and may make 7 of 007, or 7.0 of 7."""
    whole = text.strip().removesuffix(".0")
    return whole.lstrip("0") or "0" if whole.isdecimal() else text.strip()


def read_sheet(data: bytes) -> list[Line]:
    """Raises DecodeError unless it has a header."""
    try:
        text = decode_text(data)
        for separator in SEPARATORS:
            rows = csv.reader(
                io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True
            )
            for cells in itertools.islice(rows, LINES_BEFORE_HEADER):
                if KEY in (header := [field_name(cell) for cell in cells]):
                    lines = (_line(rows.line_num, header, cells) for cells in rows)
                    return [line for line in lines if line]
    except (ValueError, csv.Error) as error:
        raise DecodeError(f"it cannot be read as CSV: {error}") from error
    raise DecodeError(f"it has no column called {KEY}")


def write_sheet(columns: Iterable[str], rows: Iterable[Mapping[str, str]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns), restval="")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode(errors="replace")


def _line(number: int, header: list[str], cells: list[str]) -> Line | None:
    is_comment = bool(cells) and cells[0].startswith("#")
    if is_comment or not "".join(cells).strip() or list(map(field_name, cells)) == header:
        return None
    named = {name: cell for name, cell in zip(header, cells, strict=False) if name}
    fault = None
    if "".join(cells[len(header) :]).strip():
        fault = f"it has {len(cells)} cells for {len(header)} columns"
    elif len(cells) < len(header) and cells[-1].endswith("\n"):
        fault = "a quotation mark is never closed"
    return Line(number, named, fault)
