"""The stored tables. Rows are only ever added; `retractions` says which results no longer count."""

import io
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hflow.catalog.records import Row

TEXT, INTEGER, NUMBER, FLAG, TIME = "VARCHAR", "BIGINT", "DOUBLE", "BOOLEAN", "TIMESTAMP"
FIELDS, COUNTS, TEXTS, HASHES = (
    "MAP(VARCHAR, VARCHAR)",
    "MAP(VARCHAR, BIGINT)",
    "VARCHAR[]",
    "UBIGINT[]",
)

_LINK = {"episode_id": TEXT, "step_key": TEXT, "run_id": TEXT}
"""Names one result."""

TABLES: dict[str, dict[str, str]] = {
    "runs": {
        "run_id": TEXT,
        "started_at": TIME,
        "pipeline": TEXT,
        "hflow_version": TEXT,
        "host": TEXT,
    },
    "sources": {
        "episode_id": TEXT,
        "run_id": TEXT,
        "uri": TEXT,
        "sha256": TEXT,
        "size_bytes": INTEGER,
        "modified_ns": INTEGER,
        "path_metadata": FIELDS,
        "sidecar_metadata": FIELDS,
    },
    "registrations": {
        "episode_id": TEXT,
        "run_id": TEXT,
        "source_uri": TEXT,
        "source_sha256": TEXT,
        "source_bytes": INTEGER,
        "metadata": FIELDS,
    },
    "originals": {"episode_id": TEXT, "run_id": TEXT, "object": TEXT},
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
        "note": TEXT,
        "tags": TEXTS,
        "inputs": TEXT,
    },
    "retractions": {**_LINK, "reason": TEXT},
    "ingests": {
        **_LINK,
        "object": TEXT,
        "sha256": TEXT,
        "size_bytes": INTEGER,
        "signals": TEXT,
        "start_ns": INTEGER,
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
}
EVIDENCE_TABLES = ("ingests", "topics", "measurements", "intervals", "artifacts", "fingerprints")

_ARROW = {
    TEXT: pa.utf8(),
    INTEGER: pa.int64(),
    NUMBER: pa.float64(),
    FLAG: pa.bool_(),
    TIME: pa.timestamp("us"),
    FIELDS: pa.map_(pa.utf8(), pa.utf8()),
    COUNTS: pa.map_(pa.utf8(), pa.int64()),
    TEXTS: pa.list_(pa.utf8()),
    HASHES: pa.list_(pa.uint64()),
}


def to_parquet(table: str, rows: list[Row]) -> bytes:
    schema = pa.schema({name: _ARROW[kind] for name, kind in TABLES[table].items()})
    if table == "measurements":  # so that a query can skip the names that it does not use
        rows = sorted(rows, key=lambda row: row["name"])
    try:
        data = pa.Table.from_pylist(rows, schema)
    except UnicodeEncodeError:
        data = pa.Table.from_pylist(_as_utf8(rows), schema)
    buffer = io.BytesIO()
    pq.write_table(data, buffer, compression="zstd")
    return buffer.getvalue()


def _as_utf8(value: Any) -> Any:
    """With lone surrogates, which Python allows in text and Parquet does not, spelled out."""
    if isinstance(value, dict):
        return {_as_utf8(key): _as_utf8(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_utf8(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
