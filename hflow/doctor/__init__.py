"""Examine a canonical file or a whole workspace, and say what is wrong and how to mend it."""

from hflow.doctor.canonical import examine_file
from hflow.doctor.diagnosis import Diagnosis, Finding, Leftover

__all__ = ["Diagnosis", "Finding", "Leftover", "examine_file"]
