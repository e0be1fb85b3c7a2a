"""Pipelines as Airflow 3 DAGs, an Airflow to try them on, and a way to start a run and follow it.

Airflow itself is imported only when a DAG is made.
"""

import importlib
from typing import TYPE_CHECKING

from hflow.extras import needing

__all__ = ["catalog_asset", "curation_dag", "manifest_asset", "pipeline_dag", "trigger", "up"]

if TYPE_CHECKING:
    from hflow.airflow.assets import catalog_asset, manifest_asset
    from hflow.airflow.curating import curation_dag
    from hflow.airflow.following import trigger
    from hflow.airflow.local import up
    from hflow.airflow.processing import pipeline_dag
else:
    _HOMES = {
        "catalog_asset": "assets",
        "curation_dag": "curating",
        "manifest_asset": "assets",
        "pipeline_dag": "processing",
        "trigger": "following",
        "up": "local",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'hflow.airflow' has no attribute {name!r}")
        with needing("airflow", name):
            return getattr(importlib.import_module(f"hflow.airflow.{_HOMES[name]}"), name)
