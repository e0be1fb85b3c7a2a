"""Commands that record people's word on episodes."""

from typing import Annotated

import typer
from typer import Argument, Option

import hflow
from hflow.cli.options import Author, Episode, Workspace
from hflow.cli.output import answer
from hflow.errors import UsageError

app = typer.Typer()

Why = Annotated[str, Option(help="For whoever asks in six months.")]


@app.command()
def label(
    workspace: Workspace,
    words: Annotated[list[str] | None, Argument(metavar="[EPISODE FIELD=VALUE...]")] = None,
    csv: Annotated[
        str | None, Option(metavar="FILE", help="A column of episodes, and one for each field.")
    ] = None,
    author: Author = None,
) -> None:
    """Set an episode's metadata, or many from a spreadsheet. FIELD= withdraws a label."""
    episode, *pairs = words or [""]
    if csv and not words:
        answer(hflow.Workspace(workspace).label_from_csv(csv, author=author))
    elif pairs and not csv and all("=" in pair for pair in pairs):
        fields = dict(pair.split("=", 1) for pair in pairs)
        answer(hflow.Workspace(workspace).label(episode, fields, author=author))
    else:
        raise UsageError("give an episode and its labels, as in `3fa9 success=no`, or else --csv")


@app.command()
def release(
    episode: Episode,
    why: Why,
    workspace: Workspace,
    reason: Annotated[
        list[str] | None, Option(help="A reason to overrule. Default: all that it has now.")
    ] = None,
    author: Author = None,
) -> None:
    """Overrule the reasons for an episode's quarantine."""
    opened = hflow.Workspace(workspace)
    released = opened.release(episode, why, reasons=reason or (), author=author)
    print(f"Released for {', '.join(released)}. It is now {opened.show(episode).status}.")


@app.command()
def reject(episode: Episode, why: Why, workspace: Workspace, author: Author = None) -> None:
    """Quarantine an episode by hand. `hflow release` undoes it."""
    hflow.Workspace(workspace).reject(episode, why, author=author)
    print("Rejected. It is now quarantined.")
