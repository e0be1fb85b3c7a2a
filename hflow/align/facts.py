"""The order in which a manifest's rows become episodes, and the metadata that each one gets."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from hflow.catalog.definition import STANDARD_FIELDS
from hflow.curate.balancing import WEIGHT
from hflow.curate.manifest import COLUMNS, Manifest
from hflow.curate.manifest_store import origins_of
from hflow.curate.recipe import SPLITS, Selection
from hflow.episode.metadata import field_name

Fact = str | bool | int | float | None

FIELDS = (*STANDARD_FIELDS, "synthetic_timestamps")
TRUTHS = ("success", "synthetic_timestamps")
TAKEN = {
    *(*COLUMNS.names, "uri", "source_episode_id", "source_split", "episode_index", "fps"),
    *("tasks", "length", "dataset_from_index", "dataset_to_index", "sim", "compress"),
}
"""Names that mean something else to a manifest or to a format."""


def in_order_of_splits(rows: pa.Table) -> pa.Table:
    """Train, validation and test come first, then other splits, and last the rows with none."""
    found = pc.unique(rows["split"]).to_pylist()
    found.sort(key=lambda s: (SPLITS.index(s) if s in SPLITS else len(SPLITS), s is None, s or ""))
    places = pc.index_in(rows["split"], pa.array(found, pa.utf8()), skip_nulls=False)
    return rows.take(pc.sort_indices(places))


def facts_of(rows: pa.Table, manifest: Manifest) -> pa.Table:
    """A row for each, of text, truths, int64 and float64. The query's columns beat the metadata."""
    columns = {name: _field(rows, name) for name in FIELDS}
    for name in queried_columns(rows, manifest):
        key = field_name(name)
        if key and key not in TAKEN and (plain := _plain(rows[name])) is not None:
            columns[key] = _filled(plain, columns.get(key))
    known = {name: column for name, column in columns.items() if column.null_count < len(rows)}
    return pa.table({"episode_id": rows["episode_id"], **known})


def queried_columns(rows: pa.Table, manifest: Manifest) -> list[str]:
    """Those that the manifest's queries name, and so not all that `*` gives."""
    recipes = (origin.recipe for origin, _ in origins_of(manifest._store, manifest))
    selections = (recipe for recipe in recipes if isinstance(recipe, Selection))
    sql = "\n".join(f"{each.sql} {WEIGHT if each.weight_by else ''}" for each in selections)
    return [n for n in rows.column_names if re.search(rf"(?<!\w){re.escape(n)}(?!\w)", sql, re.I)]


def _field(rows: pa.Table, name: str) -> pa.ChunkedArray:
    texts = pc.map_lookup(rows["metadata"], name, "first")
    if name not in TRUTHS:
        return texts
    is_known = pc.is_in(texts, pa.array(["true", "false"]))
    return pc.if_else(is_known, pc.equal(texts, "true"), None)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """None for lists, structs and the like."""
    kind = column.type
    if pa.types.is_boolean(kind):
        return column
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return column.cast(pa.int64())
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    try:
        return column.cast(pa.utf8())
    except pa.ArrowException:
        return None


def _filled(column: pa.ChunkedArray, other: pa.ChunkedArray | None) -> pa.ChunkedArray:
    """In a merged manifest, a column of one query is null in the rows of another."""
    return pc.coalesce(column, other) if other is not None and other.type == column.type else column
