"""Commits results as they come in, a batch every few seconds, so that a crash loses little.

The results of one job go into one commit, so that an episode is never seen half checked.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hflow.catalog.catalog import Catalog
from hflow.catalog.records import Result
from hflow.errors import PipelineError
from hflow.pipeline.definition import Owners

COMMIT_INTERVAL_S = 10.0
MOST_UNCOMMITTED = 20_000
INTERRUPTS = (signal.SIGINT, signal.SIGTERM)


class ResultWriter:
    def __init__(self, catalog: Catalog, run_id: str, owners: Owners) -> None:
        self.failures: list[Result] = []
        self.episodes: set[str] = set()
        self.overtaken: set[str] = set()
        """Episodes with a result that was left out, since its inputs changed meanwhile."""
        self._catalog, self._run_id, self._owners = catalog, run_id, owners
        self._unfinished: dict[str, list[Result]] = {}
        self._batch: list[Result] = []
        self._committed_at = time.monotonic()

    def add(self, result: Result) -> None:
        try:
            for row in result.evidence.get("measurements", ()):
                self._owners.claim(result.step, row["name"])
            for row in result.evidence.get("series", ()):
                self._owners.claim(result.step, row["topic"])
        except PipelineError as error:
            result = replace(result, error=str(error), evidence={}, tags=[])
        if result.error:
            self.failures.append(result)
        self._unfinished.setdefault(result.episode_id, []).append(result)

    def finish(self, episode_id: str) -> None:
        if results := self._unfinished.pop(episode_id, []):
            self.episodes.add(episode_id)
            self._batch += results

    def commit_if_due(self) -> None:
        waited_s = time.monotonic() - self._committed_at
        if waited_s >= COMMIT_INTERVAL_S or len(self._batch) >= MOST_UNCOMMITTED:
            self.commit()

    def commit(self) -> None:
        if self._batch:
            with _interrupt_held_back():
                # A commit that fails may yet have landed, so its batch is never offered again.
                batch, self._batch = self._batch, []
                stale = self._catalog.commit(self._run_id, results=batch)
            self.overtaken.update(result.episode_id for result in stale)
            self.failures = [failure for failure in self.failures if failure not in stale]
            self._committed_at = time.monotonic()


@contextmanager
def _interrupt_held_back() -> Iterator[None]:
    """Ctrl-C or SIGTERM takes effect when the block ends. A second one takes effect at once."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {n: own for n in INTERRUPTS if is_main and (own := signal.getsignal(n)) is not None}
    held: list[int] = []

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def hold(number: int, frame: object) -> None:
        held.append(number)
        restore()

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        restore()
        if held:
            signal.raise_signal(held[0])
