"""One export, from a manifest to a finished folder that is on record."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hflow.curate.consent import require_none_revoked, what_may_leave, without_revoked
from hflow.curate.manifest import Manifest
from hflow.curate.outgoing import Outgoing
from hflow.curate.status_changes import status_warnings
from hflow.errors import UsageError, choices
from hflow.exporters.checksums import CHECKSUMS, write_checksums
from hflow.exporters.delivery_draft import DeliveryDraft, DeliveryTerms
from hflow.exporters.interface import FLAGS, Exporter
from hflow.exporters.job import ExportJob, ExportReport
from hflow.exporters.pseudonyms import pseudonyms_for
from hflow.exporters.staging import scratch_beside, staged
from hflow.plugins import Plugins, options_of, with_options
from hflow.progress import OnProgress
from hflow.redaction import Redaction
from hflow.redaction.plans import plans_for
from hflow.redaction.redacting import Redacted, redacted
from hflow.store import Store

EXPORTERS = Plugins[type[Exporter]]("hflow.exporters", Exporter, classes=True)

REDACTION = "redaction.json"


@dataclass(frozen=True)
class ExportRequest:
    """As `Workspace.export` describes it. `options` are the format's own."""

    to: str
    destination: Path
    options: Mapping[str, object]
    keep_names: bool
    name_fields: tuple[str, ...]
    workers: int | None
    redaction: Redaction | None = None
    terms: DeliveryTerms = field(default_factory=DeliveryTerms)


def export(
    manifest: Manifest, store: Store, request: ExportRequest, on_progress: OnProgress | None
) -> ExportReport:
    exporter = _exporter_for(request.to, request.options)
    if request.workers is not None and request.workers < 1:
        raise UsageError(f"--workers is {request.workers}; give 1 or more")
    is_increment = request.terms.since is not None  # which may only withdraw
    if not (manifest.episodes or is_increment):
        raise UsageError(f"manifest {manifest.reference} is empty, so there is nothing to export")
    report = ExportReport(manifest.reference, request.to, request.destination)
    delivery = DeliveryDraft(store, request.terms, exporter, report)
    split = given if isinstance(given := options_of(exporter).get("split"), str) else None
    manifest, revoked = (
        without_revoked(manifest) if is_increment else what_may_leave(manifest, split)
    )
    report.warnings += revoked
    manifest = Outgoing.of(manifest)
    plans = plans_for(manifest, request.redaction)
    with staged(request.destination) as folder, scratch_beside(folder) as copies:
        pseudonyms = pseudonyms_for(
            store, manifest, keep_names=request.keep_names, further_fields=request.name_fields
        )
        manifest = delivery.narrowed(manifest, split, plans, pseudonyms, folder)
        report.warnings += map(pseudonyms.text, status_warnings(store, manifest))
        done = redacted(manifest, plans, copies, request.workers, on_progress)
        report.warnings += map(pseudonyms.topic, plans.warnings + done.warnings())
        job = ExportJob(
            done.manifest, folder, report, pseudonyms, store, request.workers, on_progress
        )
        try:
            if manifest.episodes:
                _state_redaction(done, split, job)
                exporter.write(job)
            else:
                report.notes.append(f"SHA-256 of {CHECKSUMS}: {write_checksums(folder, {})}")
        finally:
            job._stop()
        delivery.hash_files(folder)
        require_none_revoked(manifest)
        report.size_bytes = sum(p.stat().st_size for p in folder.rglob("*") if p.is_file())
    delivery.record()
    if reworded := ", ".join(sorted(pseudonyms._reworded)):
        report.warnings.append(
            f"people's names were also replaced inside the text of these fields: {reworded}. "
            "Check that no other word was mistaken for a name"
        )
    return report


def _state_redaction(done: Redacted, split: str | None, job: ExportJob) -> None:
    if statement := done.statement(split):
        job.report.notes += map(job.pseudonyms.topic, done.notes(split))
        text = json.dumps(job.pseudonyms.value(statement), indent=2, ensure_ascii=False)
        (job.folder / REDACTION).write_bytes(text.encode())


def _exporter_for(format: str, options: Mapping[str, object]) -> Exporter:
    """Raises unless there is such a format, and it has a use for each option that was given."""
    if format not in EXPORTERS.names():
        raise UsageError(f"there is no format {format!r}. {choices(format, EXPORTERS.names())}")
    if (exporter := EXPORTERS.create(format)) is None:
        raise UsageError(f"the plug-in that adds the format {format!r} is broken. Upgrade it.")
    for name in (name for name in options if name not in options_of(exporter)):
        takers = [each for each in EXPORTERS.names() if name in options_of(EXPORTERS.create(each))]
        if not takers:
            known = choices(name, options_of(exporter))
            raise UsageError(f"the format {format} has no option {name!r}. {known}")
        flag = FLAGS.get(name, f"--option {name}")
        raise UsageError(
            f"{flag} has no meaning with --to {format}; it goes with {' or '.join(takers)}"
        )
    return with_options(exporter, options)
