"""Examine a canonical file or a whole workspace, and say what is wrong and how to mend it."""

from hflow.doctor.canonical import examine_file

__all__ = ["examine_file"]
