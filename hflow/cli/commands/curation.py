"""Commands for manifests."""

from typing import Annotated

import typer
from typer import Argument, Option

import hflow
from hflow.cli.options import Workspace
from hflow.cli.text import printable

app = typer.Typer()


@app.command()
def curate(
    name: Annotated[str, Argument(help="The manifest's name.")],
    sql: Annotated[str, Option(help="A query that selects episode_id, and any other columns.")],
    workspace: Workspace,
    include: Annotated[
        list[str] | None,
        Option(metavar="STATUS", help="Let in 'quarantined' or 'pending' episodes too."),
    ] = None,
) -> None:
    """Pin the ok episodes that a query selects, as a manifest."""
    print(printable(str(hflow.Workspace(workspace).curate(name, sql, include=include or ()))))
