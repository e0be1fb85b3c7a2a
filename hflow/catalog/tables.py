"""The stored tables. Rows are only ever added; `retractions` says which results no longer count.

Release 0.1.0 passes over a table that it does not know, but loses a column that it does not know
when it merges files. So new facts go into new tables, for as long as it may share a workspace.
"""

import io
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hflow.catalog.records import Row

if TYPE_CHECKING:
    import pyarrow as pa

TEXT, INTEGER, NUMBER, FLAG, TIME = "VARCHAR", "BIGINT", "DOUBLE", "BOOLEAN", "TIMESTAMP"
FIELDS, COUNTS, TEXTS, HASHES, VECTOR = (
    "MAP(VARCHAR, VARCHAR)",
    "MAP(VARCHAR, BIGINT)",
    "VARCHAR[]",
    "UBIGINT[]",
    "FLOAT[]",
)

_LINK = {"episode_id": TEXT, "step_key": TEXT, "run_id": TEXT}
"""Names one result."""

_SIGNED = {"author": TEXT, "created_at": TIME}

_COLUMNS: dict[str, dict[str, str]] = {
    "runs": {
        "run_id": TEXT,
        "started_at": TIME,
        "pipeline": TEXT,
        "hflow_version": TEXT,
        "host": TEXT,
        "planned_by": TEXT,
        "dag_id": TEXT,
        "dag_run_id": TEXT,
        "task_id": TEXT,
        "map_index": INTEGER,
        "try_number": INTEGER,
        "log_url": TEXT,
    },
    "assignments": {"run_id": TEXT, "batch": INTEGER, "episode_id": TEXT, "steps": TEXTS},
    "assigned_files": {
        **dict.fromkeys(("run_id", "uri", "etag"), TEXT),
        **dict.fromkeys(("batch", "position", "size_bytes", "modified_ns"), INTEGER),
        "sidecars": TEXTS,
    },
    "file_outcomes": {
        **dict.fromkeys(("run_id", "uri", "episode_id", "error", "why_deferred"), TEXT),
        "is_new": FLAG,
        "warnings": TEXTS,
    },
    "sources": {
        "episode_id": TEXT,
        "run_id": TEXT,
        "uri": TEXT,
        "format": TEXT,
        "part": TEXT,
        "listing": TEXT,
        "sha256": TEXT,
        "size_bytes": INTEGER,
        "modified_ns": INTEGER,
        "etag": TEXT,
        "path_metadata": FIELDS,
        "sidecar_metadata": FIELDS,
    },
    "registrations": {
        "episode_id": TEXT,
        "run_id": TEXT,
        "source_uri": TEXT,
        "source_format": TEXT,
        "source_part": TEXT,
        "source_sha256": TEXT,
        "source_bytes": INTEGER,
        "metadata": FIELDS,
    },
    "originals": {"episode_id": TEXT, "run_id": TEXT, "name": TEXT, "object": TEXT},
    "results": {
        **_LINK,
        "step": TEXT,
        "version": TEXT,
        "code_hash": TEXT,
        "started_at": TIME,
        "seconds": NUMBER,
        "attempts": INTEGER,
        "error": TEXT,
        "traceback": TEXT,
        "why_not": TEXT,
        "tags": TEXTS,
        "inputs": TEXT,
    },
    "retractions": {**_LINK, "reason": TEXT},
    "replacements": {**_LINK, "reason": TEXT},
    "examinations": {"episode_id": TEXT, "sha256": TEXT, "correction": TEXT, "is_touched": FLAG},
    "ingests": {
        **_LINK,
        "object": TEXT,
        "sha256": TEXT,
        "size_bytes": INTEGER,
        "encoder": TEXT,
        "signals": TEXT,
        "start_ns": INTEGER,
        "end_ns": INTEGER,
        "duration_s": NUMBER,
        "metadata": FIELDS,
    },
    "topics": {
        **_LINK,
        "topic": TEXT,
        "source_topic": TEXT,
        "schema": TEXT,
        "treatment": TEXT,
        "messages_in": INTEGER,
        "messages_out": INTEGER,
        "dropped": COUNTS,
        "undecodable": INTEGER,
        "note": TEXT,
    },
    "measurements": {
        **_LINK,
        "name": TEXT,
        "topic": TEXT,
        "number": NUMBER,
        "integer": INTEGER,
        "flag": FLAG,
        "text": TEXT,
        "why_not": TEXT,
    },
    "intervals": {
        **_LINK,
        "name": TEXT,
        "topic": TEXT,
        "start_ns": INTEGER,
        "end_ns": INTEGER,
        "detail": TEXT,
    },
    "artifacts": {**_LINK, "name": TEXT, "object": TEXT, "sha256": TEXT, "size_bytes": INTEGER},
    "fingerprints": {**_LINK, "name": TEXT, "topic": TEXT, "hashes": HASHES},
    "embeddings": {**_LINK, "name": TEXT, "topic": TEXT, "vector": VECTOR},
    "moment_embeddings": {
        **_LINK,
        "name": TEXT,
        "topic": TEXT,
        "start_ns": INTEGER,
        "end_ns": INTEGER,
        "vector": VECTOR,
    },
    "trajectories": {**_LINK, "name": TEXT, "columns": TEXTS, "states": VECTOR, "moves": VECTOR},
    "series": {
        **_LINK,
        "name": TEXT,
        "topic": TEXT,
        "columns": TEXTS,
        "samples": INTEGER,
        "object": TEXT,
        "sha256": TEXT,
        "size_bytes": INTEGER,
    },
    "labels": {"episode_id": TEXT, "field": TEXT, "value": TEXT, **_SIGNED},
    "decisions": {"episode_id": TEXT, "reason": TEXT, "released": FLAG, "why": TEXT, **_SIGNED},
    "revoked_people": {"name": TEXT, "field": TEXT, "why": TEXT, **_SIGNED},
    "marks": {
        "episode_id": TEXT,
        "name": TEXT,
        "start_ns": INTEGER,
        "end_ns": INTEGER,
        "note": TEXT,
        "withdrawn": FLAG,
        **_SIGNED,
    },
    "regions": {
        "episode_id": TEXT,
        "topic": TEXT,
        **dict.fromkeys(
            ("start_ns", "end_ns", "left_px", "top_px", "right_px", "bottom_px"), INTEGER
        ),
        "sha256": TEXT,
        "note": TEXT,
        "withdrawn": FLAG,
        **_SIGNED,
    },
    "mark_imports": {"episode_id": TEXT, "uri": TEXT, "sha256": TEXT},
    "deliveries": {
        **dict.fromkeys(("run_id", "name", "recipient", "since", "manifest", "format"), TEXT),
        "folder": TEXT,
        "folder_sha256": TEXT,
        **_SIGNED,
    },
    "delivered_rows": {
        "run_id": TEXT,
        "episode_id": TEXT,
        "clip": INTEGER,
        "split": TEXT,
        "start_ns": INTEGER,
        "end_ns": INTEGER,
        "canonical_sha256": TEXT,
        "redaction": TEXT,
        "content_key": TEXT,
        "files": FIELDS,
    },
    "withdrawals": {
        "run_id": TEXT,
        "episode_id": TEXT,
        "clip": INTEGER,
        "delivered_in": TEXT,
        "reason": TEXT,
    },
}
TABLES = {table: columns | {"commit": INTEGER} for table, columns in _COLUMNS.items()}
"""A writer learns its commit's number after its files are written, so it leaves `commit` NULL and
the log supplies it. A compaction writes it out."""
EVIDENCE_TABLES = (
    *("ingests", "topics", "measurements", "intervals"),
    *("artifacts", "fingerprints", "embeddings", "moment_embeddings", "trajectories", "series"),
)
BULKY_TABLES = ("moment_embeddings",)
"""Those with many rows for an episode, each of some kilobytes."""


def sort_order(table: str) -> tuple[str, ...]:
    """So that a query skips the names and the steps that it does not use."""
    return {
        "runs": ("run_id",),
        "revoked_people": ("name",),
        "deliveries": ("run_id",),
        "assignments": ("run_id", "batch", "episode_id"),
        "assigned_files": ("run_id", "position"),
        "file_outcomes": ("run_id", "uri"),
        "results": ("step_key", "episode_id"),
        "measurements": ("name", "step_key", "episode_id"),
    }.get(table, ("episode_id",))


def from_parquet(path: Path, *columns: str) -> list[Row]:
    import pyarrow.parquet as pq

    return list(pq.ParquetFile(path).read(list(columns)).to_pylist())


def to_parquet(table: str, rows: list[Row]) -> bytes:
    import pyarrow.parquet as pq

    buffer, rows = io.BytesIO(), sorted(rows, key=itemgetter(*sort_order(table)))
    pq.write_table(_to_arrow(table, rows), buffer, compression="zstd")
    return buffer.getvalue()


def as_stored(table: str, rows: list[Row]) -> list[Row]:
    """The rows as they would read back, in plain types. Raises as storing them would."""
    return list(_to_arrow(table, rows).to_pylist()) if rows else []


def _to_arrow(table: str, rows: list[Row]) -> "pa.Table":
    import pyarrow as pa  # only a writer pays for loading it

    types = {
        TEXT: pa.utf8(),
        INTEGER: pa.int64(),
        NUMBER: pa.float64(),
        FLAG: pa.bool_(),
        TIME: pa.timestamp("us"),
        FIELDS: pa.map_(pa.utf8(), pa.utf8()),
        COUNTS: pa.map_(pa.utf8(), pa.int64()),
        TEXTS: pa.list_(pa.utf8()),
        HASHES: pa.list_(pa.uint64()),
        VECTOR: pa.list_(pa.float32()),
    }
    schema = pa.schema({name: types[kind] for name, kind in TABLES[table].items()})
    try:
        return pa.Table.from_pylist(rows, schema)
    except UnicodeEncodeError:
        return pa.Table.from_pylist(_as_utf8(rows), schema)


def _as_utf8(value: Any) -> Any:
    """With lone surrogates, which Python allows in text and Parquet does not, spelled out."""
    if isinstance(value, dict):
        return {_as_utf8(key): _as_utf8(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_utf8(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
