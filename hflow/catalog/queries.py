"""The questions that a run asks of the catalog. Where `episodes` is None, they are about all."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime
from functools import wraps
from operator import itemgetter
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from hflow.catalog.derived import is_large
from hflow.catalog.gates import with_results_of
from hflow.catalog.reader import Reader
from hflow.catalog.records import (
    Canonical,
    Link,
    LiveResult,
    Original,
    Registration,
    Sighting,
    Tables,
    from_stored,
)
from hflow.catalog.sql import literal, literals
from hflow.catalog.tables import EVIDENCE_TABLES

Episodes = Collection[str] | None
Others = ParamSpec("Others")
Answer = TypeVar("Answer")

_RESULT = "step, step_key, run_id, version, code_hash, inputs"
_LINK_OF = itemgetter("episode_id", "step_key", "run_id")
_BY_RUN = "run_id IN (SELECT run_id FROM stored.runs WHERE ? IN (run_id, planned_by))"
"""The run itself, or the tasks that it planned."""


def _narrowed(
    question: Callable[Concatenate[Reader, Episodes, Others], Answer],
) -> Callable[Concatenate[Reader, Episodes, Others], Answer]:
    """It is asked of just the files that may hold its episodes."""

    @wraps(question)
    def ask(reader: Reader, episodes: Episodes, /, *a: Others.args, **k: Others.kwargs) -> Answer:
        return question(reader.about(episodes), episodes, *a, **k)

    return ask


def _since_start(reader: Reader, run_id: str | None) -> Reader:
    """The quickest reader for what a run has done."""
    query = 'SELECT min("commit") AS first FROM stored.runs WHERE ? IN (run_id, planned_by)'
    if not is_large(reader.snapshot):
        return reader
    return reader.since(reader.fetch(query, run_id)[0]["first"] or 0)


def _among(reader: Reader, episodes: Episodes) -> str:
    return reader.among("episode_id", episodes)


def _active_keys(reader: Reader) -> str:
    return literals(step.key for step in reader.pipeline.all_steps) if reader.pipeline else "('')"


# Episodes and their sources


@_narrowed
def registrations(reader: Reader, episodes: Episodes) -> dict[str, Registration]:
    rows = reader.stream(f"FROM stored.episodes WHERE {_among(reader, episodes)}")
    return {row["episode_id"]: Registration(**row) for row in rows}


@_narrowed
def labels(reader: Reader, episodes: Episodes) -> dict[str, dict[str, str]]:
    """People's standing labels, by episode and field."""
    if not reader.has_rows_in("labels"):
        return {}
    rows = reader.stream(f"FROM stored.labelled WHERE {_among(reader, episodes)}")
    return {row["episode_id"]: row["metadata"] for row in rows}


def sightings_at(reader: Reader, uris: Iterable[str]) -> list[Sighting]:
    """The latest at each place in these sources, oldest first."""
    return _sightings(reader, reader.among("uri", uris))


def sightings_around(reader: Reader, episodes: Episodes) -> list[Sighting]:
    """The latest at each place where one of these episodes has ever been seen, oldest first."""
    place = "concat(uri, '#', part)"
    ever = f"{place} IN (SELECT {place} FROM stored.sources WHERE {_among(reader, episodes)})"
    return _sightings(reader, "true" if episodes is None else ever)


@_narrowed
def last_listings(reader: Reader, episodes: Episodes) -> dict[str, Sighting]:
    """Of each episode that has been seen in a format other than MCAP, the latest such sighting."""
    rows = reader.stream(f"""
        SELECT * EXCLUDE (run_id, "commit") FROM stored.sources
        WHERE format NOTNULL AND {_among(reader, episodes)} ORDER BY "commit" """)
    return {row["episode_id"]: Sighting(**row) for row in rows}


def _sightings(reader: Reader, condition: str) -> list[Sighting]:
    rows = reader.stream(f"""
        SELECT * EXCLUDE (run_id, "commit") FROM (
            SELECT DISTINCT ON (uri, part) * FROM stored.sources
            WHERE {condition} ORDER BY uri, part, "commit" DESC
        ) ORDER BY "commit", uri, part""")
    return [Sighting(**row) for row in rows]


def source_uris(reader: Reader) -> set[str]:
    return {row["uri"] for row in reader.stream("SELECT DISTINCT uri FROM stored.sources")}


def originals(reader: Reader, episodes: Episodes) -> list[Original]:
    """Oldest first."""
    if not reader.has_rows_in("originals"):
        return []
    rows = reader.stream(f"""
        SELECT episode_id, object, name FROM stored.originals
        WHERE {_among(reader, episodes)} ORDER BY "commit" """)
    return [Original(**row) for row in rows]


def episodes_from(reader: Reader, uris: Iterable[str], unless_done: set[str]) -> list[str]:
    """Those from these files or folders that have a canonical file or a kept original.

    An episode is left out if it has a result for each of the step keys `unless_done`.
    """
    folders = (literal(uri.rstrip("/") + "/") for uri in uris)
    is_from_there = " OR ".join(f"starts_with(source_uri || '/', {folder})" for folder in folders)
    rows = reader.stream(f"""
        SELECT episode_id FROM stored.episodes
        SEMI JOIN (
            SELECT episode_id FROM stored.current_ingests WHERE object NOTNULL
            UNION ALL SELECT episode_id FROM stored.originals
        ) USING (episode_id)
        ANTI JOIN ({with_results_of(unless_done)}) USING (episode_id) WHERE {is_from_there}""")
    return [row["episode_id"] for row in rows]


# Results


class EpisodeState(NamedTuple):
    """An episode that the reader's pipeline has ingested."""

    episode_id: str
    canonical: Canonical | None
    """None if nothing of its recording could be read."""
    results: Mapping[str, LiveResult]
    """By the name of their step."""


@_narrowed
def episode_states(reader: Reader, episodes: Episodes) -> Iterator[EpisodeState]:
    results, replace_for = "stored.live_results", "NULL"
    if reader.has_rows_in("replacements"):
        replace_for, link = "replace_for", "episode_id, step_key, run_id"
        results += f""" LEFT JOIN (
            SELECT {link}, list(reason) AS replace_for FROM stored.replacements GROUP BY ALL
        ) USING ({link})"""
    for row in reader.stream(f"""
        SELECT episode_id, step_key, object, signals, metadata, results
        FROM stored.current_ingests JOIN (
            SELECT episode_id, list(({_RESULT}, {replace_for})) AS results FROM {results}
            WHERE step_key IN {_active_keys(reader)} AND {_among(reader, episodes)} GROUP BY ALL
        ) USING (episode_id)"""):
        episode_id, live = row.pop("episode_id"), row.pop("results")
        by_step = {each[0]: LiveResult(episode_id, *each) for each in live}
        yield EpisodeState(episode_id, Canonical(**row) if row["object"] else None, by_step)


@_narrowed
def canonical_files(reader: Reader, episodes: Episodes) -> dict[str, Canonical]:
    rows = reader.stream(f"""
        SELECT episode_id, step_key, object, signals, metadata FROM stored.current_ingests
        WHERE object NOTNULL AND {_among(reader, episodes)}""")
    return {row.pop("episode_id"): Canonical(**row) for row in rows}


def series_files(reader: Reader, episode_id: str) -> list[str]:
    """The objects that hold an episode's current derived series."""
    if not reader.has_rows_in("series"):
        return []
    query = "SELECT object FROM stored.current_series WHERE episode_id = ?"
    return [row["object"] for row in reader.about([episode_id]).stream(query, episode_id)]


@_narrowed
def live_results(reader: Reader, episodes: Episodes) -> Iterator[LiveResult]:
    """Under every step key, active or not."""
    if episodes is None or episodes:
        query = f"SELECT episode_id, {_RESULT} FROM stored.live_results"
        for row in reader.stream(f"{query} WHERE {_among(reader, episodes)}"):
            yield LiveResult(**row)


@_narrowed
def files_by_result(reader: Reader, episodes: Episodes) -> dict[Link, Canonical]:
    """Of every ingest that wrote one, live or not."""
    rows = reader.stream(f"FROM stored.ingests WHERE object NOTNULL AND {_among(reader, episodes)}")
    return {_LINK_OF(row): from_stored(Canonical, row) for row in rows}


def awaiting_replacement(reader: Reader, episodes: Episodes) -> set[Link]:
    if not reader.has_rows_in("replacements"):
        return set()
    rows = reader.stream(f"FROM stored.replacements WHERE {_among(reader, episodes)}")
    return set(map(_LINK_OF, rows))


@_narrowed
def evidence(
    reader: Reader, episodes: Episodes, step_keys: Collection[str]
) -> dict[tuple[str, str], Tables]:
    """Each live result of these steps, by episode and step key: its rows, as they were stored."""
    only = f"step_key IN {literals(step_keys)} AND {_among(reader, episodes)}"
    found: dict[tuple[str, str], Tables] = {}
    for row in reader.stream(f"FROM stored.live_results WHERE {only}"):
        found[row["episode_id"], row["step_key"]] = defaultdict(list, results=[row])
    for table in filter(reader.has_rows_in, EVIDENCE_TABLES):
        for row in reader.stream(f'SELECT * EXCLUDE ("commit") FROM stored.{table} WHERE {only}'):
            tables = found.get((row["episode_id"], row["step_key"]))
            if tables and tables["results"][0]["run_id"] == row["run_id"]:
                tables[table].append(row)
    return found


class Provenance(NamedTuple):
    """How a canonical file was first made."""

    sha256: str
    episode_id: str
    step_key: str
    version: str
    """Of ingest."""
    release: str
    inputs: str | None


def provenance_of(reader: Reader, hashes: Collection[str]) -> list[Provenance]:
    rows = reader.stream(f"""
        SELECT DISTINCT ON (sha256) sha256, episode_id, step_key, version,
            hflow_version AS release, inputs
        FROM stored.ingests JOIN stored.results USING (episode_id, step_key, run_id)
        JOIN stored.runs USING (run_id)
        WHERE {reader.among("sha256", hashes)} ORDER BY sha256, ingests."commit" """)
    return [Provenance(**row) for row in rows]


class EarlierResult(NamedTuple):
    version: str
    step_key: str
    failed: bool
    parameters: str
    """As JSON."""
    inputs: str | None


@_narrowed
def closest_attempts(reader: Reader, episodes: Episodes, step: str) -> dict[str, EarlierResult]:
    """For each episode, the earlier attempt at a step that is most like what it would do now."""
    assert reader.pipeline is not None
    now = reader.pipeline.step(step)
    query = f"""
        SELECT DISTINCT ON (episode_id)
            episode_id, version, step_key, error IS NOT NULL AS failed, parameters, inputs
        FROM stored.results JOIN (SELECT DISTINCT step_key, parameters FROM steps)
        USING (step_key) WHERE step = ? AND {_among(reader, episodes)}
        ORDER BY episode_id, step_key = ? DESC, version = ? DESC, "commit" DESC"""
    rows = reader.stream(query, step, now.key, now.version)
    return {row.pop("episode_id"): EarlierResult(*row.values()) for row in rows}


def never_attempted(reader: Reader, step_keys: Collection[str]) -> list[str]:
    """The episodes that have a canonical file, on which one of these steps has not been tried."""
    rows = reader.stream(f"""
        SELECT episode_id FROM stored.current_ingests ANTI JOIN (
            SELECT episode_id FROM stored.results WHERE step_key IN {literals(step_keys)}
            GROUP BY episode_id HAVING count(DISTINCT step_key) = {len(step_keys)}
        ) USING (episode_id) WHERE object NOTNULL""")
    return [row["episode_id"] for row in rows]


# Statuses


class Standing(NamedTuple):
    episode_id: str
    status: str
    reasons: list[str]
    duration_s: float | None
    size_bytes: int | None
    """Of its canonical file."""


@_narrowed
def standings(reader: Reader, episodes: Episodes) -> Iterator[Standing]:
    for row in reader.stream(f"""
        SELECT episode_id, status, reasons, duration_s,
            if(step_key IN {_active_keys(reader)}, size_bytes, NULL) AS size_bytes
        FROM stored.statuses LEFT JOIN stored.last_ingests USING (episode_id)
        WHERE {_among(reader, episodes)}"""):
        yield Standing(**row)


def count_of_pending(reader: Reader) -> int:
    query = "SELECT count(*) AS count FROM stored.statuses WHERE status = 'pending'"
    return int(reader.fetch(query)[0]["count"])


@_narrowed
def quarantine_reasons(reader: Reader, episodes: Episodes) -> dict[str, list[str]]:
    query = f"FROM stored.statuses WHERE len(reasons) > 0 AND {_among(reader, episodes)}"
    return {row["episode_id"]: row["reasons"] for row in reader.stream(query)}


# What a run, with the tasks that it planned, has done


def last_release(reader: Reader) -> str | None:
    """Of hflow, in the latest run."""
    query = 'SELECT arg_max(hflow_version, "commit") AS release FROM stored.runs'
    release: str | None = reader.fetch(query)[0]["release"]
    return release


def assignments(reader: Reader, run_id: str | None, batch: int | None) -> dict[str, list[str]]:
    """Names of steps by episode, for one batch or for all."""
    query = "FROM stored.assignments WHERE run_id = ? AND batch = coalesce(?, batch)"
    found: dict[str, list[str]] = {}
    reader = _since_start(reader, run_id)
    for row in reader.stream(query, run_id, batch):  # each copy of a recording may add some
        found[row["episode_id"]] = [*dict.fromkeys(found.get(row["episode_id"], []) + row["steps"])]
    return found


class Effort(NamedTuple):
    started_at: datetime | None
    episodes: int
    """On which some step ran."""
    successes: int


def effort_of(reader: Reader, run_id: str | None) -> Effort:
    query = f"""
        SELECT (SELECT started_at FROM stored.runs WHERE run_id = ?) AS started_at,
            count(DISTINCT episode_id) AS episodes, count(*) - count(error) AS successes
        FROM stored.results WHERE {_BY_RUN}"""
    return Effort(**_since_start(reader, run_id).fetch(query, run_id, run_id)[0])


def errors_of(reader: Reader, run_id: str | None) -> dict[tuple[str, str], str | None]:
    """Of its last attempt at each active step, by episode and step name."""
    query = f"""
        SELECT episode_id, step, error FROM stored.results
        WHERE {_BY_RUN} AND step_key IN {_active_keys(reader)} ORDER BY "commit" """
    rows = _since_start(reader, run_id).stream(query, run_id)
    return {(row["episode_id"], row["step"]): row["error"] for row in rows}


def results_of_task(
    reader: Reader, run_id: str, task_id: str, episodes: Episodes
) -> list[tuple[LiveResult, int]]:
    """The live results of active steps that one of its tasks made, each with its try's number."""
    reader = _since_start(reader, run_id)
    query = f"""
        SELECT try_number, episode_id, {_RESULT} FROM stored.live_results
        JOIN stored.runs USING (run_id) WHERE planned_by = ? AND task_id = ?
            AND step_key IN {_active_keys(reader)} AND {_among(reader, episodes)}"""
    rows = (list(row.values()) for row in reader.stream(query, run_id, task_id))
    return [(LiveResult(*values), try_number) for try_number, *values in rows]


def undecodable_topics(reader: Reader, run_id: str, most: int) -> list[tuple[str, str, int]]:
    """Among what it ingested: each topic, why it does not decode, and in how many episodes."""
    query = f"""
        SELECT topic, min(note) AS note, count(*) AS episodes FROM stored.current_topics
        WHERE undecodable > 0 AND {_BY_RUN} GROUP BY topic ORDER BY 3 DESC, 1 LIMIT {most}"""
    rows = _since_start(reader, run_id).stream(query, run_id)
    return [(row["topic"], row["note"], row["episodes"]) for row in rows]


def ingested_by_field(reader: Reader, run_id: str, field: str, most: int) -> dict[str, list[str]]:
    """Among what it ingested: the commonest values of a recording's field, with their episodes."""
    query = f"""
        SELECT metadata[{literal(field)}] AS value, list(episode_id) AS episodes
        FROM stored.current_ingests WHERE {_BY_RUN} AND value NOTNULL
        GROUP BY value ORDER BY count(*) DESC, value LIMIT {most}"""
    rows = _since_start(reader, run_id).stream(query, run_id)
    return {row["value"]: row["episodes"] for row in rows}
