"""Everyone whom a workspace knows of, and the secret under which their names are hashed."""

import re
import secrets
from collections.abc import Collection

from hflow.catalog.catalog import Catalog
from hflow.catalog.layout import SECRET
from hflow.curate.manifest import Manifest
from hflow.curate.origins import origins_of
from hflow.curate.recipe import Selection
from hflow.episode.metadata import field_name
from hflow.errors import UsageError, WorkspaceError, choices
from hflow.exporters.pseudonyms.fields import is_machine, is_personal, people_named_in
from hflow.exporters.pseudonyms.replacing import Pseudonyms
from hflow.exporters.pseudonyms.spelling import words_of
from hflow.store import Store

SECRET_BYTES = 32
EVERY_FIELD = """
    WITH entries AS (
        SELECT unnest(map_entries(metadata), recursive := true) FROM (
            SELECT metadata FROM stored.registrations
            UNION ALL SELECT metadata FROM stored.ingests
            UNION ALL SELECT unnest([path_metadata, sidecar_metadata]) FROM stored.sources
        )
        UNION ALL SELECT field, value FROM stored.labels
        UNION ALL SELECT name, text FROM stored.measurements WHERE text NOTNULL
        UNION ALL SELECT 'author', author FROM stored.labels
        UNION ALL SELECT 'author', author FROM stored.decisions
        UNION ALL SELECT 'author', author FROM stored.marks
        UNION ALL SELECT 'host', host FROM stored.runs
    )"""
"""Of every episode and at any time, since a note on one may name a person from another."""


def pseudonyms_for(
    store: Store,
    manifest: Manifest | None = None,
    *,
    keep_names: bool = False,
    further_fields: Collection[str] = (),
) -> Pseudonyms:
    """For an export of a manifest, or for anything else that leaves the workspace."""
    if keep_names:
        if further_fields:
            raise UsageError("either keep names or pseudonymise further fields, not both")
        return Pseudonyms()
    reader = Catalog(store).reader()
    known = {row["key"] for row in reader.fetch(f"{EVERY_FIELD} SELECT DISTINCT key FROM entries")}
    columns = manifest.table().column_names if manifest else []
    further = _checked(further_fields, {field_name(name) for name in (*known, *columns)})
    wanted = [f for f in known if is_personal(f, further) or is_machine(f) or f == "embodiment"]
    found = reader.fetch(f"""
        {EVERY_FIELD} SELECT DISTINCT key, value FROM entries
        WHERE value NOTNULL AND {reader.among("key", wanted)}""")
    people = {row["value"] for row in found if is_personal(row["key"], further)}
    for origin in [manifest, *(o for o, _ in origins_of(store, manifest))] if manifest else ():
        people.update(name for sql in _queries_of(origin) for name in people_named_in(sql, further))
    hosts = {row["value"].partition(".")[0] for row in found if is_machine(row["key"])}
    robots = (row["value"] for row in found if row["key"] == "embodiment")
    return Pseudonyms(
        secret_of(store),
        people=people,
        machines=[host for host in hosts if len(words_of(host)) > 1],  # not a host called kitchen
        further_fields=further,
        spared={word.letters for robot in robots for word in words_of(robot)},  # a common login
    )


def secret_of(store: Store) -> bytes:
    """Made when it is first needed. Of several that race to make it, all use the winner's."""
    if (text := store.read(SECRET)) is None:
        try:
            store.create(SECRET, secrets.token_hex(SECRET_BYTES).encode() + b"\n")
        except PermissionError as error:
            raise WorkspaceError(
                f"{store / SECRET} cannot be made, and pseudonyms need it. "
                "Export once as a user who may write to the workspace."
            ) from error
        text = (store / SECRET).read_bytes()
    if not re.fullmatch(rb"[0-9a-f]{%d}" % (2 * SECRET_BYTES), text.strip()):
        raise WorkspaceError(
            f"{store / SECRET} is damaged. Restore it from a copy, "
            "or remove it and give everyone a new pseudonym."
        )
    return bytes.fromhex(text.decode())


def _checked(fields: Collection[str], known: set[str]) -> set[str]:
    """A misspelt field would leave the names in the real one."""
    names = {field_name(field) for field in ([fields] if isinstance(fields, str) else fields)}
    for name in sorted(names - known):
        raise UsageError(f"there is no field {name!r} to pseudonymise. {choices(name, known)}")
    return names


def _queries_of(manifest: Manifest) -> list[str]:
    gates = [gate["condition"] for gate in manifest.pipeline["gates"]]
    return [*gates, manifest.recipe.sql] if isinstance(manifest.recipe, Selection) else gates
