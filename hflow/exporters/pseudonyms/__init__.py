"""Keeping people's names out of exports. Each becomes a keyed hash, wherever it occurs."""

from hflow.exporters.pseudonyms.replacing import Pseudonyms
from hflow.exporters.pseudonyms.roster import pseudonyms_for

__all__ = ["Pseudonyms", "pseudonyms_for"]
