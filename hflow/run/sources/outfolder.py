"""The folder that `hflow import` fills. A file appears there whole, and its name ends in its id."""

import filecmp
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from hflow.container import McapFile
from hflow.episode import Episode
from hflow.errors import DecodeError, EpisodeError
from hflow.importers.cuts import TableRow, cuts_at_markers, cuts_in_table
from hflow.importers.cutting import Cutter
from hflow.importers.interface import Options
from hflow.importers.origin import PROFILES, UNREADABLE, Origin, derived_sha256
from hflow.importers.recording import Recording
from hflow.importers.stamp import WARNINGS, Stamp, open_mcap, recording_at
from hflow.run.sources.discovery import SourceFile
from hflow.run.sources.hashing import ID_LENGTH
from hflow.store.disk import sync
from hflow.store.scratch import Scratch, writer_is_alive
from hflow.units import format_bytes, plural

STAGING = ".importing"
LONGEST_NAME_BYTES, ID_IN_NAME = 200, 8
MOST_LISTED = 20


@dataclass(repr=False)
class ImportReport:
    folder: Path
    episodes: dict[Path, str] = field(default_factory=dict)
    """Each file written, with the id that a run will give it."""
    size_bytes: int = 0
    warnings: list[str] = field(default_factory=list)
    """What was left out or assumed, and the episodes that bad data has cost."""
    errors: list[str] = field(default_factory=list)

    @property
    def succeeded(self) -> bool:
        return not self.errors

    def __repr__(self) -> str:
        written = f"{plural(len(self.episodes), 'episode')} ({format_bytes(self.size_bytes)})"
        lines = [f"Wrote {written} to {self.folder}"]
        for kind, notes in (("Warning", _grouped(self.warnings)), ("Error", _grouped(self.errors))):
            lines += [f"{kind}: {note}" for note in notes[:MOST_LISTED]]
            lines += [f"  and {len(notes) - MOST_LISTED:,} more"] * (len(notes) > MOST_LISTED)
        return "\n".join(lines)


class OutFolder:
    """Its methods raise DecodeError for an episode that cannot be read."""

    def __init__(self, path: Path, options: Options) -> None:
        self._path, self._options = path, options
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
            self._publish(path, origin.name, origin.sha256(self._options), report)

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
            if not len(whole.rows):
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
                sha256 = derived_sha256(origin.sha256(self._options), span.start_ns, span.end_ns)
                stamp = Stamp(sha256, {**described, **cut.metadata})
                with self._scratch.file() as path:
                    with recording_at(path, stamp, PROFILES.get(origin.format, "")) as out:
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

    def _convert(self, origin: Origin, path: Path, described: Mapping[str, str]) -> Recording:
        out = origin.convert(path, self._options, described)
        for damage in out.damage:
            if damage.code == UNREADABLE:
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


def _notes(name: str, out: Recording) -> list[str]:
    damage = (f"{each.detail}; a run will quarantine it as {each.code}" for each in out.damage)
    return [f"{name}: {note}" for note in (*out.warnings, *damage)]
