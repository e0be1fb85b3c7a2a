"""`hflow import`: find the episodes of a source as a run does, and write each to a folder."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hflow.errors import DecodeError, StoreError, UsageError, cause_of
from hflow.importers.cuts import TableRow
from hflow.importers.interface import Options
from hflow.importers.source import Source
from hflow.importers.splits import pieces_of
from hflow.run.pool import available_cores
from hflow.run.progress import OnProgress, Progress
from hflow.run.sources.discovery import Neighbours, SourceFile, find_recordings, why_unfinished
from hflow.run.sources.hashing import hash_sources
from hflow.run.sources.outfolder import ImportReport, OutFolder
from hflow.run.sources.parts import parts_in
from hflow.run.sources.paths import RECORDER_LAYOUT, compile_pattern, fields_of_path
from hflow.run.sources.sidecars import SidecarReader
from hflow.store import Location
from hflow.units import plural

MOST_THREADS = 8


@dataclass(frozen=True)
class ImportRequest:
    source: Location
    folder: Path
    options: Options = field(default_factory=Options)
    path_pattern: str | None = None
    marker: str | None = None
    table: Sequence[TableRow] | None = None

    @property
    def cuts(self) -> bool:
        return self.marker is not None or self.table is not None


def import_episodes(request: ImportRequest, on_progress: OnProgress) -> ImportReport:
    report, neighbours = ImportReport(request.folder), Neighbours()
    files = _episodes_in(request, neighbours, report)
    described = _descriptions(files, request.path_pattern, neighbours, report)
    rows = _rows_for(files, request.table, report) if request.table is not None else {}
    files = [file for file in files if request.table is None or file in rows]
    hashes = hash_sources(files, lambda *counts: on_progress(Progress("hashing", *counts)))
    report.errors += hashes.errors + [f"{uri}: {why}" for uri, why in hashes.changing.items()]
    files = list(hashes.known)

    def write(file: SourceFile) -> ImportReport:
        own = ImportReport(request.folder)
        try:
            if request.cuts:
                out.write_cuts(file, described[file], request.marker or rows[file], own)
            else:
                out.write_whole(file, described[file], own)
        except DecodeError as error:
            own.warnings.append(f"{file} is left out: {error}")
        except StoreError:
            raise
        except Exception as error:  # whatever one episode does to its importer, the others go on
            own.errors.append(f"{file}: {cause_of(error)}")
        return own

    total, done = sum(file.stat.size_bytes for file in files), 0
    threads = ThreadPoolExecutor(min(available_cores(), MOST_THREADS))
    with OutFolder(request.folder, request.options) as out:
        try:
            for count, (file, own) in enumerate(zip(files, threads.map(write, files), strict=True)):
                _add(own, report)
                done += file.stat.size_bytes
                on_progress(Progress("importing", count + 1, len(files), done, total, str(file)))
        finally:
            threads.shutdown(cancel_futures=True)
    if not (report.episodes or report.errors):
        report.errors.append(f"{request.source}: no episode could be imported")
    return report


def _add(own: ImportReport, report: ImportReport) -> None:
    if not own.episodes.keys() <= report.episodes.keys():  # or it is of a copy
        report.size_bytes += own.size_bytes
    report.episodes |= own.episodes
    report.warnings += own.warnings
    report.errors += own.errors


def _episodes_in(
    request: ImportRequest, neighbours: Neighbours, report: ImportReport
) -> list[SourceFile]:
    found = find_recordings([request.source], neighbours)
    report.warnings += found.warnings
    report.errors += found.errors
    sources, ready = dict(found.others), []
    for location in found.mcap:
        source = Source(location.parent, location.name)
        source.name, *further = pieces_of(source, neighbours.names(source.folder))
        if location.parent.uri == str(request.folder) and location != request.source:
            continue  # written by an earlier import
        if request.cuts or further or not source.name.lower().endswith(".mcap"):
            sources.setdefault(source.location, source)
        else:
            ready.append(location)
    if ready and not sources:
        raise UsageError(
            f"{request.source} is MCAP already, which `hflow run` takes as it is. "
            "To cut it into episodes, give --marker or --times."
        )
    if not (sources or found.errors):
        raise UsageError(f"there are no recordings in {request.source}")
    if ready:
        count = plural(len(ready), "file")
        report.warnings.append(f"passed over as MCAP already: {count}, such as {ready[0]}")
    files = []
    for location, source in sources.items():
        for file in parts_in(source, [], report, is_named=location == request.source):
            if why := why_unfinished(file, neighbours, 0):
                report.warnings.append(f"{file} is left out, as still being written: {why}")
            else:
                files.append(file)
    return files


def _descriptions(
    files: Sequence[SourceFile],
    path_pattern: str | None,
    neighbours: Neighbours,
    report: ImportReport,
) -> dict[SourceFile, dict[str, str]]:
    """What a run would learn of each from its path and its sidecars, which are left behind."""
    pattern = compile_pattern(path_pattern) if path_pattern else RECORDER_LAYOUT
    sidecars, described = SidecarReader(neighbours), {}
    for file in files:
        fields = fields_of_path(file.location, pattern, neighbours)
        if fields is None and path_pattern:
            report.warnings.append(f"the path pattern does not fit {file.location}")
        described[file] = (fields or {}) | file.listed_metadata
        try:
            described[file] |= sidecars.fields_for(file.location)
        except DecodeError as error:
            report.warnings.append(f"{error}. Mend it and import again.")
            with suppress(OSError):
                described[file] |= sidecars.discard_of(file.location)
    report.warnings[:] = dict.fromkeys(report.warnings)
    return described


def _rows_for(
    files: Sequence[SourceFile], table: Sequence[TableRow], report: ImportReport
) -> dict[SourceFile, list[TableRow]]:
    """A row names its recording by the end of its path, and need not if there is only one."""
    by_name: dict[str | None, list[SourceFile]] = {None: list(files)}
    for file in files:
        for name in file.spellings():
            by_name.setdefault(name, []).append(file)
    rows: dict[SourceFile, list[TableRow]] = {}
    for row in table:
        fits = by_name.get(row.recording, [])
        if len(fits) == 1:
            rows.setdefault(fits[0], []).append(row)
        elif row.recording is None:
            report.warnings.append(row.left_out("it needs a `recording`, as there are several"))
        else:
            why = f"{row.recording!r} fits {plural(len(fits), 'recording')}"
            report.warnings.append(row.left_out(f"{why}; give the end of one's PATH or PATH#PART"))
    report.warnings += [f"{file} has no row in the table" for file in files if file not in rows]
    return rows
