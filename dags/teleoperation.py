"""Each hour, bring new recordings through the teleoperation pipeline."""

import os

import hflow.airflow

dag = hflow.airflow.pipeline_dag(
    "../steps/teleoperation.py",
    sources=os.environ.get("HFLOW_SOURCES", "../recordings"),
    workspace=os.environ.get("HFLOW_WORKSPACE", "../workspace"),
    schedule="@hourly",
)
