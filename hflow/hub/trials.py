"""A session's trials.csv, merged with the one that the Hub has."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from hflow.checks.datahive.trials import COLUMNS
from hflow.errors import DecodeError
from hflow.importers.datahive.sheet import Line, read_sheet, write_sheet

UPLOADED_AT = "uploaded_at"


@dataclass(frozen=True)
class Merger:
    data: bytes
    added: list[str]
    replaced: list[str]
    """The ids of trials."""
    kept: int


def sound_lines(data: bytes, name: str) -> list[Line]:
    """Raises DecodeError if writing them again could lose something."""
    try:
        lines = read_sheet(data)
        for line in (line for line in lines if line.fault):
            raise DecodeError(f"line {line.number} is malformed ({line.fault})")
    except DecodeError as error:
        raise DecodeError(f"{name} cannot be merged: {error}. Mend it, and upload again.") from None
    return lines


def merge(ours: Sequence[Line], theirs: Sequence[Line]) -> Merger:
    """For one trial our cells win. Their other trials and their own columns stay."""
    rows = [dict(line.cells) for line in theirs]
    by_trial = {line.trial_id: row for line, row in zip(theirs, rows, strict=True)}
    now = datetime.now(UTC).isoformat(timespec="seconds")
    added, replaced = [], []
    for line in ours:
        cells = {name: cell for name, cell in line.cells.items() if name != UPLOADED_AT}
        if (row := by_trial.get(line.trial_id)) is None:
            rows.append(cells | {UPLOADED_AT: now})
            added.append(line.trial_id)
        elif any(row.get(name, "") != cell for name, cell in cells.items()):
            row |= cells | {UPLOADED_AT: now}
            replaced.append(line.trial_id)
    columns = dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)])
    return Merger(write_sheet(columns, rows), added, replaced, len(theirs) - len(replaced))
