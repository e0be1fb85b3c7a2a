"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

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
Author = Annotated[str | None, Option(help="Default: $HFLOW_AUTHOR, or else the login name.")]
