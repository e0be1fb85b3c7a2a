"""The questions that manifests, reports, exports and `doctor` ask, beyond what users' views tell.

Those whose answer has a row for each episode are SQL, since their callers take them as Arrow
tables, narrow them or join them with views. Each of those has the column `episode_id`.
"""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from hflow.catalog.database import catalog_query
from hflow.catalog.log import Snapshot
from hflow.catalog.reader import Reader
from hflow.catalog.records import Row
from hflow.catalog.sql import literal, literals
from hflow.catalog.tables import TABLES

if TYPE_CHECKING:
    import pyarrow as pa

FILES = "FROM stored.files"
"""The current canonical files."""
SERIES = """
    SELECT episode_id, topic, object AS path, step FROM stored.current_series
    JOIN (SELECT step_key, step FROM steps WHERE active) USING (step_key)"""
"""The files of the current derived series."""
RECORDED_SUCCESS = """
    SELECT episode_id, TRY_CAST(metadata['success'] AS BOOLEAN) AS recorded_success
    FROM stored.last_ingests"""
"""The outcome in the recording itself, whatever a sidecar or a label says."""
DUPLICATE_GROUPS = "SELECT episode_id, duplicate_group FROM duplicates"
ARRIVALS = 'SELECT episode_id, min("commit") AS arrival FROM stored.registrations GROUP BY 1'
RESULTS = """
    SELECT episode_id, step, version, outcome, why_not, error, tags, code_hash, step_key
    FROM step_runs SEMI JOIN (FROM steps WHERE active) USING (step_key)
    LEFT JOIN (SELECT episode_id, step_key, tags FROM stored.live_results)
        USING (episode_id, step_key)
    WHERE current OR outcome = 'failed' QUALIFY 1 = row_number()
        OVER (PARTITION BY episode_id, step_key ORDER BY current DESC, "commit" DESC)"""
"""Of each active step, the result that counts, or else its last crash."""
UNMEASURED = """
    SELECT episode_id, step, step_key, is_done, why_not, error
    FROM (SELECT episode_id FROM stored.episodes)
    CROSS JOIN (SELECT step, step_key FROM steps WHERE active AND kind <> 'transform')
    LEFT JOIN (
        SELECT episode_id, step_key, why_not, true AS is_done FROM stored.live_results
    ) USING (episode_id, step_key)
    LEFT JOIN (
        SELECT episode_id, step_key, arg_max(error, "commit") AS error FROM stored.results
        WHERE error NOTNULL GROUP BY ALL
    ) USING (episode_id, step_key)
    WHERE is_done IS NULL OR why_not NOTNULL"""
"""Where an active step has not run, has crashed, or found nothing to measure."""

_EVERY_FIELD = """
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
        UNION ALL SELECT 'author', author FROM stored.regions
        UNION ALL SELECT 'host', host FROM stored.runs
    )"""


def sharing_a_hash(reader: Reader, episode_id: str) -> list[str]:
    """The episodes that have a hash of this one's fingerprints, with itself if there are any."""
    query = """
        WITH shared AS (SELECT episode_id, hash FROM stored.shared_hashes)
        SELECT DISTINCT episode_id FROM shared
        SEMI JOIN (FROM shared WHERE episode_id = ?) USING (hash)"""
    return [row["episode_id"] for row in reader.fetch(query, episode_id)]


def encoders(reader: Reader) -> set[str]:
    """Every build that has written a canonical file."""
    query = "SELECT DISTINCT encoder FROM stored.ingests WHERE encoder NOTNULL"
    return {row["encoder"] for row in reader.stream(query)}


def encoders_of(reader: Reader, rows: "pa.Table", among: Collection[str]) -> set[str]:
    """Those of some builds that wrote the file at a `path` of the rows, which are in order."""
    first, last = (literal(rows["episode_id"][at].as_py()) for at in (0, -1))
    written = reader.select(f"""
        SELECT object AS path, encoder FROM stored.ingests
        WHERE episode_id BETWEEN {first} AND {last} AND encoder IN {literals(among)}""")
    with catalog_query():
        found = reader.join(written, rows.select(["path"]), "semi").select("encoder").distinct()
        return {encoder for (encoder,) in found.fetchall()}


def text_fields(reader: Reader) -> set[str]:
    """All that has ever held text: metadata, labels, measurements, `author` and `host`."""
    return {row["key"] for row in reader.stream(f"{_EVERY_FIELD} SELECT DISTINCT key FROM entries")}


def texts_in(reader: Reader, fields: Collection[str]) -> list[tuple[str, str]]:
    """Each of these fields with each value that it has ever had, on any episode."""
    rows = reader.stream(f"""
        {_EVERY_FIELD} SELECT DISTINCT key, value FROM entries
        WHERE value NOTNULL AND {reader.among("key", fields)}""")
    return [(row["key"], row["value"]) for row in rows]


def every_topic(reader: Reader) -> list[str]:
    """That any episode has ever had, derived series included."""
    query = "SELECT topic FROM stored.topics UNION SELECT topic FROM stored.series"
    return [row["topic"] for row in reader.stream(query)]


def steps_that_stored(reader: Reader, table: str, name: str) -> dict[str, bool]:
    """The steps that have ever stored intervals or artifacts of a name, and whether each is active.

    Any version of a step counts, so a step is among them while its new version has yet to run.
    """
    rows = reader.stream(f"""
        SELECT DISTINCT step, step IN (SELECT step FROM steps WHERE active) AS is_active FROM steps
        WHERE step_key IN (SELECT step_key FROM stored.{table} WHERE name = {literal(name)})""")
    return {row["step"]: row["is_active"] for row in rows}


def annotation_names(reader: Reader) -> list[str]:
    """That any mark or interval has ever had."""
    query = "SELECT name FROM stored.marks UNION SELECT name FROM stored.intervals"
    return [row["name"] for row in reader.stream(query)]


def fields_ever(reader: Reader, fields: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """Each episode with each value that one of these metadata fields has ever had on it."""
    rows = reader.stream(f"""
        SELECT DISTINCT episode_id, key, value FROM (
            SELECT episode_id, unnest(map_entries(metadata), recursive := true) FROM (
                SELECT episode_id, metadata FROM stored.registrations
                UNION ALL SELECT episode_id, metadata FROM stored.ingests
                UNION ALL SELECT episode_id, unnest([path_metadata, sidecar_metadata])
                FROM stored.sources
            ) UNION ALL SELECT episode_id, field, value FROM stored.labels
        ) WHERE value NOTNULL AND {reader.among("key", fields)}""")
    return ((row["episode_id"], row["key"], row["value"]) for row in rows)


def topics_ever(reader: Reader, episodes: Collection[str]) -> dict[str, list[str]]:
    """By episode, of all its canonical files and derived series, current or not."""
    rows = reader.stream(f"""
        SELECT episode_id, list(topic) AS topics FROM (
            SELECT episode_id, topic FROM stored.topics
            UNION SELECT episode_id, topic FROM stored.series
        ) WHERE {reader.among("episode_id", episodes)} GROUP BY episode_id""")
    return {row["episode_id"]: row["topics"] for row in rows}


class NamedObject(NamedTuple):
    object: str
    role: str
    episode_id: str
    size_bytes: int | None


def named_objects(reader: Reader) -> Iterator[NamedObject]:
    """Every object that a row of any commit names."""
    rows = reader.stream("""
        SELECT object, 'the canonical file' AS role, episode_id, size_bytes FROM stored.ingests
        UNION SELECT signals, 'the signals', episode_id, NULL FROM stored.ingests
        UNION SELECT object, 'the kept original', episode_id, NULL FROM stored.originals
        UNION SELECT object, 'artifact ' || name, episode_id, size_bytes FROM stored.artifacts
        UNION SELECT object, 'series ' || name, episode_id, size_bytes FROM stored.series""")
    return (NamedObject(**row) for row in rows if row["object"])


def latest_runs(reader: Reader, most: int) -> list[Row]:
    """Their rows of the view `runs`, the latest first."""
    runs = reader.fetch(f'FROM stored.runs ORDER BY "commit" DESC LIMIT {most}')
    chosen = literals(row["run_id"] for row in runs)
    reader = reader.since(runs[-1]["commit"]) if runs else reader
    return reader.fetch(f'FROM runs WHERE run_id IN {chosen} ORDER BY "commit" DESC')


class FailingStep(NamedTuple):
    step: str
    episodes: int
    error: str
    """The latest, which is of the episode `example`."""
    example: str


def failing_steps(reader: Reader) -> list[FailingStep]:
    """The active steps that have crashed on episodes for which they still have no result."""
    rows = reader.stream("""
        WITH failed AS (
            FROM stored.results SEMI JOIN (FROM steps WHERE active) USING (step_key)
            WHERE error NOTNULL
        )
        SELECT step, count(DISTINCT episode_id) AS episodes, arg_max(error, "commit") AS error,
            arg_max(episode_id, "commit") AS example
        FROM failed ANTI JOIN stored.live_results USING (episode_id, step_key)
        GROUP BY step ORDER BY episodes DESC, step""")
    return [FailingStep(**row) for row in rows]


def changed_since(reader: Reader, before: Snapshot, most: int) -> list[str] | None:
    """The episodes that have rows of later commits. None if there are more, or any may differ."""
    after = reader.snapshot
    if (before.pipeline, before.measurements) != (after.pipeline, after.measurements):
        return None
    then, now = (  # compaction leaves a table's count of rows alone
        {table: sum(file.rows for file in files) for table, files in each.tables().items()}
        for each in (before, after)
    )
    later = [
        f'SELECT episode_id FROM stored.{table} WHERE "commit" > {before.commit}'
        for table, rows in now.items()
        if rows != then.get(table) and "episode_id" in TABLES.get(table, ())
    ]
    query = f"SELECT DISTINCT * FROM ({' UNION ALL '.join(later)}) LIMIT {most + 1}"
    found = [row["episode_id"] for row in reader.fetch(query)] if later else []
    return found if len(found) <= most else None
