"""Commits results as they come in, a batch every few seconds, so that a crash loses little.

The results of one job go into one commit, so that an episode is never seen half checked.
"""

import time
from dataclasses import replace

from hflow.catalog.catalog import Catalog
from hflow.catalog.records import Result
from hflow.errors import PipelineError
from hflow.pipeline.definition import Owners

COMMIT_INTERVAL_S = 10.0
MOST_UNCOMMITTED = 20_000


class ResultWriter:
    def __init__(self, catalog: Catalog, run_id: str, owners: Owners) -> None:
        self.failures: list[Result] = []
        self.episodes: set[str] = set()
        self._catalog, self._run_id, self._owners = catalog, run_id, owners
        self._unfinished: dict[str, list[Result]] = {}
        self._batch: list[Result] = []
        self._committed_at = time.monotonic()

    def add(self, result: Result) -> None:
        try:
            for row in result.evidence.get("measurements", ()):
                self._owners.claim(result.step, row["name"])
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
            self._catalog.commit(self._run_id, results=self._batch)
            self._batch, self._committed_at = [], time.monotonic()
