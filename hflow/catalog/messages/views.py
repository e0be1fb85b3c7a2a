"""Have the messages that a query needs decoded, and write the views that read them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from hflow.catalog.messages.definitions import COLUMNS, SPANS, MessageViews
from hflow.catalog.messages.scope import Ask
from hflow.catalog.messages.uses import Subject, Use, uses_in
from hflow.catalog.records import Row
from hflow.catalog.sql import identifier, literal, literals, unpatterned
from hflow.errors import NotFoundError, QueryError, choices
from hflow.message_tables.cache import Decoded, Source, Wanted, decoded
from hflow.message_tables.schemas import SCHEMAS_OF
from hflow.progress import OnProgress
from hflow.store import Store
from hflow.units import plural, some

Fetch = Callable[[str], list[Row]]

KEYS = ("episode_id", "log_time_ns")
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
    ANTI JOIN (FROM stored.current_ingests WHERE object NOTNULL) USING (episode_id) ORDER BY 1"""


def message_views(
    query: str,
    store: Store,
    ask: Ask,
    fetch: Fetch,
    revoked: set[str],
    on_progress: OnProgress | None,
) -> MessageViews:
    """`ask` runs parts of the query itself, and `fetch` our own questions."""
    found = uses_in(query, ask)
    statements, warnings, hints = [SPANS, MESSAGES], list(found.warnings), list[str]()
    for subject in dict.fromkeys(use.subject for use in found.uses):
        uses = [use for use in found.uses if use.subject == subject]
        topics = _topics(subject, fetch)
        left_out = {row["episode_id"] for row in topics} & revoked
        warnings += _revoked(sorted(each for each in left_out if _matters(each, uses)))
        topics = [row for row in topics if row["episode_id"] not in revoked]
        if subject.topic and not topics:
            raise NotFoundError(f"only revoked episodes have the topic {subject.topic!r}")
        needed = _needed(topics, uses)
        wanted = Wanted(found.names, any(use.every_field for use in uses))
        sources = [_source(store, row) for row in needed or _examples(subject, topics)]
        files = decoded(store, subject.view, sources, wanted, on_progress)
        rows = _rows(subject, files, wanted) + " LIMIT 0" * (not needed and bool(files))
        statements.append(f"CREATE OR REPLACE VIEW {_name(subject)} AS {rows}")
        warnings += _undecodable(needed, files) + _dropped(topics, uses)
        warnings += _with_nan(query, files, wanted)
        hints += _fields(subject, files)
    if searches := [use for use in found.uses if use.most_rows is None]:
        warnings += _not_searched(fetch, searches, revoked)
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
    raise NotFoundError(
        f"no episode has the topic {subject.topic!r}. {choices(subject.topic, known)}"
    )


def _needed(topics: list[Row], uses: Sequence[Use]) -> list[Row]:
    filled = sorted((row for row in topics if row["message_count"]), key=_place)
    needed: dict[tuple[str, str], Row] = {}
    for use in uses:
        own = [row for row in filled if _matters(row["episode_id"], [use])]
        if use.most_rows:
            before = accumulate((row["message_count"] for row in own), initial=0)
            own = [row for row, count in zip(own, before, strict=False) if count < use.most_rows]
        needed |= {_place(row): row for row in own}
    return [needed[place] for place in sorted(needed)]


def _matters(episode_id: str, uses: Sequence[Use]) -> bool:
    return any(use.scope is None or episode_id in use.scope for use in uses)


def _place(row: Row) -> tuple[str, str]:
    return row["episode_id"], row["topic"]


def _examples(subject: Subject, topics: list[Row]) -> list[Row]:
    """Where no episode is left, one of each type still has to say what the columns are."""
    ranked = sorted(topics, key=lambda row: (bool(row["message_count"]), _place(row)))
    return list({row["schema"]: row for row in ranked}.values()) if subject.topic else []


def _source(store: Store, row: Row) -> Source:
    file = store / row["object"]
    return Source(row["episode_id"], row["topic"], file, row["message_count"], row["is_video"])


def _rows(subject: Subject, files: list[Decoded], wanted: Wanted) -> str:
    """Files are read together where the columns that are wanted have the same types."""
    if not files:
        nulls = (f"NULL::{kind} AS {identifier(n)}" for n, kind in COLUMNS[subject.view].items())
        return f"SELECT {', '.join(nulls)} WHERE false"
    alike: dict[tuple[tuple[tuple[str, str], ...], bool], list[str]] = defaultdict(list)
    examples: dict[str, dict[str, str]] = defaultdict(dict)
    for source, layout, paths in files:
        names = {*KEYS, *wanted.names, *COLUMNS.get(subject.view, ())}
        names.update(map(str.lower, layout.fields if wanted.every_field else ()))
        for part, path in zip(layout.parts, paths, strict=True):
            columns = tuple(column for column in part.items() if column[0].lower() in names)
            if not alike[key := (columns, bool(layout.with_nan))]:
                for name, kind in columns:
                    examples[name.lower()].setdefault(_kind(kind), source.episode_id)
            alike[key].append(path)
    _require_one_kind(subject, examples)
    selects = (
        f"SELECT {', '.join(identifier(name) for name, _ in columns)} FROM read_parquet("
        f"[{', '.join(literal(unpatterned(path)) for path in paths)}], "
        f"hive_partitioning = false, can_have_nan = {has_nan})"
        for (columns, has_nan), paths in alike.items()
    )
    return " UNION ALL BY NAME ".join(selects)


def _kind(arrow_type: str) -> str:
    kinds = {"struct": "a struct", "list": "a list", "map": "a map", "null": ""}
    return kinds.get(arrow_type.partition("<")[0], "a single value")


def _require_one_kind(subject: Subject, examples: dict[str, dict[str, str]]) -> None:
    for name, kinds in examples.items():
        if len(seen := [f"{kind} in episode {id}" for kind, id in kinds.items() if kind]) > 1:
            raise QueryError(
                f"the field {name} of {subject.topic} is {' and '.join(seen)}, which cannot share "
                "a column. Choose episodes of one kind by a condition, or name other fields."
            )


def _fields(subject: Subject, files: list[Decoded]) -> Iterator[str]:
    if subject.topic is None:
        return
    if fields := dict.fromkeys(name for each in files for name in each.layout.fields):
        yield f"The fields of {subject.topic} in these episodes are {some(list(fields), 40)}."
    elif any(each.source.is_video for each in files):
        yield f"{subject.topic} is video, which SQL does not read; it has only log_time_ns."
    yield from _refusals(files)


def _refusals(files: list[Decoded]) -> list[str]:
    refused = {each.layout.refusal: each.source for each in files if each.layout.refusal}
    return [
        f"{source.topic} cannot be decoded in episode {source.episode_id}, since {cause}"
        for cause, source in refused.items()
    ]


def _undecodable(needed: list[Row], files: list[Decoded]) -> list[str]:
    damaged = [row for row in needed if row["undecodable"] and not row["is_video"]]
    count = sum(row["undecodable"] for row in damaged)
    return _refusals(files) + [
        f"no condition on a field can match {plural(count, 'message')} that cannot be decoded, "
        f"such as some of {row['topic']} in episode {row['episode_id']}"
        for row in damaged[:1]
    ]


def _dropped(topics: list[Row], uses: Sequence[Use]) -> list[str]:
    rows = [row for row in topics if row["has_dropped"] and _matters(row["episode_id"], uses)]
    return [
        f"ingest left out some messages of {topic} in {plural(len(rows), 'episode')}, such as "
        f"{episode_id}; the view `topics` says why"
        for episode_id, topic in sorted(map(_place, rows))[:1]
    ]


def _with_nan(query: str, files: list[Decoded], wanted: Wanted) -> list[str]:
    if re.search(r"isnan|isfinite|'nan'", query, re.IGNORECASE):
        return []
    names = {name for each in files for name in each.layout.with_nan}
    return [
        f"{name} holds NaN, which SQL takes to be above every number. Test for it with isnan(), "
        f"or use {name}_peak or {name}_by_name, where it is NULL."
        for name in sorted(names)
        if name.lower() in wanted.names
    ]


def _revoked(ids: list[str]) -> list[str]:
    return [f"left out {plural(len(ids), 'revoked episode')}, such as {each}" for each in ids[:1]]


def _not_searched(fetch: Fetch, uses: Sequence[Use], revoked: set[str]) -> list[str]:
    ids = [row["episode_id"] for row in fetch(WITHOUT_FILE) if _matters(row["episode_id"], uses)]
    ids = [each for each in ids if each not in revoked]
    return [
        f"left out {plural(len(ids), 'episode')} with no canonical file, such as {example}"
        for example in ids[:1]
    ]
