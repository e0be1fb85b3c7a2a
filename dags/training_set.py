"""Whenever the catalog changes, pin the demonstrations that are fit to train on."""

import os

import hflow.airflow

dag = hflow.airflow.curation_dag(
    "training_set",
    "SELECT episode_id, task FROM episodes WHERE success IS NOT false",
    workspace=os.environ.get("HFLOW_WORKSPACE", "../workspace"),
    drop_duplicates=True,
    split=(80, 10, 10),
)
