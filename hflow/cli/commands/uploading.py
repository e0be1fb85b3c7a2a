"""Commands that publish an export."""

from typing import Annotated

import typer
from typer import Argument, Option

import hflow
from hflow.cli.output import answer

app = typer.Typer()


@app.command()
def upload(
    folder: Annotated[str, Argument(help="What `hflow export` wrote.")],
    repository: Annotated[str, Argument(help="A dataset repository, as OWNER/NAME.")],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say what would be sent, and change nothing.")
    ] = False,
    public: Annotated[
        bool, Option("--public", help="Make a new repository public, and not private.")
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="Delete the repository's files that the folder lacks.")
    ] = False,
    endpoint: Annotated[
        str | None, Option(metavar="URL", help="The Hub. Default: $HF_ENDPOINT, or huggingface.co.")
    ] = None,
    workspace: Annotated[
        str | None,
        Option(
            "--workspace",
            "-w",
            help="Where to look for revoked episodes. Default: the workspace that it came from.",
        ),
    ] = None,
) -> None:
    """Send an export to Hugging Face, with the token in $HF_TOKEN."""
    report = hflow.upload(
        folder,
        repository,
        dry_run=dry_run,
        public=public,
        prune=prune,
        endpoint=endpoint,
        workspace=workspace,
    )
    answer(report)
