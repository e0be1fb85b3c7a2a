"""The commands. Each is one call into the library, which is imported only once it is needed."""

import enum
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import hflow
from hflow.cli.progress import progress_display
from hflow.cli.text import printable

app = typer.Typer(
    help="Turn robot recordings into quality-checked training data.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

INTERRUPTED = 130


class Format(enum.StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


Sources = Annotated[
    list[str] | None,
    Argument(metavar="[SOURCE]...", help="Files and folders. Default: all that is catalogued."),
]
Workspace = Annotated[
    str, Option("--workspace", "-w", envvar="HFLOW_WORKSPACE", help="The workspace's folder.")
]
Pipeline = Annotated[
    str | None, Option("--pipeline", "-p", help="A pipeline file. Default: the active pipeline.")
]
Steps = Annotated[
    list[str] | None, Option("--step", help="Only this step, and what it needs. Can be repeated.")
]
Force = Annotated[bool, Option("--force", help="Run the steps again although they have results.")]
Activate = Annotated[
    bool, Option("--activate", help="Replace an active pipeline that has another name.")
]
PathPattern = Annotated[
    str | None, Option(help="Take metadata from the end of each path: '{operator}/{task}/*'.")
]
Settle = Annotated[
    float, Option(metavar="SECONDS", min=0, help="Leave files younger than this for the next run.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hflow-sdk {hflow.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(folder: Annotated[str, Argument(help="Where to start it.")] = ".") -> None:
    """Start a project: a pipeline file and a test of it."""
    for path in hflow.init(folder):
        print(f"Wrote {path}")
    pipeline = Path(folder) / "pipeline.py"
    print(f"\nTry it on one recording:  hflow test RECORDING.mcap -p {pipeline}")
    print(f"Then run it on a folder:  hflow run RECORDINGS -w workspace -p {pipeline}")


@app.command()
def test(
    recording: Annotated[str, Argument(metavar="FILE", help="One recording.")],
    pipeline: Annotated[
        str | None,
        Option("--pipeline", "-p", help="Default: ./pipeline.py, or else the default pipeline."),
    ] = None,
    pdb: Annotated[bool, Option("--pdb", help="Open the debugger where a step raises.")] = False,
    out: Annotated[
        str | None, Option("--out", "-o", help="Keep the canonical file and artifacts here.")
    ] = None,
    path_pattern: PathPattern = None,
) -> None:
    """Try a pipeline on one recording, and record nothing."""
    from hflow.cli.story import story

    pipeline = pipeline or ("pipeline.py" if Path("pipeline.py").is_file() else None)
    episode = hflow.test(recording, pipeline, debug=pdb, out=out, path_pattern=path_pattern)
    print(printable(story(episode, recorded=False)))
    raise typer.Exit(1 if episode.failures or episode.errors else 0)


@app.command()
def plan(
    workspace: Workspace,
    sources: Sources = None,
    pipeline: Pipeline = None,
    step: Steps = None,
    force: Force = False,
    activate: Activate = False,
    path_pattern: PathPattern = None,
    settle: Settle = 0,
) -> None:
    """Say what a run would do, and why."""
    with progress_display() as on_progress:
        found = hflow.Workspace(workspace).plan(
            sources or None,
            pipeline,
            steps=step or (),
            force=force,
            activate=activate,
            path_pattern=path_pattern,
            settle_s=settle,
            on_progress=on_progress,
        )
    print(printable(str(found)))


@app.command()
def run(
    workspace: Workspace,
    sources: Sources = None,
    pipeline: Pipeline = None,
    workers: Annotated[
        int | None,
        Option("--workers", "-j", min=0, help="Default: one for each core. 0: in this process."),
    ] = None,
    step: Steps = None,
    force: Force = False,
    activate: Activate = False,
    path_pattern: PathPattern = None,
    settle: Settle = 0,
    keep_sources: Annotated[
        bool, Option("--keep-sources", help="Keep sound originals too; H.264 is lossy.")
    ] = False,
) -> None:
    """Make canonical episodes, and record the evidence on them."""
    try:
        with progress_display() as on_progress:
            report = hflow.Workspace(workspace).run(
                sources or None,
                pipeline,
                workers=workers,
                steps=step or (),
                force=force,
                activate=activate,
                path_pattern=path_pattern,
                settle_s=settle,
                keep_sources=keep_sources,
                on_progress=on_progress,
            )
    except KeyboardInterrupt:
        print("hflow: stopped. Finished work is kept; run again to go on.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    print(printable(str(report)))
    if step and not force and not report.processed:
        print("To run it again although it has results, add --force.")
    raise typer.Exit(0 if report.succeeded else 1)


@app.command()
def sql(
    query: Annotated[str, Argument(help="DuckDB SQL. SHOW TABLES lists the views.")],
    workspace: Workspace,
    format: Annotated[Format, Option(help="json is one array of objects.")] = Format.TABLE,
    as_of: Annotated[
        int | None, Option(metavar="COMMIT", min=0, help="The catalog as it was at a commit.")
    ] = None,
) -> None:
    """Query the catalog."""
    from hflow.cli.rows import print_rows

    print_rows(hflow.Workspace(workspace).sql(query, as_of=as_of), format)


@app.command()
def curate(
    name: Annotated[str, Argument(help="The manifest's name.")],
    sql: Annotated[str, Option(help="A query that selects episode_id, and any other columns.")],
    workspace: Workspace,
    include: Annotated[
        list[str] | None,
        Option(metavar="STATUS", help="Let in 'quarantined' or 'pending' episodes too."),
    ] = None,
) -> None:
    """Pin the ok episodes that a query selects, as a manifest."""
    print(printable(str(hflow.Workspace(workspace).curate(name, sql, include=include or ()))))


@app.command()
def show(
    episode: Annotated[str, Argument(help="The start of its id, or its source's path or name.")],
    workspace: Workspace,
    code: Annotated[bool, Option("--code", help="Print the source of the steps that ran.")] = False,
) -> None:
    """Say which code ran on an episode, and why it has its status."""
    from hflow.cli.story import story

    print(printable(story(hflow.Workspace(workspace).show(episode), code=code)))
