"""Write a vendor's delivery: episodes, manifest, evidence and checksums, all by relative path.

The evidence is what was known when the manifest was pinned. The checksums come last, and cover
every other file.
"""

import mimetypes
import os
import re
from collections.abc import Iterator
from importlib.resources import files

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hflow.catalog import extracts
from hflow.catalog.catalog import Catalog
from hflow.catalog.database import catalog_query
from hflow.catalog.reader import Reader
from hflow.catalog.records import Row
from hflow.curate.manifest import COLUMNS, ROWS, HashedFile, checked_file
from hflow.curate.manifest_store import Origins, origins_of
from hflow.curate.outgoing import Outgoing
from hflow.curate.rows import SERIES
from hflow.exporters.checksums import CHECKSUMS, write_checksums
from hflow.exporters.job import ExportJob
from hflow.exporters.pseudonyms import Pseudonyms
from hflow.formats.mcap import DeliveryExporter
from hflow.formats.mcap.episodes import (
    ARTIFACT,
    UNREDACTED,
    Delivered,
    Omissions,
    deliver_episodes,
)
from hflow.formats.mcap.summary import write_summary
from hflow.formats.mcap.verification import (
    ARTIFACTS,
    EVIDENCE,
    GUIDE,
    LEFT_OUT,
    MANIFEST,
    place_of,
)
from hflow.redaction.contents import is_plain_text

TABLES = {
    "results": extracts.RESULTS,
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
BY_TOPIC = ("measurements", "intervals", "fingerprints", "topics")
NAMED_VALUES = {"labels": ("field", "value"), "measurements": ("name", "text")}
"""Tables in which one column says what the text in another is."""
ROWS_AT_ONCE = 100_000


def write(job: ExportJob, options: DeliveryExporter) -> None:
    rows, omissions = job.manifest._read(ROWS), Omissions(job, options)
    origins = origins_of(job._store, job.manifest)
    clipped = rows["episode_id"].filter(rows["clip"].is_valid())
    cut = set() if options.whole_episodes else set(clipped.to_pylist())
    episodes = deliver_episodes(job, omissions, cut)
    write_evidence(job, origins, omissions, cut)
    _write_table(job, MANIFEST, delivered_rows(rows, episodes, job.pseudonyms))
    _write_table(job, LEFT_OUT, omissions.table())
    write_summary(job, "cut" if cut else "whole")
    (job.folder / GUIDE).write_bytes(files(__package__).joinpath(GUIDE).read_bytes())
    hashes = {each.path: each.sha256 for each in episodes}
    checksum = write_checksums(job.folder, hashes)
    job.report.episodes = len(hashes)
    if cut:
        job.report.notes.append(
            "Each clip or span is a file of its own, with nothing from outside it but latched "
            "topics. --option whole_episodes=true delivers whole episodes."
        )
    elif job.manifest.clips:
        job.report.notes.append(f"Episodes are whole. {MANIFEST} has the clips' times.")
    omissions.report()
    job.report.notes.append(f"SHA-256 of {CHECKSUMS}: {checksum}")


def _write_table(job: ExportJob, name: str, table: pa.Table) -> None:
    pq.write_table(table.combine_chunks(), job.folder / name, compression="zstd")


def delivered_rows(rows: pa.Table, delivered: list[Delivered], pseudonyms: Pseudonyms) -> pa.Table:
    ours = {name: rows[name] for name in COLUMNS.names}
    for name in ("path", "sha256", "size_bytes", "metadata"):
        ours[name] = pa.array([getattr(each, name) for each in delivered], ours[name].type)
    ours["canonical_sha256"] = rows["sha256"]
    queried = {name: rows[name] for name in rows.column_names if name not in (*ours, SERIES)}
    for field in {field for each in delivered for field in each.withheld}:
        if (name := f"meta_{field}" if f"meta_{field}" in queried else field) in queried:
            is_withheld = pa.array([field in each.withheld for each in delivered])
            queried[name] = pc.if_else(is_withheld, None, queried[name])
    if "source_uri" in queried and queried["source_uri"].type == pa.utf8():
        queried["source_uri"] = _from_their_common_folder(queried["source_uri"])
    theirs = pseudonyms.table(pa.table(queried))
    return pa.table([*ours.values(), *theirs.columns], names=[*ours, *theirs.column_names])


def _from_their_common_folder(uris: pa.ChunkedArray) -> pa.ChunkedArray:
    common = os.path.commonprefix(uris.drop_null().to_pylist())  # noqa: RUF071 - not all are paths
    return pc.utf8_slice_codeunits(uris, common.rfind("/") + 1)


def write_evidence(job: ExportJob, origins: Origins, omissions: Omissions, cut: set[str]) -> None:
    readers = [(Catalog(job._store, origin.commit).reader(), ids) for origin, ids in origins]
    scopes = [(reader, reader.among("episode_id", ids)) for reader, ids in readers]
    (job.folder / EVIDENCE).mkdir()
    for name, query in TABLES.items():
        stays = Outgoing.of(job.manifest)._topic_stays if name in BY_TOPIC else "true"
        parts = (
            p for reader, scope in scopes for p in _read(reader, query, f"{scope} AND {stays}")
        )
        if name == "artifacts":
            parts = (_with_files(job, part, omissions, cut) for part in parts)
        parts = (_without_names(name, part, job.pseudonyms) for part in parts)
        first = next(parts)
        path = job.folder / EVIDENCE / f"{name}.parquet"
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


def _with_files(
    job: ExportJob, artifacts: pa.Table, omissions: Omissions, cut: set[str]
) -> pa.Table:
    """Deliver the artifacts that are pictures or were named. The others' `path` is null.

    A picture may show any part of its episode, so one of an episode that was `cut` must be named.
    Of a redacted episode, only text can be delivered.
    """
    redacted = Outgoing.of(job.manifest)._redacted_episodes

    def deliver(row: Row) -> str | None:
        media_type = mimetypes.guess_type(row["name"])[0] or ""
        is_pixels = media_type.startswith(("image/", "video/")) and "xml" not in media_type
        is_harmless = is_pixels and row["episode_id"] not in cut
        if not (is_harmless or omissions.keeps(row["episode_id"], ARTIFACT, row["name"])):
            return None
        key = row["uri"].removeprefix(job._store.root.uri).lstrip("/")
        with checked_file(
            HashedFile(job._store / key, row["sha256"]), job.manifest.reference
        ) as path:
            data = path.read_bytes()
        if row["episode_id"] in redacted and not is_plain_text(data):
            omissions.add(row["episode_id"], UNREDACTED, row["name"])
            return None
        folder = place_of(ARTIFACTS, row["episode_id"], job.manifest.episodes)
        name = job.pseudonyms.text(f"{row['step']}-{row['name']}")
        place = f"{folder}/{row['sha256'][:8]}-" + re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        (job.folder / folder).mkdir(parents=True, exist_ok=True)
        (job.folder / place).write_bytes(data if is_pixels else omissions.without_names(name, data))
        return place

    rows = artifacts.to_pylist()
    paths = pa.array(job.each("artifacts", deliver, rows) if rows else [], pa.utf8())
    return artifacts.drop_columns(["uri", "sha256", "size_bytes"]).add_column(2, "path", paths)
