"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from hflow.errors import UsageError

Episode = Annotated[str, Argument(help="The start of its id, or its source's path or name.")]
Manifest = Annotated[str, Argument(help="A manifest, as name or name@version.")]
Workspace = Annotated[
    str, Option("--workspace", "-w", envvar="HFLOW_WORKSPACE", help="The workspace's folder.")
]
PathPattern = Annotated[
    str | None, Option(help="Take metadata from the end of each path: '{operator}/{task}/*'.")
]
AsOf = Annotated[
    int | None, Option(metavar="COMMIT", min=0, help="The catalog as it was at a commit.")
]
Steps = Annotated[
    list[str] | None, Option("--step", help="Only this step, and what it needs. Can be repeated.")
]
Force = Annotated[bool, Option("--force", help="Run the steps again although they have results.")]
FormatOptions = Annotated[
    list[str] | None,
    Option("--option", metavar="NAME=VALUE", help="An option of the format. Can be repeated."),
]
TextEncoding = Annotated[
    str | None,
    Option(metavar="NAME", help="Of the CSV file, if not Unicode or Windows-1252: shift_jis, say."),
]
Refresh = Annotated[
    bool, Option("--refresh", help="Redo what an earlier release made, and this one corrects.")
]
Features = Annotated[
    str | None, Option(metavar="FILE", help="A YAML or JSON description of what to train on.")
]
Author = Annotated[str | None, Option(help="Default: $HFLOW_AUTHOR, or else the login name.")]


def format_options(pairs: list[str] | None) -> dict[str, object]:
    """A name that is given several times has a list of values."""
    values: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise UsageError(f"--option {pair}: give it as NAME=VALUE")
        values.setdefault(name.replace("-", "_"), []).append(value)
    return {name: each if each[1:] else each[0] for name, each in values.items()}
