"""The report: one HTML file on a manifest or a workspace, with no script and no link out.

Its totals count every episode. What is shown episode by episode is a bounded sample, and the page
says how much that leaves out. The same catalog gives the same bytes.
"""

from hflow.report.page import render, write
from hflow.report.subject import Subject

__all__ = ["Subject", "render", "write"]
