"""Commands that publish an export."""

import typer

app = typer.Typer()
