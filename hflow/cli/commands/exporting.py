"""Commands that write a manifest out."""

import typer

app = typer.Typer()
