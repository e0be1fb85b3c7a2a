"""Commands that keep a workspace healthy."""

from typing import Annotated

import typer
from typer import Argument, Option

import hflow
from hflow.cli.output import conclude
from hflow.errors import UsageError

app = typer.Typer()


@app.command()
def doctor(
    file: Annotated[
        str | None, Argument(metavar="[FILE]", help="A canonical file, in place of a workspace.")
    ] = None,
    workspace: Annotated[
        str | None,
        Option("--workspace", "-w", envvar="HFLOW_WORKSPACE", help="The workspace's folder."),
    ] = None,
    quick: Annotated[
        bool, Option("--quick", help="Compare objects' sizes; do not rehash.")
    ] = False,
    clean: Annotated[bool, Option("--clean", help="Remove files that writers abandoned.")] = False,
) -> None:
    """Check a workspace for damage, or a file against the format."""
    if file and not (quick or clean):
        diagnosis = hflow.doctor.examine_file(file)
    elif workspace and not file:
        diagnosis = hflow.Workspace(workspace).doctor(quick=quick, clean=clean)
    else:
        raise UsageError("give a canonical file alone, or a workspace with -w and any options")
    conclude(diagnosis)
