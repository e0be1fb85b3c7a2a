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
    """What an export wrote to `folder` in some `format`, with its total `size_bytes`.

    `notes` say what was chosen or done, and `warnings` say what to check.
    """

    manifest: str
    """The manifest, as name@version."""
    format: str
    folder: Path
    episodes: int = 0
    """How many episodes were written. A clip counts as one."""
    frames: int = 0
    """How many frames were written. Zero where the format keeps each stream at its own rate."""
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
    """What an exporter is given: the `manifest` to write, and the `report` to add to."""

    manifest: Manifest
    folder: Path
    """Where to write. It is hidden until the exporter has returned.

    It may already hold the notes of a redaction or an increment.
    """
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
        """Call `work` on each of the `items` on several threads, and yield the results in order.

        Progress is reported under the name `stage`.
        """
        return each_in_order(stage, work, items, self._threads, self._ahead, self._on_progress)

    def raise_if_cancelled(self) -> None:
        """Raise if the export has been interrupted or has failed. Call it during long work."""
        if self._is_over.is_set():
            raise CancelledError

    def _file_of(self, row: Row) -> AbstractContextManager[Path]:
        """The whole file of a row's episode, or its redacted copy, checked against its hash."""
        return checked_file(self.manifest._file(row.columns["sha256"]), self.manifest.reference)

    def _stop(self) -> None:
        """Returns when nothing writes to the folder any more."""
        self._is_over.set()
        self._threads.shutdown(cancel_futures=True)
