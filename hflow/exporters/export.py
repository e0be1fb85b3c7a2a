"""One export, from a manifest to a finished folder."""

import importlib
from contextlib import closing
from pathlib import Path

from hflow.curate.manifest import Manifest
from hflow.errors import UsageError
from hflow.exporters.job import Job
from hflow.exporters.options import Options, format_for
from hflow.exporters.pseudonyms import pseudonyms_for
from hflow.exporters.report import ExportReport
from hflow.exporters.staging import staged
from hflow.run.progress import OnProgress
from hflow.store import Store


def export(
    manifest: Manifest,
    store: Store,
    destination: Path,
    to: str,
    options: Options,
    on_progress: OnProgress | None,
) -> ExportReport:
    module = importlib.import_module(f"hflow.exporters.{format_for(to, options).module}")
    if not manifest.episodes:
        raise UsageError(f"manifest {manifest.reference} is empty, so there is nothing to export")
    report = ExportReport(manifest.reference, to, destination)
    with staged(destination) as folder:
        pseudonyms = pseudonyms_for(
            store, manifest, keep_names=options.keep_names, further_fields=options.name_fields
        )
        job = Job(manifest, store, folder, options, pseudonyms, report, on_progress)
        with closing(job):
            module.write(job)
        report.size_bytes = sum(p.stat().st_size for p in folder.rglob("*") if p.is_file())
    if reworded := ", ".join(sorted(pseudonyms.reworded)):
        report.warnings.append(f"names were also replaced inside the text of {reworded}")
    return report
