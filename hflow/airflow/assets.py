"""A workspace's catalog and manifests as Airflow assets, and sources as inlets."""

from airflow.providers.common.compat.lineage.entities import File
from airflow.sdk import Asset

from hflow.airflow.dag_file import anchored, callers_folder
from hflow.curate.manifest import FOLDER
from hflow.curate.manifest_store import require_name
from hflow.store import DiskLocation, Location
from hflow.workspace.arguments import PathLike


def catalog_asset(workspace: PathLike) -> Asset:
    """The Airflow asset for the catalog of a `workspace`, to use in a DAG's `schedule`.

    Each event's `extra` has the latest `commit` and its `time`. It also has the `episodes`, `ok`,
    `quarantined`, `pending`, `failures` and `hours` of the run.
    """
    return asset_of(anchored(workspace, callers_folder()))


def manifest_asset(name: str, *, workspace: PathLike) -> Asset:
    """The Airflow asset for the manifest `name` in a `workspace`, to use in a DAG's `schedule`.

    `curation_dag` emits an event for each version, once it is exported. Its `extra` has the
    `manifest` as name@version, its `uri`, `commit`, `episodes` and `hours`, and the `folder` and
    `delivery` of its export, if there is one.
    """
    require_name(name)
    return asset_of_manifest(anchored(workspace, callers_folder()), name)


def asset_of(workspace: Location) -> Asset:
    return Asset(uri=_uri(workspace / "catalog"))


def asset_of_manifest(workspace: Location, name: str) -> Asset:
    return Asset(uri=_uri(workspace / FOLDER / name))


def inlet_of(source: Location) -> File:
    """It is no `Asset`, as a task fails if another DAG has an asset of that URI by another name."""
    return File(_uri(source))


def _uri(location: Location) -> str:
    return location.path.as_uri() if isinstance(location, DiskLocation) else location.uri
