"""Commands that bring other formats in."""

import typer

app = typer.Typer()
