"""Redaction: what is covered, blanked or dropped in the episodes that leave a workspace.

Stored files never change. `plans` works out from the catalog what each episode needs, and `copies`
writes a redacted canonical file for it. Exporters and datasets then read that one.
"""

from hflow.redaction.request import Redaction

__all__ = ["Redaction"]
