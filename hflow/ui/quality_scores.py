"""The view `quality`, kept between requests, since a large workspace takes minutes to score."""

import threading
from typing import NamedTuple

import pyarrow as pa

from hflow.catalog.catalog import Catalog
from hflow.catalog.database import catalog_query

COLUMNS = ("quality_score", "task_rank", "task_episodes", "why")
QUERY = f"SELECT episode_id, {', '.join(COLUMNS)} FROM quality"
MOST_SCORED_UNASKED = 5_000
"""So many take about two seconds."""


class Scores(NamedTuple):
    commit: int
    rows: pa.Table


class QualityScores:
    def __init__(self) -> None:
        self._latest: Scores | None = None
        self._lock = threading.Lock()

    def at_hand(self, catalog: Catalog) -> Scores | None:
        """The catalog's own if they are quick to work out, and otherwise the last that were."""
        files = catalog.snapshot.tables().get("trajectories", ())
        is_quick = sum(file.rows for file in files) <= MOST_SCORED_UNASKED
        return self.work_out(catalog) if is_quick else self._latest

    def work_out(self, catalog: Catalog) -> Scores:
        commit = catalog.snapshot.commit
        with self._lock:
            if self._latest and self._latest.commit == commit:
                return self._latest
            with catalog_query():
                scores = Scores(commit, catalog.reader().select(QUERY).to_arrow_table())
            if not self._latest or self._latest.commit < commit:
                self._latest = scores
            return scores
