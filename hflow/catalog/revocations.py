"""Episodes and people whose consent was withdrawn. Nothing takes a revocation back.

An episode is revoked by a decision. A revoked person's episodes each get one in the commit that
shows them to be that person's, however much later it comes. Release 0.1.0 commits no such
decisions, so `revoked_among` also looks at the names themselves, and the next run catches up.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from hflow.catalog import extracts, queries
from hflow.catalog.definition import REJECTED, REVOKED
from hflow.catalog.reader import Reader
from hflow.catalog.records import (
    Decision,
    Label,
    Record,
    Registration,
    Result,
    RevokedPerson,
    Sighting,
    from_stored,
)
from hflow.catalog.sql import literals
from hflow.catalog.watched_metadata import merged_fields

BETWEEN_NAMES = re.compile(r"[,;&+|/\n]|\band\b")
FOR_THE_FIRST_RELEASE = "consent was revoked; do not release it"


class Naming(NamedTuple):
    """A value of a field, and the episodes that have it."""

    field: str
    value: str
    episodes: list[str]


def revoked_among(reader: Reader, episode_ids: Collection[str] | None) -> set[str]:
    """Those that are revoked as of the reader's commit. None stands for all episodes."""
    people = revoked_people(reader)
    return {*decided_among(reader, episode_ids), *episodes_of(reader, people, episode_ids)}


def decided_among(reader: Reader, episode_ids: Collection[str] | None) -> set[str]:
    if not reader.has_rows_in("decisions"):
        return set()
    query = f"SELECT episode_id FROM revocations WHERE {reader.among('episode_id', episode_ids)}"
    return {row["episode_id"] for row in reader.stream(query)}


def revoked_people(reader: Reader) -> list[RevokedPerson]:
    if not reader.has_rows_in(RevokedPerson.TABLE):
        return []
    rows = reader.stream('FROM revoked_people ORDER BY "commit"')
    return [from_stored(RevokedPerson, row) for row in rows]


def decisions_on(episode_id: str, grounds: Decision | RevokedPerson) -> list[Decision]:
    """With a rejection, which release 0.1.0 heeds and the view `decisions` leaves out."""
    signature = episode_id, grounds.author, grounds.created_at
    return [
        Decision(*signature, REVOKED, False, grounds.why),
        Decision(*signature, REJECTED, False, FOR_THE_FIRST_RELEASE),
    ]


def episodes_of(
    reader: Reader, people: Sequence[RevokedPerson], among: Collection[str] | None = None
) -> dict[str, RevokedPerson]:
    """The episodes whose fields now name one of these people."""
    if not people:
        return {}
    found = namings(reader, lambda field: any(is_in(field, p.field) for p in people), among)
    return {
        episode_id: person
        for field, value, episodes in found
        if (person := _named(people, field, value))
        for episode_id in episodes
    }


def namings(
    reader: Reader, is_wanted: Callable[[str], bool], among: Collection[str] | None = None
) -> list[Naming]:
    """Of the current metadata, and of the text that steps have measured."""
    measured = {name for names in reader.snapshot.measurements.values() for name in names}
    fields, names = (literals(filter(is_wanted, own)) for own in (reader.snapshot.fields, measured))
    reader = reader.about(among)
    scope = reader.among("episode_id", among)
    rows = reader.stream(f"""
        SELECT key AS field, value, list(DISTINCT episode_id) AS episodes FROM (
            FROM (
                SELECT episode_id, unnest(map_entries(metadata), recursive := true)
                FROM episodes WHERE {scope}
            ) WHERE key IN {fields}
            UNION ALL SELECT episode_id, name, text FROM stored.current_measurements
            WHERE name IN {names} AND {scope}
        ) WHERE value NOTNULL GROUP BY ALL ORDER BY field, value""")
    return [Naming(**row) for row in rows]


@lru_cache(maxsize=4096)
def is_in(field: str, chosen: str | None) -> bool:
    """Whether to look for a person in a field, given the one that was chosen, if any."""
    from hflow.catalog.personal_names import is_recorded_person

    return field == chosen if chosen else is_recorded_person(field)


@lru_cache(maxsize=1 << 16)
def is_named(name: str, field: str, value: str) -> bool:
    """Whether the value is that name in some spelling, or is a list that has it.

    In "Lee, Ann" one word is no item of a list, unless the field is plural or the value is JSON.
    """
    from hflow.catalog.personal_names import folded, words_of

    is_list = field.endswith("s") or value.lstrip().startswith("[") or len(words_of(name)) > 1
    items = [value, *(BETWEEN_NAMES.split(value) if is_list else ())]
    return folded(name) in map(folded, items)


def _named(people: Iterable[RevokedPerson], field: str, value: str) -> RevokedPerson | None:
    fitting = (p for p in people if is_in(field, p.field) and is_named(p.name, field, value))
    return next(fitting, None)


def implied_revocations(
    reader: Reader, records: Sequence[Record], results: Sequence[Result] = ()
) -> list[Decision]:
    """The decisions that must go into a commit of these records and results."""
    new_people = [each for each in records if isinstance(each, RevokedPerson)]
    grounds: dict[str, Decision | RevokedPerson] = {**episodes_of(reader, new_people)}
    if people := revoked_people(reader):
        for episode_id, field, value in _fields_after(reader, records, results):
            if person := _named(people, field, value):
                grounds.setdefault(episode_id, person)
    grounds |= _remnants(reader, [each for each in records if isinstance(each, Sighting)])
    decided = (r for r in records if isinstance(r, Decision) and not r.released)
    for each in (each for each in decided if each.reason == REVOKED):
        grounds.pop(each.episode_id, None)
    return _undecided(reader, grounds)


def missed_revocations(reader: Reader) -> list[Decision]:
    """For the episodes of revoked people that release 0.1.0 has catalogued or labelled."""
    return _undecided(reader, {**episodes_of(reader, revoked_people(reader))})


def _undecided(reader: Reader, grounds: dict[str, Decision | RevokedPerson]) -> list[Decision]:
    new = grounds.keys() - decided_among(reader, grounds) if grounds else ()
    return [each for id_ in sorted(new) for each in decisions_on(id_, grounds[id_])]


def _fields_after(
    reader: Reader, records: Sequence[Record], results: Sequence[Result]
) -> Iterator[tuple[str, str, str]]:
    """Each episode, field and value that a commit may change, as they will be after it."""
    for result in results:
        for row in result.evidence.get("measurements", ()):
            if row.get("text"):
                yield result.episode_id, row["name"], row["text"]
    own = {r.episode_id: row["metadata"] for r in results for row in r.evidence.get("ingests", ())}
    outside = {each.episode_id: each for each in records if isinstance(each, Registration)}
    new_labels: dict[str, dict[str, str | None]] = defaultdict(dict)
    for label in (each for each in records if isinstance(each, Label)):
        new_labels[label.episode_id][label.field] = label.value
    if not (episodes := {*own, *outside, *new_labels}):
        return
    reader = reader.about(episodes)
    rows = reader.stream(f"FROM stored.last_ingests WHERE {reader.among('episode_id', episodes)}")
    own = {row["episode_id"]: row["metadata"] for row in rows} | own
    outside = queries.registrations(reader, episodes) | outside
    labels = queries.labels(reader, episodes)
    for id_ in sorted(episodes & outside.keys()):
        given = {**labels.get(id_, {}), **new_labels[id_]}
        standing = {field: value for field, value in given.items() if value is not None}
        fields = merged_fields(dict(own.get(id_) or {}), outside[id_].metadata, standing)
        yield from ((id_, field, value) for field, value in fields.items())


def _remnants(reader: Reader, sightings: Sequence[Sighting]) -> dict[str, Decision]:
    """What is left of a revoked episode of a dataset has a new id once some of its files go."""
    imported = {each.place: each for each in sightings if each.format}
    if not (imported and reader.has_rows_in("decisions")):
        return {}
    found = {}
    for row in reader.stream("""
        SELECT episode_id, uri, part, listing, why, author, created_at
        FROM stored.sources JOIN revocations USING (episode_id) WHERE format NOTNULL"""):
        now = imported.get((row["uri"], row["part"]))
        if now and _hashes(now.listing) < _hashes(row["listing"]):
            grounds = row | {"reason": REVOKED, "released": False}
            found[now.episode_id] = from_stored(Decision, grounds)
    return found


def all_sightings(reader: Reader, episode_ids: Collection[str]) -> list[Sighting]:
    """Wherever these episodes have ever been seen, oldest first."""
    query = f'FROM stored.sources WHERE {reader.among("episode_id", episode_ids)} ORDER BY "commit"'
    return [from_stored(Sighting, row) for row in reader.stream(query)] if episode_ids else []


def source_hashes(
    reader: Reader, episode_ids: Collection[str], uncommitted: Iterable[Sighting] = ()
) -> set[str]:
    """Of every file that these episodes were found in. In a dataset, others may share one."""
    return {
        sha256
        for each in (*all_sightings(reader, episode_ids), *uncommitted)
        if each.episode_id in episode_ids
        for sha256 in hashes_of(each)
    }


def hashes_of(sighting: Sighting) -> set[str]:
    return _hashes(sighting.listing) if sighting.format else {sighting.sha256}


def withheld_names(reader: Reader) -> set[str]:
    """Of the revoked people, and of anyone else who is in revoked episodes alone."""
    from hflow.catalog.personal_names import NOBODY, folded

    if not (revoked := revoked_among(reader, None)):
        return set()
    found = namings(reader, lambda field: is_in(field, None))
    staying = {folded(each.value) for each in found if not revoked.issuperset(each.episodes)}
    names = {each.value for each in found if folded(each.value) not in staying}
    names = {
        name for name in names if name.lower() not in NOBODY and not BETWEEN_NAMES.search(name)
    }
    return names | {person.name for person in revoked_people(reader)}


def revoked_objects(reader: Reader) -> set[str]:
    """The keys of the objects that the owner may remove, as no other episode needs them.

    A kept original that holds a revoked episode is among them, whatever else it holds.
    """
    if not (revoked := revoked_among(reader, None)):
        return set()
    sources, theirs, needed = source_hashes(reader, revoked), set[str](), set[str]()
    for each in extracts.named_objects(reader):
        is_theirs = each.episode_id in revoked or hash_in(each.object) in sources
        (theirs if is_theirs else needed).add(each.object)
    return theirs - needed


def hash_in(key: str) -> str:
    """An object is named by its hash."""
    return key.rpartition("/")[2].partition(".")[0]


def _hashes(listing: str | None) -> set[str]:
    return set(json.loads(listing or "{}").get("hashes", {}).values())
