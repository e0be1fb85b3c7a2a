"""`hflow import`: find the episodes of a source as a run does, and write each to a folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hflow.importers.cuts import TableRow
from hflow.importers.interface import Options
from hflow.run.progress import OnProgress, Progress
from hflow.run.sources.hashing import hash_sources
from hflow.store import Location
from hflow.units import format_bytes, plural

LONGEST_NAME_BYTES = 200
MOST_LISTED = 20
STAGING = ".importing"


@dataclass(frozen=True)
class ImportRequest:
    source: Location
    folder: Path
    options: Options = field(default_factory=Options)
    path_pattern: str | None = None
    marker: str | None = None
    table: Sequence[TableRow] | None = None


@dataclass
class ImportReport:
    folder: Path
    episodes: dict[Path, str] = field(default_factory=dict)
    """Each file written, with the id that a run will give it."""
    warnings: list[str] = field(default_factory=list)
    """What was left out or assumed, and the episodes that bad data has cost."""
    errors: list[str] = field(default_factory=list)

    @property
    def succeeded(self) -> bool:
        return bool(self.episodes) and not self.errors

    def __str__(self) -> str:
        size = format_bytes(sum(path.stat().st_size for path in self.episodes))
        lines = [f"Wrote {plural(len(self.episodes), 'episode')} ({size}) to {self.folder}"]
        for kind, notes in (("Warning", self.warnings), ("Error", self.errors)):
            lines += [f"{kind}: {note}" for note in notes[:MOST_LISTED]]
            lines += [f"  and {len(notes) - MOST_LISTED:,} more"] * (len(notes) > MOST_LISTED)
        return "\n".join(lines)

    __repr__ = __str__


def import_episodes(request: ImportRequest, on_progress: OnProgress) -> ImportReport:
    importing = _Importing(request)
    found = hash_sources(importing.parts(), lambda *n: on_progress(Progress("hashing", *n)))
    files, report = list(found.known), importing.report
    report.errors += found.errors + [f"{uri}: {why}" for uri, why in found.changing.items()]
    total, done = sum(file.stat.size_bytes for file in files), 0
    try:
        for count, file in enumerate(files, 1):
            importing.take(file, files)
            done += file.stat.size_bytes
            on_progress(Progress("importing", count, len(files), done, total, str(file)))
    finally:
        importing.finish()
    return report
