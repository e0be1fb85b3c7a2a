"""One export, from a manifest to a finished folder.

It is written under a hidden name, and gets its own only when it is whole and on disk.
"""

import errno
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from hflow.curate.consent import require_none_revoked, what_may_leave, without_revoked
from hflow.curate.manifest import Manifest
from hflow.curate.outgoing import Outgoing
from hflow.curate.status_changes import status_warnings
from hflow.errors import StoreError, UsageError, choices
from hflow.exporters.checksums import write_checksums
from hflow.exporters.interface import FLAGS, Exporter
from hflow.exporters.job import ExportJob, ExportReport
from hflow.exporters.pseudonyms import Pseudonyms, pseudonyms_for
from hflow.exporters.recording import DeliveryDraft, DeliveryTerms
from hflow.plugins import Plugins, options_of, with_options
from hflow.progress import OnProgress
from hflow.redaction import Redaction
from hflow.redaction.plans import plans_for
from hflow.redaction.redacting import Redacted, redacted
from hflow.store import Store
from hflow.store.disk import sync
from hflow.store.scratch import Scratch, writer_is_alive

EXPORTERS = Plugins[type[Exporter]]("hflow.exporters", Exporter, classes=True)

UNFINISHED, REDACTION = ".hflow-unfinished", "redaction.json"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
    split = request.options.get("split")
    manifest, revoked = (
        without_revoked(manifest) if is_increment else what_may_leave(manifest, split)
    )
    report.warnings += revoked
    manifest = Outgoing.of(manifest)
    plans = plans_for(manifest, request.redaction)
    with staged(request.destination) as folder, _beside(folder) as copies:
        pseudonyms = pseudonyms_for(
            store, manifest, keep_names=request.keep_names, further_fields=request.name_fields
        )
        manifest = delivery.narrowed(manifest, plans, pseudonyms, folder)
        report.warnings += map(pseudonyms.text, status_warnings(store, manifest))
        done = redacted(manifest, plans, copies, request.workers, on_progress)
        report.warnings += map(pseudonyms.topic, plans.warnings + done.warnings())
        if manifest.episodes:
            _state_redaction(done, request, folder, report, pseudonyms)
        job = ExportJob(
            done.manifest, folder, report, pseudonyms, store, request.workers, on_progress
        )
        try:
            if manifest.episodes:
                exporter.write(job)
            else:
                write_checksums(folder, {})
        finally:
            job._stop()
        delivery.take_stock(folder)
        require_none_revoked(manifest)
        report.size_bytes = sum(p.stat().st_size for p in folder.rglob("*") if p.is_file())
    delivery.record()
    if reworded := ", ".join(sorted(pseudonyms.reworded)):
        report.warnings.append(f"names were also replaced inside the text of {reworded}")
    return report


@contextmanager
def _beside(folder: Path) -> Iterator[Path]:
    """For files that an export needs and does not deliver. A dead export's are removed with it."""
    with TemporaryDirectory(prefix=f"{folder.name}-", dir=folder.parent) as scratch:
        yield Path(scratch)


def _state_redaction(
    done: Redacted,
    request: ExportRequest,
    folder: Path,
    report: ExportReport,
    pseudonyms: Pseudonyms,
) -> None:
    split = request.options.get("split")
    rows = done.manifest.table(split if isinstance(split, str) else None)
    if episodes := done.outcomes.keys() & rows["episode_id"].to_pylist():
        report.notes += map(pseudonyms.topic, done.notes(episodes))
        text = json.dumps(pseudonyms.value(done.statement(episodes)), indent=2, ensure_ascii=False)
        (folder / REDACTION).write_bytes(text.encode())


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


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """An empty folder, whose content is at `destination` once the block has ended well."""
    _require_vacant(destination)
    # A folder that exists may be a mount point or someone's working directory, so it has to stay.
    is_there = destination.is_dir()
    home = (destination if is_there else destination.parent) / UNFINISHED
    _discard_abandoned(home)
    try:
        with Scratch(home).file() as folder:
            try:
                folder.mkdir(parents=True)
                yield folder
                for path in [*folder.rglob("*"), folder]:
                    sync(path)
                _require_vacant(destination)
                for part in sorted(folder.iterdir()) if is_there else [folder]:
                    part.rename(destination / part.relative_to(folder))
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        if error.errno not in NO_ROOM and UNFINISHED not in str(error.filename):
            raise
        raise StoreError(
            f"{destination} cannot be written: {error.strerror}. Nothing of the export is left."
        ) from error
    finally:
        with suppress(OSError):  # another export is at work in it
            home.rmdir()
    sync(home.parent)


def _require_vacant(destination: Path) -> None:
    is_empty = destination.is_dir() and all(p.name == UNFINISHED for p in destination.iterdir())
    if os.path.lexists(destination) and not is_empty:
        raise UsageError(
            f"{destination} is already there, and an export overwrites nothing. "
            "Give a new or empty folder."
        )


def _discard_abandoned(home: Path) -> None:
    for folder in home.glob("*"):
        if writer_is_alive(folder.name) is False:
            shutil.rmtree(folder, ignore_errors=True)
