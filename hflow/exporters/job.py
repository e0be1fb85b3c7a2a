"""What a format is given to work with."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from hflow.curate.manifest import Manifest
from hflow.exporters.options import Options
from hflow.exporters.pseudonyms import Pseudonyms
from hflow.exporters.report import ExportReport
from hflow.run.pool import available_cores
from hflow.run.progress import OnProgress, Progress
from hflow.store import Store

Item = TypeVar("Item")
Result = TypeVar("Result")

RESULTS_AHEAD_PER_WORKER = 4


@dataclass
class Job:
    manifest: Manifest
    store: Store
    """The workspace's."""
    folder: Path
    options: Options
    pseudonyms: Pseudonyms
    report: ExportReport
    on_progress: OnProgress | None = None
    _threads: ThreadPoolExecutor = field(init=False)
    _is_over: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self._workers = self.options.workers or available_cores()
        self._threads = ThreadPoolExecutor(self._workers)

    def each(
        self, stage: str, work: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """`work` of each item, in order. It runs on threads, as codecs let go of Python's lock."""
        waiting: deque[Future[Result]] = deque()
        upcoming = iter(items)
        for done in range(len(items)):
            self._show(stage, done, len(items))
            while len(waiting) < min(self._workers * RESULTS_AHEAD_PER_WORKER, len(items) - done):
                waiting.append(self._threads.submit(work, next(upcoming)))
            yield waiting.popleft().result()
        self._show(stage, len(items), len(items))

    def checkpoint(self) -> None:
        """Long work calls this now and then, so that an interrupt or an error ends it."""
        if self._is_over.is_set():
            raise CancelledError

    def close(self) -> None:
        """Returns when nothing writes to the folder any more."""
        self._is_over.set()
        self._threads.shutdown(cancel_futures=True)

    def _show(self, stage: str, done: int, total: int) -> None:
        if self.on_progress:
            self.on_progress(Progress(stage, done, total, done, total))
