"""Putting the page together. Every value is escaped by the template."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from hflow.catalog.catalog import revoked_now
from hflow.catalog.sql import literals
from hflow.errors import UsageError
from hflow.report.contact_sheets import sheets_of
from hflow.report.database import ReportDatabase
from hflow.report.decisions import decisions_of
from hflow.report.distributions import distributions_of
from hflow.report.gates import add_gates, gate_tallies, grounds
from hflow.report.marks import add_marks, mark_tallies, marks_of
from hflow.report.matrix import OUTCOMES, checks_of
from hflow.report.subject import Subject
from hflow.store.scratch import Scratch
from hflow.units import format_duration, plural
from hflow.version import __version__

ROWS, SHEETS = 300, 24
SIGNATURE = b'<meta name="generator" content="hflow report'
"""Near the top of every report."""


def write(subject: Subject, path: Path, rows: int | None, sheets: int | None) -> None:
    """All of it or none. An earlier report or an empty file is replaced, and no other."""
    if path.exists() and not _may_be_replaced(path):
        raise UsageError(f"{path} is already there, and is not a report. Give a new file's name.")
    page = render(subject, ROWS if rows is None else rows, SHEETS if sheets is None else sheets)
    with Scratch(path.parent).file() as scratch:
        scratch.write_bytes(page)
        scratch.replace(path)


def render(subject: Subject, rows: int = ROWS, sheets: int = SHEETS) -> bytes:
    """With at most so many episodes in the matrix, and so many with a contact sheet."""
    if min(rows, sheets) < 0:
        raise UsageError("a report's rows and sheets are counts of episodes; give zero or more")
    database = ReportDatabase(subject)
    add_gates(database, subject)
    add_marks(database, subject)
    revoked = literals(["", *revoked_now(subject.store, None)])
    listed = database.sample(rows)
    pictured = database.sample(sheets, f"has_camera AND episode_id NOT IN {revoked}")
    shown_ids = [episode["episode_id"] for episode in listed + pictured]
    checks, marks = checks_of(database, subject, shown_ids), marks_of(database, shown_ids)
    distributions, more_measurements = distributions_of(subject)
    page = _environment().get_template("page.html")
    return page.render(
        subject=subject,
        version=__version__,
        totals=database.totals(),
        breakdowns=database.breakdowns(),
        gates=gate_tallies(database),
        grounds=grounds(database, subject, shown_ids),
        decisions=decisions_of(database, subject),
        checks=checks,
        mark_tallies=mark_tallies(database),
        marks=marks,
        outcomes=[each for each in OUTCOMES if any(each in check.counts for check in checks)],
        listed=listed,
        distributions=distributions,
        more_measurements=more_measurements,
        pictured=list(zip(pictured, sheets_of(subject, pictured, marks), strict=True)),
    ).encode(errors="backslashreplace")


def _may_be_replaced(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(1024)
    return not head or SIGNATURE in head


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "commas": "{:,}".format,
        "duration": format_duration,
        "number": _number,
        "percent_of": _percent_of,
        "plural": plural,
    }
    return environment


def _number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:,.{digits}g}"


def _percent_of(part: int, whole: int) -> str:
    """It reads 0% or 100% only when that is exact."""
    if part in (0, whole):
        return "100%" if part else "0%"
    return f"{min(max(100 * part / whole, 0.1), 99.9):.3g}%"
