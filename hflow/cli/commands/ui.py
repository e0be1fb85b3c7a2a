"""The command that serves the review page."""

from contextlib import suppress
from typing import Annotated

import typer
from typer import Option

import hflow
from hflow.cli.options import Author, Workspace
from hflow.cli.output import say

app = typer.Typer()


@app.command()
def ui(
    workspace: Workspace,
    port: Annotated[
        int | None, Option(help="On 127.0.0.1. Default: 4356, or any free one if that is taken.")
    ] = None,
    field: Annotated[
        list[str] | None,
        Option(metavar="NAME[=A,B...]", help="A label of the project's own, and values to offer."),
    ] = None,
    author: Author = None,
    collect: Annotated[
        str | None,
        Option(metavar="SCRIPT", help="A recording script for the Collect page to drive."),
    ] = None,
    plan: Annotated[
        str | None, Option(metavar="FILE", help="For Collect: a CSV of conditions and trials.")
    ] = None,
    pipeline: Annotated[
        str | None,
        Option("--pipeline", "-p", help="For Collect: judges takes. Default: the active pipeline."),
    ] = None,
) -> None:
    """Serve a page on which to collect, watch, label and curate."""
    fields = {
        name: list(filter(None, map(str.strip, values.split(","))))
        for name, _, values in (each.partition("=") for each in field or ())
    }
    with (
        suppress(KeyboardInterrupt),
        hflow.ui.serve(
            workspace,
            port=port,
            fields=fields,
            author=author,
            collect=collect,
            plan=plan,
            pipeline=pipeline,
        ) as server,
    ):
        print(server.url + ("#/collect" if collect else ""), flush=True)
        say("Open that address in a browser. Ctrl-C stops the server.")
        server.wait()
