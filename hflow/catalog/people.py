"""People's labels, decisions and marks. They belong to the episode, and outlive reprocessing."""

import getpass
import os
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from hflow.catalog import queries, revocations
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import DISCARDED, REJECTED, REVOKED
from hflow.catalog.reader import Reader
from hflow.catalog.records import Decision, Label, Mark, MarkImport, Region, RevokedPerson, now
from hflow.catalog.regions import file_with_camera, regions_of, whole_pixels
from hflow.catalog.retraction import readers_of, with_dependants
from hflow.errors import NotFoundError, UsageError, choices
from hflow.units import listed, plural

NO_MARKS = (REJECTED, DISCARDED, "faults")
"""Words that mean something else to a curation of clips."""


class Annotation(NamedTuple):
    """A named, half-open span of log time, with its words if it has any."""

    name: str
    start_ns: int
    end_ns: int
    text: str | None


@dataclass(frozen=True)
class Labelling:
    """What a call that labels some `episodes` recorded."""

    episodes: int
    labels: int
    """How many labels changed something."""
    outdated_results: int
    """How many results came from steps that read the changed fields. The next run redoes them."""
    passed_over: Collection[str] = ()
    """A spreadsheet's columns that hflow works out itself."""
    _sources: Mapping[str, str] = field(default_factory=dict)
    """The source of each episode that was named, by its id."""

    def __str__(self) -> str:
        text = f"Recorded {plural(self.labels, 'label')} on {plural(self.episodes, 'episode')}."
        named = [f"{episode_id[:12]}  {source}" for episode_id, source in self._sources.items()]
        text = "\n".join([text, *listed(named)])
        if self.outdated_results:
            text += (
                f"\n{plural(self.outdated_results, 'result')} read what has changed; "
                "`hflow run` makes them again."
            )
        if self.passed_over:
            text += f"\nPassed over, as hflow works them out: {', '.join(self.passed_over)}."
        return text


def label(
    catalog: Catalog, labels: Mapping[str, Mapping[str, str | None]], author: str | None
) -> Labelling:
    """Set fields by episode id, all in one commit. None withdraws an earlier label."""
    reader = catalog.reader()
    standing, signature = queries.labels(reader, labels), _signature(author)
    new = [
        Label(episode_id, *signature, name, value)
        for episode_id, fields in labels.items()
        for name, value in fields.items()
        if standing.get(episode_id, {}).get(name) != value
    ]
    changed: dict[str, dict[str, str | None]] = {}
    for each in new:
        changed.setdefault(each.episode_id, {})[each.field] = each.value
    retractions = with_dependants(reader, readers_of(reader, changed))
    catalog.commit(_new_id(), [*new, *retractions])
    episodes = queries.registrations(reader, labels)
    sources = {episode_id: episodes[episode_id].name for episode_id in labels}
    return Labelling(len(changed), len(new), len(retractions), _sources=sources)


def release(
    catalog: Catalog, episode_id: str, why: str, reasons: Collection[str], author: str | None
) -> list[str]:
    """Overrule some of the reasons that an episode is quarantined for now, or all of them."""
    query = "SELECT reasons, uri FROM episodes WHERE episode_id = ?"
    (episode,) = catalog.reader_of(episode_id).fetch(query, episode_id)
    if revocations.revoked_among(catalog.reader(), [episode_id]):
        raise UsageError(f"episode {episode_id} is revoked, and nothing overrules that")
    if not episode["reasons"]:
        raise UsageError(f"episode {episode_id} is not quarantined")
    if not episode["uri"]:
        raise UsageError(f"episode {episode_id} has no canonical file, so it cannot be released")
    for reason in set(reasons) - set(episode["reasons"]):
        known = choices(reason, episode["reasons"])
        raise UsageError(f"{reason!r} is not one of its reasons for quarantine. {known}")
    released = list(dict.fromkeys(reasons or episode["reasons"]))
    _decide(catalog, episode_id, released, True, why, author)
    return released


def reject(catalog: Catalog, episode_id: str, why: str, author: str | None) -> None:
    _decide(catalog, episode_id, [REJECTED], False, why, author)


def revoke(catalog: Catalog, episode_id: str, why: str, author: str | None) -> None:
    decision = Decision(episode_id, *_signature(author), REVOKED, False, _required(why))
    record(catalog, revocations.decisions_on(episode_id, decision))


def record(catalog: Catalog, decisions: Sequence[Decision]) -> None:
    catalog.commit(_new_id(), decisions)


def revoke_person(
    catalog: Catalog, name: str, field: str | None, why: str, author: str | None
) -> None:
    """The commit adds a decision for each of their episodes."""
    catalog.commit(_new_id(), [RevokedPerson(name, field, _required(why), *_signature(author))])


def mark(
    catalog: Catalog,
    episode_id: str,
    name: str,
    span_ns: tuple[int, int],
    note: str | None,
    withdraw: bool,
    author: str | None,
) -> None:
    """Name a half-open span of log time, or withdraw the mark of that name and span."""
    name, (start_ns, end_ns) = mark_name(name), map(int, span_ns)
    _require_length(start_ns, end_ns)
    row = {"episode_id": episode_id, "name": name, "start_ns": start_ns, "end_ns": end_ns}
    reader = catalog.reader_of(episode_id)
    if withdraw:
        if row not in reader.fetch(f"SELECT {', '.join(row)} FROM marks WHERE current"):
            raise NotFoundError(f"episode {episode_id} has no mark {name!r} with that span")
    else:
        _require_overlap(reader, episode_id, start_ns, end_ns)
    new = Mark(episode_id, *_signature(author), name, start_ns, end_ns, note or None, withdraw)
    catalog.commit(_new_id(), [new])


def change_annotations(
    catalog: Catalog,
    episode_id: str,
    removed: Collection[Annotation],
    added: Collection[Annotation],
    author: str | None,
) -> None:
    """Put marks in the place of other marks or of steps' intervals, all in one commit.

    It is refused if any of `removed` is no longer as given, or if a mark would be written over.
    """
    reader, (signer, created_at) = catalog.reader_of(episode_id), _signature(author)
    standing = [
        (Annotation(row["name"], row["start_ns"], row["end_ns"], row["text"] or None), row["step"])
        for row in reader.fetch("FROM annotations")
    ]
    for each in set(removed).difference(annotation for annotation, _ in standing):
        raise UsageError(
            f"that span of {each.name} has been changed or withdrawn since; "
            "reload the page to see how it stands"
        )
    marked = {annotation[:3] for annotation, step in standing if not step}
    proposed = {annotation[:3] for annotation, step in standing if step}
    leaving = {each[:3] for each in removed}
    coming: dict[tuple[str, int, int], str | None] = {}
    for name, start_ns, end_ns, text in added:
        key = mark_name(name), start_ns, end_ns
        _require_length(start_ns, end_ns)
        _require_overlap(reader, episode_id, start_ns, end_ns)
        if key in coming or key in marked - leaving:
            raise UsageError(f"a span of {key[0]} has just those times already; change that one")
        coming[key] = text or None
    reworded = coming.keys() - proposed
    # Where a mark and an interval are alike, one row withdraws the mark, and a second the interval.
    withdrawn = [*(leaving & marked) - reworded, *leaving & proposed]
    rows = [Mark(episode_id, signer, created_at, *key, None, True) for key in withdrawn]
    rows += [Mark(episode_id, signer, created_at, *k, text, False) for k, text in coming.items()]
    catalog.commit(_new_id(), rows)


def mark_region(
    catalog: Catalog,
    episode_id: str,
    camera: str,
    box: Sequence[float],
    span_ns: tuple[int | None, int | None],
    note: str | None,
    withdraw: bool,
    author: str | None,
) -> None:
    """Mark a part of a camera's pictures to be covered, or withdraw that. None is no bound."""
    edges, reader = whole_pixels(box), catalog.reader_of(episode_id)
    start_ns, end_ns = int(span_ns[0] or 0), 2**63 - 1 if span_ns[1] is None else int(span_ns[1])
    if not 0 <= start_ns < end_ns < 2**63:
        raise UsageError("a region must end after it starts")
    if withdraw:
        marked = {each[:4]: each.sha256 for _, each in regions_of(reader, [episode_id])}
        if not (sha256 := marked.get((camera, start_ns, end_ns, edges))):
            raise NotFoundError(
                f"episode {episode_id} has no such region; the view `regions` lists them"
            )
    else:
        _require_overlap(reader, episode_id, start_ns, end_ns)
        sha256 = file_with_camera(reader, episode_id, camera)
    place = camera, start_ns, end_ns, *edges, sha256
    name, created_at = _signature(author)
    new = Region(episode_id, name, created_at, *place, note or None, withdraw)
    catalog.commit(_new_id(), [new])


def mark_name(name: str) -> str:
    if not name.strip() or name.strip() in NO_MARKS:
        raise UsageError(f"{name!r} cannot name a mark; say what happens, as in hand_in_view")
    return name.strip()


def import_marks(
    catalog: Catalog, marks: Collection[Mark], uri: str, sha256: str
) -> tuple[int, int]:
    """In one commit, and in place of the earlier imported marks of the same episodes and names.

    A span that a person has corrected is not imported again with the same words.
    Gives the counts of the marks that are new or changed, and of those that were withdrawn.
    """
    reader, wanted = (
        catalog.reader(),
        {(m.episode_id, m.name, m.start_ns, m.end_ns): m for m in marks},
    )
    renewed = {key[:2]: each.author for key, each in wanted.items()}
    rows = reader.stream(f"""
        SELECT episode_id, name, start_ns, end_ns, text, made_by FROM annotations
        WHERE origin = 'import' AND {reader.among("episode_id", {e for e, _ in renewed})}""")
    earlier = {tuple(values[:4]): tuple(values[4:]) for values in ([*r.values()] for r in rows)}
    corrected = _corrected_imports(reader, {episode_id for episode_id, _ in renewed})
    new = [
        each
        for key, each in wanted.items()
        if earlier.get(key) != (each.note, each.author) and (*key, each.note) not in corrected
    ]
    withdrawn = [
        Mark(episode_id, renewed[episode_id, name], now(), name, start_ns, end_ns, None, True)
        for episode_id, name, start_ns, end_ns in earlier.keys() - wanted.keys()
        if (episode_id, name) in renewed
    ]
    files = [MarkImport(each, uri, sha256) for each in {mark.episode_id for mark in new}]
    catalog.commit(_new_id(), [*new, *withdrawn, *files])
    return len(new), len(withdrawn)


def author_or_default(author: str | None) -> str:
    try:
        return author or os.environ.get("HFLOW_AUTHOR") or getpass.getuser()
    except (KeyError, OSError):  # as in a container that runs under a bare user id
        raise UsageError("this user has no login name; give --author or set HFLOW_AUTHOR") from None


def _corrected_imports(reader: Reader, episodes: Collection[str]) -> set[tuple[object, ...]]:
    """Imported spans, with their words, in whose place a person has put marks since."""
    rows = reader.stream(f"""
        SELECT episode_id, name, start_ns, end_ns, arg_max_null(note, "commit") FILTER (is_imported)
        FROM (
            SELECT *, uri NOTNULL AND NOT withdrawn AS is_imported,
                uri ISNULL AND bool_or(NOT withdrawn) OVER one_commit AS is_correction
            FROM marks LEFT JOIN stored.mark_imports USING (episode_id, "commit")
            WHERE {reader.among("episode_id", episodes)}
            WINDOW one_commit AS (PARTITION BY episode_id, "commit")
        ) GROUP BY ALL
        HAVING max("commit") FILTER (is_correction) > max("commit") FILTER (is_imported)""")
    return {tuple(row.values()) for row in rows}


def _require_length(start_ns: int, end_ns: int) -> None:
    if not 0 <= start_ns < end_ns < 2**63:
        raise UsageError("a mark must end after it starts")


def _require_overlap(reader: Reader, episode_id: str, start_ns: int, end_ns: int) -> None:
    query = "SELECT start_ns, end_ns FROM stored.last_ingests WHERE object NOTNULL"
    if not (files := reader.fetch(query)):
        raise UsageError(f"episode {episode_id} has no canonical file, so it cannot be marked")
    first_ns, last_ns = files[0]["start_ns"], files[0]["end_ns"]
    if end_ns <= first_ns or start_ns > last_ns:
        raise UsageError(
            f"episode {episode_id} runs from {first_ns} to {last_ns}, and has nothing from "
            f"{start_ns} to {end_ns}; give log times in ns"
        )


def _decide(
    catalog: Catalog,
    episode_id: str,
    reasons: list[str],
    released: bool,
    why: str,
    author: str | None,
) -> None:
    why, signature = _required(why), _signature(author)
    catalog.commit(_new_id(), [Decision(episode_id, *signature, r, released, why) for r in reasons])


def _required(why: str) -> str:
    if not why.strip():
        raise UsageError("say why, for whoever asks in six months")
    return why


def _signature(author: str | None) -> tuple[str, datetime]:
    return author_or_default(author), now()


def _new_id() -> str:
    return f"person-{uuid.uuid4().hex[:12]}"
