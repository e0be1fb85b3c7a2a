"""What an exporter is given to work with, and the report that it adds to."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from hflow.curate.manifest import Manifest, checked_file
from hflow.curate.rows import Row
from hflow.exporters.pseudonyms import Pseudonyms
from hflow.processes import available_cores
from hflow.progress import OnProgress, each_in_order
from hflow.store import Store
from hflow.units import format_bytes, plural

Item = TypeVar("Item")
Result = TypeVar("Result")
RESULTS_AHEAD_PER_WORKER = 4


@dataclass(repr=False)
class ExportReport:
    manifest: str
    """As name@version."""
    format: str
    folder: Path
    episodes: int = 0
    """A clip counts as one."""
    frames: int = 0
    """Zero where the format keeps each stream at its own rate."""
    size_bytes: int = 0
    worst_alignment_ms: float | None = None
    """The furthest that any sample is from the time of its frame."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    delivery: str | None = None
    """Its name in the view `deliveries`. None if it could not be recorded."""

    def __repr__(self) -> str:
        frames = f", {plural(self.frames, 'frame')}" if self.frames else ""
        head = (
            f"Exported {self.manifest} as {self.format}: {plural(self.episodes, 'episode')}"
            f"{frames}, {format_bytes(self.size_bytes)}"
        )
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join([head, f"  {self.folder}", *self.notes, *warnings])


@dataclass
class ExportJob:
    """What an exporter is given."""

    manifest: Manifest
    folder: Path
    """Hidden until the exporter has returned. It may hold a redaction's or an increment's notes."""
    report: ExportReport
    pseudonyms: Pseudonyms
    """Any metadata that is written must go through this, or people's names leave with it."""
    _store: Store
    _workers: int | None = None
    _on_progress: OnProgress | None = None
    _threads: ThreadPoolExecutor = field(init=False)
    _is_over: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        workers = self._workers or available_cores()
        self._threads, self._ahead = ThreadPoolExecutor(workers), workers * RESULTS_AHEAD_PER_WORKER

    def each(
        self, stage: str, work: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """`work` of each item, in order. It runs on threads, as codecs let go of Python's lock."""
        return each_in_order(stage, work, items, self._threads, self._ahead, self._on_progress)

    def checkpoint(self) -> None:
        """Long work calls this now and then, so that an interrupt or an error ends it."""
        if self._is_over.is_set():
            raise CancelledError

    def _file_of(self, row: Row) -> AbstractContextManager[Path]:
        """The whole file of a row's episode, or its redacted copy, checked against its hash."""
        return checked_file(self.manifest._file(row.columns["sha256"]), self.manifest.reference)

    def _stop(self) -> None:
        """Returns when nothing writes to the folder any more."""
        self._is_over.set()
        self._threads.shutdown(cancel_futures=True)
