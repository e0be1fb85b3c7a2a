"""What was known of the delivered episodes when their manifest was pinned, as Parquet."""

import mimetypes
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from hflow.catalog.catalog import Catalog
from hflow.catalog.reader import Reader
from hflow.catalog.records import Row
from hflow.catalog.sql import catalog_query
from hflow.curate.origins import Origins
from hflow.exporters.delivery import layout
from hflow.exporters.delivery.episodes import stored_file
from hflow.exporters.delivery.omissions import ARTIFACT, Omissions
from hflow.exporters.job import Job
from hflow.exporters.pseudonyms import Pseudonyms

TABLES = {
    # Of each step, the result that counts, or else its last crash.
    "results": """
        SELECT episode_id, step, version, outcome, why_not, error, tags, code_hash, step_key
        FROM step_runs SEMI JOIN (FROM steps WHERE active) USING (step_key)
        LEFT JOIN (SELECT episode_id, step_key, tags FROM stored.live_results)
            USING (episode_id, step_key)
        WHERE current OR outcome = 'failed' QUALIFY 1 = row_number()
            OVER (PARTITION BY episode_id, step_key ORDER BY current DESC, "commit" DESC)""",
    **{
        view: f'SELECT * EXCLUDE (run_id, "commit") FROM {view}'
        for view in ("measurements", "intervals", "fingerprints", "artifacts")
    },
    "verdicts": "FROM verdicts",
    "topics": "FROM topics",
    "labels": "SELECT episode_id, field, value, author, created_at FROM labels WHERE current",
    "decisions": """
        SELECT episode_id, reason, released, why, author, created_at
        FROM decisions WHERE current""",
    "marks": """
        SELECT episode_id, name, start_ns, end_ns, note, author, created_at
        FROM marks WHERE current""",
}
NAMED_VALUES = {"labels": ("field", "value"), "measurements": ("name", "text")}
"""Tables in which one column says what the text in another is."""
ROWS_AT_ONCE = 100_000


def write_evidence(job: Job, origins: Origins, omissions: Omissions) -> None:
    readers = [(Catalog(job.store, origin.commit).reader(), ids) for origin, ids in origins]
    scopes = [(reader, reader.among("episode_id", ids)) for reader, ids in readers]
    (job.folder / layout.EVIDENCE).mkdir()
    for name, query in TABLES.items():
        parts = (part for reader, scope in scopes for part in _read(reader, query, scope))
        if name == "artifacts":
            parts = (_with_files(job, part, omissions) for part in parts)
        parts = (_without_names(name, part, job.pseudonyms) for part in parts)
        first = next(parts)
        path = job.folder / layout.EVIDENCE / f"{name}.parquet"
        with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
            writer.write_table(first)
            for part in parts:
                writer.write_table(part.cast(first.schema))


def _read(reader: Reader, query: str, scope: str) -> Iterator[pa.Table]:
    """At least one table, be it empty."""
    with catalog_query():
        relation = reader.select(f"SELECT * FROM ({query}) WHERE {scope} ORDER BY ALL")
        batches = relation.to_arrow_reader(ROWS_AT_ONCE)
        tables = (pa.Table.from_batches([batch]) for batch in batches)
        yield next(tables, batches.schema.empty_table())
        yield from tables


def _without_names(name: str, table: pa.Table, pseudonyms: Pseudonyms) -> pa.Table:
    if name == "verdicts":
        conditions = table["condition"].to_pylist()
        rewritten = {condition: pseudonyms.sql(condition) for condition in set(conditions)}
        table = _replacing(table, "condition", [rewritten[each] for each in conditions])
    if name in NAMED_VALUES:
        field, text = NAMED_VALUES[name]
        values = map(pseudonyms.value, table[text].to_pylist(), table[field].to_pylist())
        table = _replacing(table, text, list(values))
    return pseudonyms.table(table)


def _replacing(table: pa.Table, column: str, texts: list[str]) -> pa.Table:
    return table.set_column(table.column_names.index(column), column, pa.array(texts, pa.utf8()))


def _with_files(job: Job, artifacts: pa.Table, omissions: Omissions) -> pa.Table:
    """Deliver the artifacts that are pictures or were named. The others' `path` is null."""

    def deliver(row: Row) -> str | None:
        media_type = mimetypes.guess_type(row["name"])[0] or ""
        is_pixels = media_type.startswith(("image/", "video/")) and "xml" not in media_type
        if not (is_pixels or omissions.keeps(row["episode_id"], ARTIFACT, row["name"])):
            return None
        folder = layout.place_of(layout.ARTIFACTS, row["episode_id"], job.manifest.episodes)
        name = job.pseudonyms.text(f"{row['step']}-{row['name']}")
        path = f"{folder}/{row['sha256'][:8]}-" + re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        key = row["uri"].removeprefix(job.store.root.uri).lstrip("/")
        with stored_file(job, key, row["sha256"]) as stored:
            data = stored.read_bytes()
        (job.folder / folder).mkdir(parents=True, exist_ok=True)
        (job.folder / path).write_bytes(data if is_pixels else omissions.without_names(name, data))
        return path

    rows = artifacts.to_pylist()
    paths = pa.array(job.each("artifacts", deliver, rows) if rows else [], pa.utf8())
    return artifacts.drop_columns(["uri", "sha256", "size_bytes"]).add_column(2, "path", paths)
