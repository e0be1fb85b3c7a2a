"""RLDS as TFDS stores it, read without TensorFlow. The exporter shares its records and features."""

from hflow.importers.rlds.conversion import convert
from hflow.importers.rlds.shards import episodes, recognises

__all__ = ["convert", "episodes", "recognises"]
