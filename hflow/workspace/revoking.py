"""Revoke consent for an episode or a person, and say where those episodes have gone."""

import difflib
import re
from collections import defaultdict
from dataclasses import dataclass

from hflow.catalog import extracts, people, queries, revocations
from hflow.catalog.catalog import Catalog
from hflow.catalog.personal_names import NOBODY, Finder, folded, is_personal
from hflow.catalog.reader import Reader
from hflow.catalog.records import RevokedPerson, Row, now
from hflow.catalog.revocations import Naming
from hflow.catalog.shared_places import shared_places
from hflow.curate.manifest import ROWS
from hflow.curate.manifest_store import ManifestStore
from hflow.episode.metadata import field_name
from hflow.errors import NotFoundError, UsageError, WorkspaceError, choices
from hflow.units import plural, some
from hflow.workspace.revoked_files import RevokedFile, files_of

TELL_RECIPIENTS = (
    "To list what a recipient must delete, export again with --since and their latest delivery."
)


@dataclass(frozen=True, repr=False)
class Revocation:
    """Some revoked episodes, and all that holds them. Printing it leaves nothing out.

    `person` is the one who was named, if any. After a `dry_run`, nothing was recorded. `warnings`
    say what to check.
    """

    episodes: dict[str, str]
    """The source of each episode, by its id."""
    new: list[str]
    """The episodes that were not revoked before."""
    person: str | None
    dry_run: bool
    manifests: dict[str, list[str]]
    """The episodes that each version of a manifest holds."""
    deliveries: list[Row]
    """Each has `delivery`, `recipient`, `created_at`, `folder`, `episodes`, and `not_withdrawn`:
    those of them that no later delivery has told the recipient to withdraw."""
    files: list[RevokedFile]
    """The files that hold the episodes and are still there."""
    warnings: list[str]

    def __repr__(self) -> str:
        sections = {
            self._head(): [f"{id_[:12]}  {source}" for id_, source in self.episodes.items()],
            "Manifests, whose exports and datasets leave them out:": [
                f"{name}: {plural(len(own), 'episode')}" for name, own in self.manifests.items()
            ],
            "Deliveries, whose recipients have a copy:": [
                *map(_delivery, self.deliveries),
                *[TELL_RECIPIENTS] * any(each["not_withdrawn"] for each in self.deliveries),
            ],
            "Files that show them, which hflow does not remove:": [
                f"{each.uri}  ({each.kind})" for each in self.files if not each.caution
            ],
            "Files to look at before you remove them:": [
                f"{each.uri}  ({each.kind}; {each.caution})" for each in self.files if each.caution
            ],
        }
        parts = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
        parts += ["No recorded delivery holds them."] * (not self.deliveries)
        parts += ["No file that shows them is left."] * (not self.files)
        return "\n".join(parts + [f"Warning: {warning}" for warning in self.warnings])

    def _head(self) -> str:
        whose = f" of {self.person}" if self.person else ""
        if not self.new:
            return f"Revoked already: {plural(len(self.episodes), 'episode')}{whose}."
        verb = "Nothing was recorded. It would revoke" if self.dry_run else "Revoked"
        earlier = len(self.episodes) - len(self.new)
        before = f", besides {earlier:,} revoked before" if earlier else ""
        later = " That also holds for any that come later." if self.person else ""
        return f"{verb} {plural(len(self.new), 'episode')}{whose}{before}.{later}"


def _delivery(row: Row) -> str:
    recipient = f" for {row['recipient']}" if row["recipient"] else ""
    told = "" if row["not_withdrawn"] else ", which a later delivery told them to delete"
    count = plural(len(row["episodes"]), "episode")
    return f"{row['delivery']}{recipient}, {row['created_at']:%Y-%m-%d}: {count}{told}"


def revoke_episode(
    catalog: Catalog, episode_id: str, why: str, dry_run: bool, author: str | None
) -> Revocation:
    before = revocations.decided_among(catalog.reader(), [episode_id])
    if not (before or dry_run):
        people.revoke(catalog, episode_id, why, author)
    return _revocation(catalog.reader(), {episode_id}, before, None, dry_run, [])


def revoke_person(
    catalog: Catalog, name: str, field: str | None, why: str, dry_run: bool, author: str | None
) -> Revocation:
    reader, name = catalog.reader(), name.strip()
    if not folded(name) or name.lower() in NOBODY:
        raise UsageError(f"{name!r} is nobody's name. Revoke such episodes one by one.")
    field = field and _known_field(reader, field)
    standing = [
        each
        for each in revocations.revoked_people(reader)
        if (folded(each.name), each.field) == (folded(name), field)
    ]
    person = [RevokedPerson(name, field, why, "", now())]
    named = revocations.namings(reader, lambda each: each == field or is_personal(each))
    if not (standing or revocations.episodes_of(reader, person)):
        raise NotFoundError(_nobody(name, field, named))
    before = revocations.decided_among(reader, None)
    if not (standing or dry_run):
        people.revoke_person(catalog, name, field, why, author)
        reader = catalog.reader()
    elif not dry_run and (missed := revocations.missed_revocations(reader)):
        people.record(catalog, missed)
    episodes = {*revocations.episodes_of(reader, person), *_revoked_with(reader, standing)}
    revoked = episodes | revocations.revoked_among(reader, None)
    warnings = _namesakes(name, field, named, revoked) + _relabelled(reader, name, field, revoked)
    return _revocation(reader, episodes, before, name, dry_run, warnings)


def _known_field(reader: Reader, field: str) -> str:
    known = extracts.text_fields(reader)
    for spelling in filter(known.__contains__, (field, field_name(field))):
        return spelling
    raise NotFoundError(f"no episode has a field {field!r}. {choices(field, known)}")


def _revoked_with(reader: Reader, standing: list[RevokedPerson]) -> list[str]:
    """A label may have taken the name off these since. Their decisions are signed as it was."""
    query = "SELECT episode_id FROM revocations WHERE author = ? AND created_at = ?"
    rows = (row for each in standing for row in reader.fetch(query, each.author, each.created_at))
    return [row["episode_id"] for row in rows]


def _is_near(name: str, value: str) -> bool:
    """One has the other in it, or a part of it, or they differ by a slip."""
    mentions = (Finder([a], [], ()).find(b) for a, b in ((name, value), (value, name)))
    return any(map(any, mentions)) or bool(
        difflib.get_close_matches(folded(name), [folded(value)], cutoff=0.8)
    )


def _are_numbered_apart(name: str, value: str) -> bool:
    """As op-01 and op-02 are, which are two people however alike they look."""
    numbers = [list(map(int, re.findall(r"\d{1,18}", each))) for each in (name, value)]
    return all(numbers) and numbers[0] != numbers[1]


def _nobody(name: str, field: str | None, named: list[Naming]) -> str:
    head = f"no episode has {name!r} as its {field or 'operator, wearer or the like'}."
    if elsewhere := [n.field for n in named if revocations.is_named(name, n.field, n.value)]:
        return f"{head} The field {elsewhere[0]} has that name; choose it with --field (field=)."
    values = sorted({each.value for each in named if revocations.is_in(each.field, field)})
    if near := [repr(value) for value in values if _is_near(name, value)]:
        return f"{head} Near matches: {some(near)}."
    if not values:
        return f"{head} If another field holds people's names, choose it with --field (field=)."
    return f"{head} {choices(name, values)}"


def _namesakes(name: str, field: str | None, named: list[Naming], revoked: set[str]) -> list[str]:
    return [
        f"{each.field} is {each.value!r} in {plural(len(others), 'episode')} that this does not "
        "revoke. If that is the same person, revoke that name too."
        for each in named
        if revocations.is_in(each.field, field)
        and (others := set(each.episodes) - revoked)
        and _is_near(name, each.value)
        and not _are_numbered_apart(name, each.value)
    ]


def _relabelled(reader: Reader, name: str, field: str | None, revoked: set[str]) -> list[str]:
    fields = [each for each in reader.snapshot.fields if revocations.is_in(each, field)]
    once = {
        episode_id
        for episode_id, key, value in extracts.fields_ever(reader, fields)
        if episode_id not in revoked and revocations.is_named(name, key, value)
    }
    return [
        f"this does not revoke {plural(len(once), 'episode')} where another name has taken the "
        f"place of that one: {some(sorted(once), len(once))}"
    ] * bool(once)


def _revocation(
    reader: Reader,
    episodes: set[str],
    before: set[str],
    person: str | None,
    dry_run: bool,
    warnings: list[str],
) -> Revocation:
    revoked = episodes | revocations.revoked_among(reader, None)
    manifests: dict[str, list[str]] = {}
    for manifest in ManifestStore(reader.store).all():
        try:
            held = episodes.intersection(manifest._read(ROWS)["episode_id"].to_pylist())
        except WorkspaceError as error:
            warnings.append(f"manifest {manifest.reference} could not be searched: {error}")
        else:
            manifests |= {manifest.reference: sorted(held)} if held else {}
    deliveries = reader.fetch(f"""
        SELECT delivery, recipient, created_at, folder, list_sort(list(DISTINCT episode_id))
            AS episodes, list_sort(coalesce(list(DISTINCT episode_id)
                FILTER (withdrawn_by ISNULL), [])) AS not_withdrawn
        FROM deliveries WHERE {reader.among("episode_id", episodes)}
        GROUP BY delivery, recipient, created_at, folder ORDER BY created_at, delivery""")
    registered = queries.registrations(reader, episodes)
    return Revocation(
        {each: registered[each].name for each in sorted(episodes)},
        sorted(episodes - before),
        person,
        dry_run,
        manifests,
        deliveries,
        files_of(reader, episodes, revoked),
        warnings + _copies(reader, episodes, revoked),
    )


def _copies(reader: Reader, episodes: set[str], revoked: set[str]) -> list[str]:
    """Episodes under other ids that may show the same."""
    groups: dict[tuple[str, str], set[str]] = defaultdict(set)
    for row in reader.stream("SELECT episode_id, duplicate_group FROM duplicates"):
        groups["duplicates", row["duplicate_group"]].add(row["episode_id"])
    for row in shared_places(reader).to_pylist():
        groups["has the same source as", row["place"]].add(row["episode_id"])
    found = {
        other: f"{relation} {min(group & episodes)}"
        for (relation, _), group in sorted(groups.items(), reverse=True)
        if group & episodes
        for other in group - revoked
    }
    registered = queries.registrations(reader, found)
    return [
        f"{registered[other].name} {how}, and is not revoked. If it shows the same person, "
        f"run `hflow revoke {other}`."
        for other, how in sorted(found.items())
    ]
