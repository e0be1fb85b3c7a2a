"""LeRobot datasets: v2.0, v2.1 and v3.0."""

from hflow.importers.lerobot.conversion import convert
from hflow.importers.lerobot.listing import episodes, recognises

__all__ = ["convert", "episodes", "recognises"]
