"""Where a command's words go, and how it ends."""

import sys
from typing import NoReturn, Protocol

import typer

from hflow.cli.text import printable

NOT_DONE, WRONG_CALL, INTERRUPTED = 1, 2, 130


class Report(Protocol):
    @property
    def succeeded(self) -> bool: ...


def answer(result: object) -> None:
    print(printable(str(result)), flush=True)


def say(line: str) -> None:
    """On stderr, as all is that is no result."""
    print(printable(line), file=sys.stderr, flush=True)


def conclude(report: Report) -> NoReturn:
    answer(report)
    raise typer.Exit(0 if report.succeeded else NOT_DONE)
