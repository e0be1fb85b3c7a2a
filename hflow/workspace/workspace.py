"""`Workspace`: a folder of canonical episodes, with its catalog and manifests.

Methods import the engine when they need it, so that a query does not wait for the video codecs.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from hflow.catalog.catalog import Catalog
from hflow.catalog.layout import require_workspace
from hflow.catalog.lineage import Lineage, find_episode, lineage_of
from hflow.catalog.sql import fetch, select
from hflow.curate import Manifest, curate, open_manifest
from hflow.errors import NotFoundError
from hflow.run.progress import OnProgress
from hflow.store import Store, local_path

if TYPE_CHECKING:
    from hflow.episode import Episode
    from hflow.pipeline import Pipeline
    from hflow.run.plan import Plan
    from hflow.run.preparation import Request
    from hflow.run.report import RunReport

Location = str | os.PathLike[str]
Sources = Location | Iterable[Location] | None


class Workspace:
    def __init__(self, location: Location) -> None:
        """Nothing is made until the first run."""
        self._store = Store(local_path(location))

    @property
    def path(self) -> Path:
        return self._store.root

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    def run(
        self,
        sources: Sources = None,
        pipeline: "Pipeline | Location | None" = None,
        *,
        workers: int | None = None,
        steps: Collection[str] = (),
        force: bool = False,
        activate: bool = False,
        path_pattern: str | None = None,
        settle_s: float = 0.0,
        keep_sources: bool = False,
        on_progress: OnProgress = lambda progress: None,
    ) -> "RunReport":
        """Bring some recordings, or else every catalogued episode, up to date with a pipeline.

        With no pipeline, the active one is used. There is a worker process for each core unless
        `workers` says otherwise; zero runs the steps in this process. A step that fails raises
        nothing: see the report's `succeeded` and `failures`.
        """
        from hflow.run.engine import Execution, run

        request = _request(sources, pipeline, steps, force, activate, path_pattern, settle_s)
        return run(self._store, request, Execution(workers, keep_sources, on_progress=on_progress))

    def plan(
        self,
        sources: Sources = None,
        pipeline: "Pipeline | Location | None" = None,
        *,
        steps: Collection[str] = (),
        force: bool = False,
        activate: bool = False,
        path_pattern: str | None = None,
        settle_s: float = 0.0,
        on_progress: OnProgress = lambda progress: None,
    ) -> "Plan":
        """What `run` would do and why, and which statuses would change. Nothing is written."""
        from hflow.run.plan import plan_of
        from hflow.run.preparation import prepare

        request = _request(sources, pipeline, steps, force, activate, path_pattern, settle_s)
        return plan_of(prepare(self._store, request, on_progress))

    def sql(self, query: str, *, as_of: int | None = None) -> duckdb.DuckDBPyRelation:
        """Query the catalog's views, as they are now or as they were at a commit."""
        return select(self._catalog(as_of).connect(), query)

    def curate(self, name: str, sql: str, *, include: Collection[str] = ()) -> Manifest:
        """Pin the episodes that a query selects, as the next version of a manifest.

        Only `ok` episodes are let in, unless `include` names "quarantined" or "pending".
        """
        return curate(
            self._catalog(), name, sql, [include] if isinstance(include, str) else include
        )

    def manifest(self, name: str, version: int | None = None) -> Manifest:
        require_workspace(self._store)
        return open_manifest(self._store, name, version)

    def show(self, episode: Location) -> Lineage:
        """Which code ran on an episode and how it was judged. Give its id's start or its source."""
        return lineage_of(self._catalog(), os.fspath(episode))

    def episode(self, episode: Location) -> "Episode":
        """Open an episode as steps see it: canonical, with its signals and all of its metadata."""
        from hflow.run.jobs import Canonical

        connection = self._catalog().connect()
        episode_id = find_episode(connection, os.fspath(episode))
        query = "SELECT * FROM stored.{} WHERE episode_id = ?"
        (registration,) = fetch(connection, query.format("episodes"), episode_id)
        for ingest in fetch(connection, query.format("current_ingests"), episode_id):
            if canonical := Canonical.of(ingest):
                return canonical.open(self._store, registration["metadata"])
        raise NotFoundError(f"episode {episode_id} has no canonical file; `hflow show` says why")

    def _catalog(self, as_of: int | None = None) -> Catalog:
        require_workspace(self._store)
        return Catalog(self._store, as_of)


def _request(
    sources: Sources,
    pipeline: "Pipeline | Location | None",
    steps: Collection[str],
    force: bool,
    activate: bool,
    path_pattern: str | None,
    settle_s: float,
) -> "Request":
    from hflow.run.planner import Selection
    from hflow.run.preparation import Request
    from hflow.run.sources.intake import SourceOptions

    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    return Request(
        None if listed is None else [local_path(source) for source in listed],
        local_path(pipeline) if isinstance(pipeline, str | os.PathLike) else pipeline,
        activate,
        Selection([steps] if isinstance(steps, str) else steps, force),
        SourceOptions(path_pattern, settle_s),
    )
