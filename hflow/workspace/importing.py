"""Bringing other formats in. A run does this by itself; here the episodes become files."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hflow.errors import UsageError
from hflow.progress import OnProgress
from hflow.store import local_path, locate
from hflow.workspace.arguments import PathLike, with_options

if TYPE_CHECKING:
    from hflow.importers.cutting import TableRow
    from hflow.run.importing import ImportReport


def import_episodes(
    source: PathLike,
    out_dir: PathLike,
    *,
    marker: str | None = None,
    times: PathLike | None = None,
    join: str | None = None,
    text_encoding: str | None = None,
    fps: float | None = None,
    keep_colours: bool = False,
    options: Mapping[str, object] | None = None,
    path_pattern: str | None = None,
    on_progress: OnProgress = lambda progress: None,
) -> "ImportReport":
    """Write one MCAP file to `out_dir` for each episode of `source`.

    The source is a file, a dataset or a folder of them. Bad data raises nothing: see the report's
    `warnings` and `errors`, and docs/importing.md.

    - A long recording is cut at the messages of the topic `marker`, or by the CSV file `times`.
      `text_encoding` is that of this file, if it is not Unicode or Windows-1252.
    - `join` is a pattern such as "{episode}/{camera}.mp4". The videos that fit it become the
      cameras of one episode each, together with any MCAP file that is named after the episode.
    - `fps` is for formats that store no rate.
    - `keep_colours` is for ALOHA files whose JPEGs do not have red and blue swapped.
    - `options` sets any other option of a format, by its name.
    - `path_pattern` and `on_progress` are as for `Workspace.run`.
    """
    from hflow.run import importing

    if marker is not None and times is not None:
        raise UsageError("cut by --marker or by --times, not by both")
    if text_encoding and times is None:
        raise UsageError("--text-encoding is that of the file given with --times")
    if marker == "":
        raise UsageError("--marker needs the name of a topic")
    if fps is not None and not 0 < fps < math.inf:
        raise UsageError(f"--fps is {fps:g}; it must be more than zero")
    folder = local_path(out_dir)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give a folder for the episodes.")
    table = None if times is None else _rows_of(times, text_encoding)
    named: dict[str, object] = {
        name: value for name, value in (("fps", fps), ("keep_colours", keep_colours)) if value
    }
    given = with_options(named, options)
    request = importing.ImportRequest(
        locate(source), folder, given, path_pattern, marker, table, join
    )
    return importing.import_episodes(request, on_progress)


def _rows_of(file: PathLike, encoding: str | None) -> list["TableRow"]:
    from hflow.importers.cutting import STARTS, TableRow
    from hflow.spreadsheet import read_table

    lines = read_table(locate(file), STARTS, encoding=encoding, keep_faulty=True)
    if not lines:
        raise UsageError(f"{file} has no rows. Give one for each episode.")
    return [TableRow(line.number, line.cells, line.fault) for line in lines]
