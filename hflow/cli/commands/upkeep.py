"""Commands that keep a workspace healthy."""

import typer

app = typer.Typer()
