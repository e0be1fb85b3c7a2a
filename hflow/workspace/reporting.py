"""Reporting on a workspace or one of its manifests."""

from pathlib import Path

from hflow.errors import UsageError
from hflow.store import local_path
from hflow.workspace.base import PathLike
from hflow.workspace.curation import Curation


class Reporting(Curation):
    def report(
        self,
        name: str | None = None,
        *,
        out: PathLike = "report.html",
        as_of: int | None = None,
        rows: int | None = None,
        sheets: int | None = None,
    ) -> Path:
        """Write one HTML file on a manifest as of its commit, or with no name on all episodes.

        Totals count every episode. At most `rows` (300) of them are listed with their checks, and
        at most `sheets` (24) get a contact sheet.
        """
        from hflow.report import Subject, write

        if name is not None and as_of is not None:
            raise UsageError(
                "a manifest has its own commit; give either a name or --as-of (as_of=)"
            )
        manifest, path = None if name is None else self.manifest(name), local_path(out)
        write(Subject(self._catalog(as_of), manifest), path, rows, sheets)
        return path
