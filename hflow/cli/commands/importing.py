"""Commands that bring other formats in."""

from typing import Annotated

import typer
from typer import Argument, Option

import hflow
from hflow.cli.options import FormatOptions, PathPattern, TextEncoding, format_options
from hflow.cli.output import conclude
from hflow.cli.progress import progress_display

app = typer.Typer()


@app.command("import")
def import_episodes(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A file, a dataset, or a folder of them.")
    ],
    out_dir: Annotated[str, Argument(metavar="OUT_DIR", help="The folder for the episodes.")],
    marker: Annotated[
        str | None, Option(metavar="TOPIC", help="Cut at the messages of this topic.")
    ] = None,
    times: Annotated[
        str | None, Option(metavar="CSV", help="Cut by a table with start_s and end_s.")
    ] = None,
    join: Annotated[
        str | None,
        Option(metavar="PATTERN", help="Join an episode's videos: '{episode}/{camera}.mp4'."),
    ] = None,
    text_encoding: TextEncoding = None,
    fps: Annotated[float | None, Option(help="The rate of a format that stores none.")] = None,
    keep_colours: Annotated[
        bool, Option("--keep-colours", help="Do not swap red and blue in ALOHA's JPEGs.")
    ] = False,
    options: FormatOptions = None,
    path_pattern: PathPattern = None,
) -> None:
    """Write bags, datasets or video as an MCAP file for each episode."""
    with progress_display() as on_progress:
        report = hflow.import_episodes(
            source,
            out_dir,
            marker=marker,
            times=times,
            join=join,
            text_encoding=text_encoding,
            fps=fps,
            keep_colours=keep_colours,
            options=format_options(options),
            path_pattern=path_pattern,
            on_progress=on_progress,
        )
    conclude(report)
