"""`hflow import`: find the episodes of a source as a run does, and write each to a folder.

A file appears there whole, and its name ends in its id.
"""

import filecmp
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from hflow.container import McapFile
from hflow.episode import Episode
from hflow.episode.endings import ENDING_CUT, cut_short
from hflow.errors import DecodeError, EpisodeError, StoreError, UsageError, cause_of
from hflow.importers.cutting import Cutter, TableRow, cuts_at_markers, cuts_in_table
from hflow.importers.origin import UNREADABLE, Origin, derived_sha256
from hflow.importers.registry import importer_of, pieces_of, require_known
from hflow.importers.source import LocatedSource
from hflow.importers.writer import WARNINGS, EpisodeWriter, Stamp, open_mcap, writing_episode
from hflow.plugins import options_of
from hflow.processes import available_cores
from hflow.progress import OnProgress, Progress
from hflow.run.sources.discovery import (
    Discovery,
    Neighbours,
    SourceFile,
    find_recordings,
    why_unfinished,
)
from hflow.run.sources.hashing import ID_LENGTH, hash_sources
from hflow.run.sources.joining import joined_episodes, sidecar_places
from hflow.run.sources.metadata import (
    RECORDER_LAYOUT,
    SidecarReader,
    compile_pattern,
    fields_of_path,
)
from hflow.run.sources.parts import Listed, find_part, parts_in, split_part
from hflow.store import Location
from hflow.store.disk import sync
from hflow.store.scratch import Scratch, writer_is_alive
from hflow.units import format_bytes, plural
from hflow.video.pyav import require_current_pyav

MOST_THREADS = 8

STAGING = ".importing"
LONGEST_NAME_BYTES, ID_IN_NAME = 200, 8
MOST_LISTED = 20


@dataclass(frozen=True)
class ImportRequest:
    source: Location
    folder: Path
    options: Mapping[str, object] = field(default_factory=dict)
    path_pattern: str | None = None
    marker: str | None = None
    table: Sequence[TableRow] | None = None
    join: str | None = None
    """A pattern for the paths of videos that belong together."""

    @property
    def cuts(self) -> bool:
        return self.marker is not None or self.table is not None


@dataclass(repr=False)
class ImportReport:
    """What `import_episodes` wrote to `folder`, with its total `size_bytes` and any `errors`."""

    folder: Path
    episodes: dict[Path, str] = field(default_factory=dict)
    """Each file written, with the id that a run will give it."""
    size_bytes: int = 0
    warnings: list[str] = field(default_factory=list)
    """What was left out or assumed, and the episodes that bad data has cost."""
    errors: list[str] = field(default_factory=list)

    @property
    def succeeded(self) -> bool:
        """Whether there were no errors."""
        return not self.errors

    def __repr__(self) -> str:
        written = f"{plural(len(self.episodes), 'episode')} ({format_bytes(self.size_bytes)})"
        lines = [f"Wrote {written} to {self.folder}"]
        for kind, notes in (("Warning", _grouped(self.warnings)), ("Error", _grouped(self.errors))):
            lines += [f"{kind}: {note}" for note in notes[:MOST_LISTED]]
            lines += [f"  and {len(notes) - MOST_LISTED:,} more"] * (len(notes) > MOST_LISTED)
        return "\n".join(lines)


def import_episodes(request: ImportRequest, on_progress: OnProgress) -> ImportReport:
    require_current_pyav("Importing")
    require_known(request.options)
    source, part = split_part(request.source)
    request, found = replace(request, source=source), find_recordings([source])
    report = ImportReport(request.folder, errors=[*found.errors])
    if request.join is None:
        report.warnings += found.warnings
        listed = _episodes_in(request, found)
    else:
        listed = joined_episodes(source, request.join, found, request.folder)
    files = _finished(listed, found.neighbours, report)
    if part is not None:
        files = [find_part(Listed(files, errors=report.errors), source, part)]
    report.warnings += _unused(request.options, files)
    described = _descriptions(files, request.path_pattern, found.neighbours, report)
    rows = _rows_for(files, request.table, report) if request.table is not None else {}
    files = [file for file in files if request.table is None or file in rows]
    hashes = hash_sources(files, lambda *counts: on_progress(Progress("hashing", *counts)))
    report.errors += hashes.errors + [f"{uri}: {why}" for uri, why in hashes.changing.items()]
    files = list(hashes.identities)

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
    with _OutputFolder(request.folder) as out:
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


def _episodes_in(request: ImportRequest, found: Discovery) -> Listed:
    sources, ready, neighbours = dict(found.others), [], found.neighbours
    for location in found.mcap:
        source = LocatedSource(location.parent, location.name)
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
            "To cut it into episodes, give --marker or --times. To add videos, give --join."
        )
    if not (sources or found.errors):
        raise UsageError(f"there are no recordings in {request.source}")
    count = plural(len(ready), "file")
    warnings = [f"passed over as MCAP already: {count}, such as {first}" for first in ready[:1]]
    parts = (
        parts_in(source, is_named=location == request.source, options=request.options)
        for location, source in sources.items()
    )
    return Listed.joined([Listed(warnings=warnings), *parts])


def _finished(listed: Listed, neighbours: Neighbours, report: ImportReport) -> list[SourceFile]:
    report.warnings += listed.warnings
    report.errors += listed.errors
    files = []
    for file in listed.files:
        if why := why_unfinished(file, neighbours, 0):
            report.warnings.append(f"{file} is left out, as still being written: {why}")
        else:
            files.append(file)
    return files


def _unused(options: Mapping[str, object], files: Sequence[SourceFile]) -> list[str]:
    formats = {_origin_of(file).format for file in files}
    taken = {name for format in formats for name in options_of(importer_of(format))}
    return [
        f"the option {name} is not used, as it has no meaning for {' or '.join(sorted(formats))}"
        for name in options
        if formats and name not in taken
    ]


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
            for place in sidecar_places(file):
                described[file] |= sidecars.fields_for(place)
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


class _OutputFolder:
    """Its methods raise DecodeError for an episode that cannot be read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._scratch = Scratch(path / STAGING)

    def __enter__(self) -> Self:
        self._scratch.folder.mkdir(parents=True, exist_ok=True)
        for left in self._scratch.folder.iterdir():
            if writer_is_alive(left.name) is False:
                left.unlink(missing_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):  # another import is at work there
            self._scratch.folder.rmdir()

    def write_whole(
        self, file: SourceFile, described: Mapping[str, str], report: ImportReport
    ) -> None:
        origin = _origin_of(file)
        with self._scratch.file() as path:
            out = self._convert(origin, path, described)
            _require_unchanged(file)
            report.warnings += _notes(str(file), out)
            self._publish(path, origin.name, origin.sha256(), report)

    def write_cuts(
        self,
        file: SourceFile,
        described: Mapping[str, str],
        where: str | Sequence[TableRow],
        report: ImportReport,
    ) -> None:
        """`where` is a marker topic, or the recording's rows of a table."""
        origin = _origin_of(file)
        with self._opened(origin) as whole, Episode(whole) as episode:
            _require_unchanged(file)
            if not whole.message_count:
                raise DecodeError(whole.damage[0].detail if whole.damage else "it has no messages")
            if warning := episode.metadata.get(WARNINGS):
                report.warnings.append(f"{file}: {warning}")
            if isinstance(where, str):
                cuts = cuts_at_markers(episode, where)
            else:
                cuts = cuts_in_table(episode, where, report.warnings.append)
            cutter = Cutter(whole)
            for cut in cuts:
                span, seconds = cut.span, cut.seconds_into(episode)
                sha256 = derived_sha256(origin.sha256(), span.start_ns, span.end_ns)
                stamp = Stamp(sha256, cutter.described(cut, described))
                with self._scratch.file() as path:
                    with writing_episode(path, stamp, origin.importer.profile) as out:
                        cutter.copy(span, out)
                        out.describe({"cut_start_s": f"{seconds:.3f}"})
                    report.warnings += _notes(f"{file} from {seconds:g} s", out)
                    self._publish(path, f"{origin.name}-{seconds:09.3f}s", sha256, report)

    @contextmanager
    def _opened(self, origin: Origin) -> Iterator[McapFile]:
        is_ready = origin.format == "mcap" and not origin.part.context
        with origin.location.on_disk() if is_ready else self._scratch.file() as path:
            if not is_ready:
                self._convert(origin, path, {})
            yield open_mcap(path)

    def _convert(self, origin: Origin, path: Path, described: Mapping[str, str]) -> EpisodeWriter:
        out = origin.convert(path, described)
        for damage in out._damage:
            if damage.code == UNREADABLE or (damage.code == "over_limit" and not damage.topic):
                raise DecodeError(damage.detail)
        return out

    def _publish(self, finished: Path, name: str, sha256: str, report: ImportReport) -> None:
        """A file that is there already, with the same bytes, keeps its modification time."""
        name = re.sub(r"[^\w.-]+", "_", name).lstrip(".-")
        name = name.encode()[-LONGEST_NAME_BYTES:].decode(errors="ignore")
        target = self._path / f"{name}-{sha256[:ID_IN_NAME]}.mcap"
        if not (target.exists() and filecmp.cmp(finished, target, shallow=False)):
            sync(finished)
            finished.replace(target)
        report.episodes[target] = sha256[:ID_LENGTH]
        report.size_bytes += target.stat().st_size


def _grouped(notes: Sequence[str]) -> list[str]:
    """Each is NAME: TEXT, and a text that holds for many names is said once."""
    names: dict[str, list[str]] = {}
    for note in notes:
        name, colon, text = note.partition(": ") if ": " in note else ("", "", note)
        names.setdefault(colon + text, []).append(name)
    return [
        first + (f" (and {len(others):,} more)" if others else "") + text
        for text, (first, *others) in names.items()
    ]


def _origin_of(file: SourceFile) -> Origin:
    assert file.origin is not None
    return file.origin


def _require_unchanged(file: SourceFile) -> None:
    if not file.is_unchanged():
        raise EpisodeError(str(file), "changed", "it changed while it was read", "Import it again.")


def _notes(name: str, out: EpisodeWriter) -> list[str]:
    damage = (f"{each.detail}; a run will quarantine it as {each.code}" for each in out._damage)
    ending = map(cut_short, filter(None, [out.metadata.get(ENDING_CUT)]))
    return [f"{name}: {note}" for note in (*out._warnings, *damage, *ending)]
