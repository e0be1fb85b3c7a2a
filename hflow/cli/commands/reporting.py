"""The command that writes a report."""

from typing import Annotated

import typer
from typer import Argument, Option

import hflow
from hflow.cli.options import AsOf, Workspace
from hflow.cli.output import answer

app = typer.Typer()


@app.command()
def report(
    workspace: Workspace,
    name: Annotated[
        str | None,
        Argument(
            metavar="[NAME]", help="A manifest, as name or name@version. Default: everything."
        ),
    ] = None,
    out: Annotated[
        str, Option("--out", "-o", metavar="FILE", help="Where to write it.")
    ] = "report.html",
    as_of: AsOf = None,
    rows: Annotated[
        int | None, Option(metavar="N", help="Episodes to list with their checks. Default: 300.")
    ] = None,
    sheets: Annotated[
        int | None, Option(metavar="N", help="Episodes to show pictures of. Default: 24.")
    ] = None,
) -> None:
    """Write an HTML file on the quality of a manifest or a workspace."""
    path = hflow.Workspace(workspace).report(name, out=out, as_of=as_of, rows=rows, sheets=sheets)
    answer(path)
