"""Steps, and the evidence that they return."""

from hflow.steps.evidence import Evidence, Interval
from hflow.steps.step import Step, step

__all__ = ["Evidence", "Interval", "Step", "step"]
