"""Commands that ask the catalog."""

import enum
from typing import Annotated

import typer
from typer import Argument, Option

import hflow
from hflow.cli.options import AsOf, Episode, Workspace
from hflow.cli.output import answer, say

app = typer.Typer()


class OutputFormat(enum.StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


FormatOption = Annotated[OutputFormat, Option(help="json is one array of objects.")]


@app.command()
def sql(
    query: Annotated[str, Argument(help="DuckDB SQL. SHOW TABLES lists the views.")],
    workspace: Workspace,
    format: FormatOption = OutputFormat.TABLE,
    as_of: AsOf = None,
) -> None:
    """Query the catalog, and the messages inside the recordings."""
    from hflow.cli.progress import progress_display
    from hflow.cli.query_results import print_rows

    warnings: list[str] = []
    with progress_display() as on_progress:
        rows = hflow.Workspace(workspace).sql(
            query, as_of=as_of, on_progress=on_progress, on_warning=warnings.append
        )
    print_rows(rows, format)
    for warning in warnings:
        say(f"Warning: {warning}")


@app.command()
def show(
    episode: Episode,
    workspace: Workspace,
    code: Annotated[bool, Option("--code", help="Print the source of the steps that ran.")] = False,
) -> None:
    """Say which code ran on an episode, and why it has its status."""
    from hflow.cli.lineage import format_lineage

    answer(format_lineage(hflow.Workspace(workspace).show(episode), code=code))


@app.command()
def similar(
    episode: Episode,
    workspace: Workspace,
    limit: Annotated[int, Option(min=1, help="How many to list.")] = 10,
    camera: Annotated[str | None, Option(help="Go by this camera of the episode alone.")] = None,
    format: FormatOption = OutputFormat.TABLE,
) -> None:
    """List the episodes that look most like one."""
    from hflow.cli.query_results import print_rows

    print_rows(hflow.Workspace(workspace).similar(episode, limit=limit, camera=camera), format)


class Per(enum.StrEnum):
    EPISODE = "episode"
    MOMENT = "moment"


class SearchFormat(enum.StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    SQL = "sql"


@app.command()
def search(
    text: Annotated[str, Argument(help="What a camera sees, such as 'a hand opening a drawer'.")],
    workspace: Workspace,
    where: Annotated[
        str | None, Option(metavar="CONDITION", help="SQL on the columns of the view episodes.")
    ] = None,
    per: Annotated[
        Per, Option(help="A row for each episode's best moment, or for any moment.")
    ] = Per.EPISODE,
    limit: Annotated[int, Option(min=1, help="How many to list.")] = 10,
    camera: Annotated[str | None, Option(metavar="TOPIC", help="Only this camera.")] = None,
    step: Annotated[
        str | None, Option(metavar="NAME", help="Whose vectors, if several steps store them.")
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="FOLDER", help="If the step was given one. Default: $HFLOW_SEARCH_MODEL."),
    ] = None,
    format: Annotated[
        SearchFormat, Option(help="sql is a query for hflow curate --spans.")
    ] = SearchFormat.TABLE,
) -> None:
    """Find episodes and moments by what they show."""
    from hflow.cli.query_results import print_rows

    found = hflow.Workspace(workspace).search(
        text, where=where, per=per, limit=limit, camera=camera, step=step, model=model
    )
    if format == SearchFormat.SQL:
        answer(found.spans_sql)
    else:
        print_rows(found.rows, format)
    for warning in found.warnings:
        say(f"Warning: {warning}")


@app.command()
def views(workspace: Workspace, as_of: AsOf = None) -> None:
    """Print SQL that opens the catalog in any DuckDB."""
    print(hflow.Workspace(workspace).views(as_of=as_of), end="")
