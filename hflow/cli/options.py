"""Options that several commands share."""

from typing import Annotated

from typer import Option

Workspace = Annotated[
    str, Option("--workspace", "-w", envvar="HFLOW_WORKSPACE", help="The workspace's folder.")
]
PathPattern = Annotated[
    str | None, Option(help="Take metadata from the end of each path: '{operator}/{task}/*'.")
]
AsOf = Annotated[
    int | None, Option(metavar="COMMIT", min=0, help="The catalog as it was at a commit.")
]
