"""Pipelines: registering steps and gates, and turning them into data that a catalog can keep."""

from hflow.pipeline.definition import define
from hflow.pipeline.loading import load_pipeline
from hflow.pipeline.pipeline import Pipeline

__all__ = ["Pipeline", "define", "load_pipeline"]
