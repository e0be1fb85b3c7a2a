"""The DAG that keeps a workspace up to date with a pipeline."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, Context, task, task_group

from hflow.airflow.assets import asset_of, inlet_of
from hflow.airflow.backfill import parameters
from hflow.airflow.connections import Connections
from hflow.airflow.counts import require_share
from hflow.airflow.dag_file import anchored, callers_folder, with_defaults
from hflow.airflow.graph import Node, nodes_of
from hflow.airflow.pods import for_airflow
from hflow.airflow.task_ids import ANNOUNCE, BATCH, CONTINUE, PLAN, REPORT
from hflow.airflow.tasks import Tasks
from hflow.catalog.definition import INGEST
from hflow.pipeline import Pipeline, load_pipeline
from hflow.run.engine import Execution
from hflow.run.narrowing import DatedFolders
from hflow.run.request import Request
from hflow.run.scheduled import Batching
from hflow.run.sources.intake import SourceOptions
from hflow.store import local_path
from hflow.workspace.arguments import PathLike, one_or_many

REGARDLESS = "all_done"
"""One episode's failure must not hold up the rest of its batch, or the accounting."""


def pipeline_dag(
    pipeline: Pipeline | PathLike,
    *,
    sources: PathLike | Iterable[PathLike],
    workspace: PathLike,
    schedule: Any = None,
    dag_id: str | None = None,
    batch_mb: float = 500,
    max_batches: int = 32,
    max_episodes: int = 10_000,
    workers: int = 1,
    activate: bool = False,
    path_pattern: str | None = None,
    settle_s: float = 0.0,
    keep_sources: bool = False,
    min_yield: float = 0.0,
    source_conn_id: str | Mapping[str, str] | None = None,
    workspace_conn_id: str | None = None,
    dated_folders: str | None = None,
    lookback_days: float = 2,
    **dag_options: Any,
) -> DAG:
    """Make a DAG that runs a `pipeline` on `sources` into a `workspace`, as `Workspace.run` does.

    Making it opens no source and no workspace. Relative paths start from the calling file. See
    docs/airflow.md.

    - `schedule`, `dag_id` and further `dag_options` go to Airflow's `DAG`. The id defaults to the
      pipeline's name.
    - A run takes at most `max_episodes`. Its batches hold at most about `batch_mb` of recordings
      until there are `max_batches`, after which they grow.
    - Each task has `workers` processes.
    - `activate`, `path_pattern`, `settle_s` and `keep_sources` are as for `Workspace.run`.
    - A run fails if the share of its episodes that are ok is below `min_yield`.
    - `source_conn_id` and `workspace_conn_id` name Connections for buckets, and the first may be a
      dict of them by URI.
    - With `dated_folders`, such as "%Y/%m/%d", a scheduled run lists only the folders from
      `lookback_days` before the last run that succeeded.
    """
    require_share(min_yield)
    folder = callers_folder()
    root, places = anchored(workspace, folder), [anchored(p, folder) for p in one_or_many(sources)]
    given = (
        pipeline if isinstance(pipeline, Pipeline) else local_path(anchored(pipeline, folder).uri)
    )
    loaded = given if isinstance(given, Pipeline) else load_pipeline(given)
    request = Request(
        places,
        given,
        activate,
        source_options=SourceOptions(path_pattern, settle_s),
        with_departed=True,
    )
    batching = Batching(batch_mb, max_batches, max_episodes)
    execution = Execution(workers, keep_sources)
    connections = Connections.of(root, workspace_conn_id, places, source_conn_id)
    dated = None if dated_folders is None else DatedFolders(dated_folders, lookback_days)
    tasks = Tasks(root, loaded, request, batching, execution, folder, connections, min_yield, dated)
    options = with_defaults({"max_active_tasks": 4 * max_batches, **dag_options})
    options["params"] = dag_options.get("params", {}) | parameters([INGEST, *loaded.steps])
    with DAG(dag_id or re.sub(r"[^\w.-]+", "_", loaded.name), schedule=schedule, **options) as dag:
        _lay_out(tasks, dag.dag_id)
    return dag


def _lay_out(tasks: Tasks, dag_id: str) -> None:
    sources = [inlet_of(source) for source in tasks.request.sources or ()]

    def step(node: Node) -> Any:
        @task(task_id=node.name, task_display_name=node.title, trigger_rule=REGARDLESS)
        def run() -> None:
            tasks.run(node)

        options = dict(node.placement)
        if config := options.get("executor_config"):
            options["executor_config"] = for_airflow(config, node.name)
        return run.override(**options)

    @task_group(group_id=BATCH)
    def batch(number: int) -> None:
        """Tasks take the number from their map index. Passing it would join each one to `plan`."""
        placed: dict[str, Any] = {}
        for node in nodes_of(tasks.pipeline):
            placed[node.name] = step(node)()
            placed[node.name].set_upstream([placed[name] for name in sorted(node.after)])

    @task(task_id=PLAN, inlets=sources)
    def plan() -> list[int]:
        return tasks.plan()

    @task(task_id=REPORT, trigger_rule=REGARDLESS)
    def report() -> None:
        tasks.report()

    asset = asset_of(tasks.workspace)

    @task(task_id=ANNOUNCE, trigger_rule=REGARDLESS, inlets=[asset, *sources], outlets=[asset])
    def announce() -> None:
        tasks.announce()

    go_on = Continue(
        continuation=tasks.continuation,
        task_id=CONTINUE,
        trigger_dag_id=dag_id,
        trigger_rule=REGARDLESS,
    )
    batch.expand(number=plan()) >> [report(), announce(), go_on]


class Continue(TriggerDagRunOperator):
    def __init__(self, *, continuation: Callable[[], dict[str, Any]], **options: Any) -> None:
        super().__init__(logical_date=None, **options)
        self._continuation = continuation

    def execute(self, context: Context) -> None:
        self.conf = self._continuation()  # set only now, so that it is not taken for a template
        super().execute(context)
