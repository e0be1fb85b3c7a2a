"""Commands for a first look at recordings, and for writing a pipeline."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import hflow
from hflow.cli.options import PathPattern
from hflow.cli.output import NOT_DONE, answer, conclude
from hflow.cli.progress import progress_display

app = typer.Typer()


@app.command()
def inspect(
    source: Annotated[str, Argument(help="A file, a folder or a dataset, here or in a bucket.")],
    pipeline: Annotated[
        str | None, Option("--pipeline", "-p", help="Default: the default pipeline.")
    ] = None,
    workers: Annotated[
        int | None, Option("--workers", "-j", min=0, help="Default: one for each core.")
    ] = None,
) -> None:
    """Say what recordings hold, what is wrong, and what to watch."""
    with progress_display() as on_progress:
        inspection = hflow.inspect(source, pipeline, workers=workers, on_progress=on_progress)
    conclude(inspection)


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
    from hflow.cli.lineage import format_lineage

    pipeline = pipeline or ("pipeline.py" if Path("pipeline.py").is_file() else None)
    episode = hflow.test(recording, pipeline, pdb=pdb, out=out, path_pattern=path_pattern)
    answer(format_lineage(episode, recorded=False))
    raise typer.Exit(NOT_DONE if episode.failures or episode.errors else 0)
