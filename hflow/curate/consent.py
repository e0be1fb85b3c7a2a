"""Keep revoked episodes from leaving. Today's catalog decides, however old a manifest is."""

from dataclasses import replace

from hflow.catalog.catalog import revoked_now
from hflow.catalog.definition import REVOKED
from hflow.curate.manifest import ROWS, Manifest
from hflow.curate.outgoing import Outgoing
from hflow.errors import UsageError
from hflow.units import plural, some


def revoked_in(manifest: Manifest) -> list[str]:
    if not (revoked := revoked_now(manifest._store, None)):
        return []
    return sorted(revoked.intersection(manifest._read(ROWS)["episode_id"].to_pylist()))


def without_revoked(manifest: Manifest) -> tuple[Manifest, list[str]]:
    """It counts them among what it left out. Its warning names none, as exports hold that."""
    if not (revoked := revoked_in(manifest)):
        return manifest, []
    left_out = manifest.left_out | {REVOKED: manifest.left_out.get(REVOKED, 0) + len(revoked)}
    rest = replace(Outgoing.of(manifest).without(revoked), left_out=left_out)
    return rest, [f"left out {plural(len(revoked), 'revoked episode')}"]


def what_may_leave(manifest: Manifest, split: str | None) -> tuple[Manifest, list[str]]:
    """As `without_revoked`, but raises if nothing is left of the manifest or of the split."""
    rest, warnings = without_revoked(manifest)
    if warnings and not rest.episodes:
        raise UsageError(f"every episode of manifest {manifest.reference} is revoked")
    if split in manifest.splits and split not in rest.splits:
        raise UsageError(f"every episode of the split {split} of {manifest.reference} is revoked")
    return rest, warnings


def require_none_revoked(manifest: Manifest) -> None:
    """For the end of an export, which may have taken hours."""
    if revoked := revoked_in(manifest):
        raise UsageError(
            f"consent was revoked for {some(revoked)} during the export, so nothing of it is "
            "left. Export again."
        )
