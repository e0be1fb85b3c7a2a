"""Have the messages that a query needs decoded, and write the views that read them."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from hflow.catalog.messages import warnings as warn
from hflow.catalog.messages.definitions import SPANS, MessageViews
from hflow.catalog.messages.rows import rows_of
from hflow.catalog.messages.scope import Ask
from hflow.catalog.messages.uses import Subject, Use, Uses
from hflow.catalog.records import Row
from hflow.catalog.shared_places import shared_among
from hflow.catalog.sql import literal, literals
from hflow.errors import MOST_CHOICES, NotFoundError, choices
from hflow.message_tables.cache import Decoded, Source, Wanted, decoded
from hflow.message_tables.schemas import SCHEMAS_OF
from hflow.progress import OnProgress
from hflow.store import Store
from hflow.units import some

Fetch = Callable[[str], list[Row]]

AS_TABLE_NAME = re.compile(r"\b(messages|spans)\.", re.IGNORECASE)
MESSAGES = """
    CREATE OR REPLACE MACRO messages(topic) AS TABLE
    FROM query_table('stored.messages_' || sha256(topic))"""
TOPICS = """(
    SELECT episode_id, topic, schema, object, messages_out AS message_count, undecodable,
        treatment IN ('encoded', 'rewrapped') AS is_video,
        messages_in - messages_out > coalesce(dropped['trimmed'], 0) AS has_dropped
    FROM stored.current_topics
    JOIN (SELECT episode_id, object FROM stored.current_ingests WHERE object NOTNULL)
    USING (episode_id)
    UNION ALL
    SELECT episode_id, topic, '', object, samples, 0, false, false FROM stored.current_series
)"""
WITHOUT_FILE = """
    SELECT episode_id FROM stored.episodes
    ANTI JOIN (FROM stored.current_ingests WHERE object NOTNULL) USING (episode_id)"""


def message_views(
    query: str,
    found: Uses,
    store: Store,
    ask: Ask,
    fetch: Fetch,
    revoked: set[str],
    on_progress: OnProgress | None,
) -> MessageViews:
    """`ask` runs parts of the query itself, and `fetch` our own questions."""
    statements, warnings = [SPANS, MESSAGES], list(found.warnings)
    hints = [
        f"{name}() has no name until it is given one, as in FROM {name}(…) AS {name}."
        for name in set(AS_TABLE_NAME.findall(query))
    ]
    # A misspelt topic is reported before any is decoded.
    topics_of = {use.subject: _topics(use.subject, fetch) for use in found.uses}
    read: set[str] = set()
    for subject, all_topics in topics_of.items():
        uses = [use for use in found.uses if use.subject == subject]
        topics = [row for row in all_topics if row["episode_id"] not in revoked]
        if subject.topic and not topics:
            raise NotFoundError(f"only revoked episodes have the topic {subject.topic!r}")
        needed = _needed(topics, uses)
        read |= _ids(needed)
        wanted = Wanted(found.names, any(use.every_field for use in uses))
        sources = [_source(store, row) for row in needed or _examples(subject, topics)]
        files = decoded(store, subject.view, sources, wanted, on_progress)
        rows, about_types = rows_of(subject, files, wanted, ask)
        rows += " LIMIT 0" if files and not needed else ""
        statements.append(f"CREATE OR REPLACE VIEW {_name(subject)} AS {rows}")
        hints += _fields(subject, files)
        warnings += [
            *warn.left_out(_ids(_covered(all_topics, uses)) & revoked, "revoked episode"),
            *warn.undecodable(needed, files),
            *warn.dropped(_covered(topics, uses)),
            *warn.partly_video(files),
            *warn.with_nan(query, files, wanted),
            *about_types,
        ]
    if searches := [use for use in found.uses if use.most_rows is None]:
        without_file = _ids(_covered(fetch(WITHOUT_FILE), searches)) - revoked
        warnings += warn.left_out(without_file, "episode", " with no canonical file")
        if len(read) > 1:
            warnings += warn.read_twice(fetch(shared_among(f"episode_id IN {literals(read)}")))
    return MessageViews(statements, list(dict.fromkeys(warnings)), hints)


def _name(subject: Subject) -> str:
    if subject.topic is None:
        return subject.view
    return f"stored.messages_{hashlib.sha256(subject.topic.encode()).hexdigest()}"


def _topics(subject: Subject, fetch: Fetch) -> list[Row]:
    """A row for each topic of each episode that it draws on."""
    if subject.topic is None:
        return fetch(f"FROM {TOPICS} WHERE schema IN {literals(SCHEMAS_OF[subject.view])}")
    if rows := fetch(f"FROM {TOPICS} WHERE topic = {literal(subject.topic)}"):
        return rows
    known = [row["topic"] for row in fetch(f"SELECT DISTINCT topic FROM {TOPICS}")]
    rest = " `SELECT DISTINCT topic, schema FROM topics` lists all." * (len(known) > MOST_CHOICES)
    raise NotFoundError(
        f"no episode has the topic {subject.topic!r}. {choices(subject.topic, known)}{rest}"
    )


def _needed(topics: list[Row], uses: Sequence[Use]) -> list[Row]:
    filled = sorted((row for row in topics if row["message_count"]), key=_place)
    needed: dict[tuple[str, str], Row] = {}
    for use in uses:
        own = _covered(filled, [use])
        if use.most_rows:
            before = accumulate((row["message_count"] for row in own), initial=0)
            own = [row for row, count in zip(own, before, strict=False) if count < use.most_rows]
        needed |= {_place(row): row for row in own}
    return [needed[place] for place in sorted(needed)]


def _covered(rows: list[Row], uses: Sequence[Use]) -> list[Row]:
    return [row for row in rows if any(use.covers(row["episode_id"]) for use in uses)]


def _ids(rows: list[Row]) -> set[str]:
    return {row["episode_id"] for row in rows}


def _place(row: Row) -> tuple[str, str]:
    return row["episode_id"], row["topic"]


def _examples(subject: Subject, topics: list[Row]) -> list[Row]:
    """Where no episode is left, one of each type still has to say what the columns are."""
    ranked = sorted(topics, key=lambda row: (bool(row["message_count"]), _place(row)))
    return list({row["schema"]: row for row in ranked}.values()) if subject.topic else []


def _source(store: Store, row: Row) -> Source:
    file = store / row["object"]
    return Source(row["episode_id"], row["topic"], file, row["message_count"], row["is_video"])


def _fields(subject: Subject, files: list[Decoded]) -> Iterator[str]:
    if subject.topic is None:
        return
    if fields := dict.fromkeys(name for each in files for name in each.layout.fields):
        yield f"The fields of {subject.topic} in these episodes are {some(list(fields), 40)}."
    elif any(each.source.is_video for each in files):
        yield f"{subject.topic} is video, which SQL does not read; it has only log_time_ns."
    yield from warn.refusals(files)
