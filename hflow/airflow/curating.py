"""The DAG that keeps a manifest, and its export, up to date with the catalog."""

import inspect
from collections.abc import Mapping
from typing import Any

from airflow.sdk import DAG, Asset, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from hflow.airflow.assets import asset_of, asset_of_manifest
from hflow.airflow.connections import Connections
from hflow.airflow.dag_file import anchored, callers_folder, with_anchored_files, with_defaults
from hflow.airflow.exporting import Export
from hflow.airflow.task_log import log, logged
from hflow.curate.manifest import Manifest
from hflow.curate.manifest_store import require_name
from hflow.curate.query import Query
from hflow.workspace import Workspace
from hflow.workspace.arguments import PathLike


def curation_dag(
    name: str,
    sql: str,
    *,
    workspace: PathLike,
    dag_id: str | None = None,
    workspace_conn_id: str | None = None,
    export: Mapping[str, Any] | None = None,
    **options: Any,
) -> DAG:
    """Make a DAG that curates the manifest `name` whenever the catalog of `workspace` changes.

    It pins a new version if what `sql` selects has changed, and each version gets an event of
    `manifest_asset`.

    - `dag_id` defaults to curate_NAME.
    - `workspace_conn_id` names the Airflow Connection for a workspace in a bucket.
    - `export` has arguments of `Workspace.export`, with which each version goes to the folder
      `out_dir`/NAME/VERSION before its event.
    - The further `options` are those of `Workspace.curate`, and of Airflow's `DAG`.
    """
    require_name(name)
    Query(sql)
    folder = callers_folder()
    root = anchored(workspace, folder)
    given = {
        n: options.pop(n) for n in inspect.signature(Workspace.curate).parameters if n in options
    }
    recipe = with_anchored_files({"if_changed": True, **given}, folder)
    exporter = None if export is None else Export.of(export, folder)
    connections, asset = Connections.of(root, workspace_conn_id), asset_of_manifest(root, name)
    options = {"schedule": [asset_of(root)]} | with_defaults(options)
    with DAG(dag_id or f"curate_{name}", **options) as dag:

        @task(inlets=[asset_of(root), asset], outlets=[] if exporter else [asset])
        def curate() -> str:
            """Gives name@version."""
            with logged(), connections.opened():
                manifest = Workspace(root.uri).curate(name, sql, **recipe)
                log.info("%r", manifest)
            _skip_if_announced(asset, manifest, exported=bool(exporter))
            if not exporter:
                _announce(asset, manifest)
            return manifest.reference

        @task(task_id="export", inlets=[asset], outlets=[asset])
        def export_it(reference: str) -> None:
            assert exporter is not None
            with logged(), connections.opened():
                manifest = (opened := Workspace(root.uri)).manifest(reference)
                _announce(asset, manifest, **exporter.write(opened, manifest))

        pinned: Any = curate()
        if exporter:
            export_it(pinned)
    return dag


def _skip_if_announced(asset: Asset, manifest: Manifest, *, exported: bool) -> None:
    """Going by the event, a version whose task or export failed is taken up by the next run."""
    own = _described(manifest)
    for event in get_current_context()["inlet_events"][asset].ascending(False).limit(1):
        told = event.extra or {}
        is_same = all(told.get(key) == own[key] for key in ("manifest", "created_at"))
        if is_same and ("folder" in told or not exported):
            raise AirflowSkipException(f"The selection is still that of {manifest.reference}.")


def _announce(asset: Asset, manifest: Manifest, **more: Any) -> None:
    get_current_context()["outlet_events"][asset].extra = _described(manifest) | more


def _described(manifest: Manifest) -> dict[str, Any]:
    facts = ("uri", "created_at", "commit", "episodes", "hours")
    return {"manifest": manifest.reference, **{name: getattr(manifest, name) for name in facts}}
