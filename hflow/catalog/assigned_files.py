"""Recordings that a scheduled run assigns before it knows their episodes, and what came of them."""

from collections.abc import Iterable
from datetime import timedelta

from hflow.catalog.derived import is_large
from hflow.catalog.reader import Reader
from hflow.catalog.records import AssignedFile, FileOutcome, from_stored, now
from hflow.catalog.sql import literal


def assigned_files(reader: Reader, run_id: str | None) -> list[AssignedFile]:
    """Of all batches, in the order in which they were listed."""
    if not reader.has_rows_in(AssignedFile.TABLE):
        return []
    rows = reader.stream("FROM stored.assigned_files WHERE run_id = ? ORDER BY position", run_id)
    return [from_stored(AssignedFile, row) for row in rows]


def file_outcomes(reader: Reader, run_id: str | None) -> dict[str, FileOutcome]:
    """By URI. Of several attempts, the last that did not fail counts, or else the last."""
    if not reader.has_rows_in(FileOutcome.TABLE):
        return {}
    query = 'FROM stored.file_outcomes WHERE run_id = ? ORDER BY error ISNULL, "commit"'
    return {row["uri"]: from_stored(FileOutcome, row) for row in reader.stream(query, run_id)}


def not_ingested(reader: Reader, uris: Iterable[str], most: int) -> list[str]:
    """The sources, in these files or folders, of episodes that the pipeline has yet to ingest."""
    if is_large(reader.snapshot):
        lacking = "SELECT episode_id FROM episodes WHERE status <> 'ok' AND sha256 ISNULL"
        reader = reader.only([row["episode_id"] for row in reader.stream(lacking)])
    rows = reader.stream(f"""
        SELECT DISTINCT source_uri FROM stored.episodes
        ANTI JOIN stored.current_ingests USING (episode_id)
        WHERE {_is_within("source_uri", uris)} ORDER BY source_uri LIMIT {most}""")
    return [row["source_uri"] for row in rows]


def left_unhashed(reader: Reader, uris: Iterable[str], within: timedelta, most: int) -> list[str]:
    """The recordings there that a recent run assigned or left for later, and none has hashed."""
    query = f"""
        SELECT DISTINCT noted.uri FROM (
            SELECT uri, run_id, "commit" FROM stored.assigned_files UNION ALL
            SELECT uri, run_id, "commit" FROM stored.file_outcomes WHERE why_deferred NOTNULL
        ) AS noted
        ANTI JOIN stored.sources AS seen ON seen.uri = noted.uri AND seen."commit" >= noted."commit"
        WHERE run_id IN (SELECT run_id FROM stored.runs WHERE started_at > ?)
        AND ({_is_within("uri", uris)}) ORDER BY 1 LIMIT {most}"""
    return [row["uri"] for row in reader.stream(query, now() - within)]


def _is_within(column: str, uris: Iterable[str]) -> str:
    folders = (literal(uri.rstrip("/") + "/") for uri in uris)
    return " OR ".join(f"starts_with({column} || '/', {folder})" for folder in folders) or "false"
