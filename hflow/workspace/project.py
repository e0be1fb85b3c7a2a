"""The development loop: look at recordings, start a project, and try a pipeline on one."""

import importlib.resources
import os
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hflow.catalog.catalog import Catalog
from hflow.catalog.lineage import Lineage, lineage_of
from hflow.errors import UsageError
from hflow.progress import OnProgress
from hflow.store import Store, local_path, locate
from hflow.workspace.arguments import PathLike, pipeline_or_path
from hflow.workspace.workspace import Workspace

if TYPE_CHECKING:
    from hflow.pipeline import Pipeline
    from hflow.run.inspection import Inspection

STARTER_FILES = ("pipeline.py", "test_pipeline.py")


def inspect(
    source: PathLike,
    pipeline: "Pipeline | PathLike | None" = None,
    *,
    workers: int | None = None,
    on_progress: OnProgress = lambda progress: None,
) -> "Inspection":
    """Say what the recordings in `source` hold, what is wrong, and which to watch first.

    It runs the default pipeline, or the `pipeline` given, in a temporary folder, and keeps nothing.
    `workers` and `on_progress` are as for `Workspace.run`.
    """
    from hflow.curate.clips import FAULTS
    from hflow.run.inspection import inspection_of

    with tempfile.TemporaryDirectory(prefix="hflow-inspect-") as scratch:
        workspace = Workspace(Path(scratch, "workspace"))
        report = workspace.run(source, pipeline, workers=workers, on_progress=on_progress)
        if not report.statuses:
            causes = [*report.errors, *(f"{path}: {why}" for path, why in report.deferred.items())]
            raise UsageError(causes[0] if causes else f"{source} holds no recordings")
        return inspection_of(report, workspace._catalog().reader(), FAULTS)


def init(folder: PathLike = ".") -> list[Path]:
    """Write a starter pipeline and a test of it into `folder`. Nothing is overwritten."""
    root = local_path(folder)
    for target in (root / name for name in STARTER_FILES):
        if target.exists():
            raise UsageError(f"{target} exists already. Start the project in another folder.")
    root.mkdir(parents=True, exist_ok=True)
    project = re.sub(r"[^\w-]+", "_", root.name) or "project"
    for name in STARTER_FILES:
        template = importlib.resources.files(__package__) / "starter" / f"{name}.txt"
        (root / name).write_text(template.read_text().replace("PROJECT", project), "utf-8")
    return [root / name for name in STARTER_FILES]


def test(
    recording: PathLike,
    pipeline: "Pipeline | PathLike | None" = None,
    *,
    pdb: bool = False,
    out: PathLike | None = None,
    path_pattern: str | None = None,
) -> Lineage:
    """Run every step of a `pipeline` on one `recording`, in this process, and record nothing.

    An episode of a dataset is given as PATH#PART. With `pdb`, a step that raises opens the
    debugger. With `out`, the canonical file and the artifacts are copied to that folder.
    `path_pattern` is as for `Workspace.run`.
    """
    from hflow.run.engine import Execution, run
    from hflow.run.request import Request
    from hflow.run.sources.intake import SourceOptions
    from hflow.run.sources.parts import one_episode

    file = one_episode(os.fspath(recording))
    source = file.location
    options = SourceOptions(path_pattern)
    request = Request([locate(str(file))], pipeline_or_path(pipeline), source_options=options)
    execution = Execution(0, skip_quarantined=False, on_error=_debug if pdb else lambda _: None)
    with tempfile.TemporaryDirectory(prefix="hflow-test-") as scratch:
        store = Store(locate(scratch))
        report = run(store, request, execution)
        for path, why in report.deferred.items():
            raise UsageError(f"{path} seems to be still in the writing: {why}")
        if not report.statuses:
            raise UsageError(report.errors[0])
        lineage = lineage_of(Catalog(store), str(file))
        name = file.origin.name if file.origin else Path(source.name).stem
        folder = None if out is None else local_path(out)
        return replace(
            lineage,
            uri=_copy(lineage.uri, folder, f"{name}.canonical"),
            artifacts=[a | {"uri": _copy(a["uri"], folder, a["name"])} for a in lineage.artifacts],
            series=[s | {"uri": _copy(s["uri"], folder, s["name"])} for s in lineage.series],
            sources=[row | {"kept_uri": None} for row in lineage.sources],
            warnings=report.warnings,
            errors=report.errors,
        )


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it


def _debug(error: BaseException) -> None:
    import pdb
    import traceback

    traceback.print_exception(error)
    pdb.post_mortem(error.__traceback__)


def _copy(uri: str | None, folder: Path | None, name: str) -> str | None:
    if uri is None or folder is None:
        return None
    suffix = Path(uri).suffix
    target = folder / (re.sub(r"[^\w.-]+", "_", name).lstrip(".").removesuffix(suffix) + suffix)
    folder.mkdir(parents=True, exist_ok=True)
    return str(shutil.copyfile(uri, target))
