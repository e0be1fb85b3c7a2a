"""Keep people's names out of exports. Each becomes a keyed hash, wherever it occurs."""

import hmac
import re
import secrets
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hflow.catalog import extracts
from hflow.catalog.catalog import Catalog
from hflow.catalog.layout import SECRET
from hflow.catalog.personal_names import (
    EVERYDAY,
    NOBODY,
    Finder,
    folded,
    is_machine,
    is_personal,
    people_named_in,
    words_of,
)
from hflow.catalog.revocations import withheld_names
from hflow.curate.manifest import Manifest
from hflow.curate.manifest_store import origins_of
from hflow.curate.recipe import Selection
from hflow.episode.metadata import field_name
from hflow.errors import UsageError, WorkspaceError, choices
from hflow.store import Store

PREFIX, DIGITS = "anon-", 12
WITHHELD = "withheld"
PSEUDONYM = re.compile(rf"({PREFIX}[0-9a-f]{{{DIGITS}}})")
EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@(?:[\w-]+\.)+[A-Za-z]{2,}\b")
HOME = re.compile(r"""((?:/home\d?|/media|[/\\][Uu]sers)[/\\]+)([^/\\\s'"%*]+)""")
SQL_TEXT_OR_COMMENT = re.compile(r"""'((?:[^']|'')*)'|"[^"]*"|(--[^\n]*|/\*.*?\*/)""", re.DOTALL)
NEVER_NAMES = ("episode_id", "sha256", "split", "status", "step_key", "run_id")
"""Columns whose values hflow chose."""
TOPICS = ("topic", "topics", "source_topic")

SECRET_BYTES = 32


class Pseudonyms:
    """Replaces the names of people and machines in what an export writes.

    With no secret, names are kept, except the `withheld` ones of people who revoked consent.
    """

    def __init__(
        self,
        secret: bytes | None = None,
        *,
        people: Iterable[str] = (),
        machines: Iterable[str] = (),
        further_fields: Collection[str] = (),
        spared: Collection[str] = (),
        withheld: Collection[str] = (),
    ) -> None:
        """`spared` are folded words that stay in text even if someone goes by them."""
        self._secret, self._further = secret, further_fields
        people = {*people, *withheld}
        self._finder = Finder(people, machines, spared)
        self._withheld = _spellings_of(withheld, people)
        self._changes_nothing = secret is None and not withheld
        self._replaced = lru_cache(1 << 16)(self._replace)
        self._reworded: set[str] = set()
        """The fields so far that are not a person's, and had a name in their text."""

    @property
    def keeps_names(self) -> bool:
        """Whether the export was asked to keep names."""
        return self._secret is None

    def of(self, name: str) -> str:
        """The pseudonym of `name`, the same for every spelling and every export of a workspace."""
        is_nobody = not name.strip() or name.strip().lower() in NOBODY
        if self._secret is None and folded(name) in self._withheld:
            return WITHHELD
        if self._secret is None or is_nobody or PSEUDONYM.fullmatch(name):
            return name
        spelling = folded(name) or name
        digest = hmac.digest(self._secret, spelling.encode(errors="replace"), "sha256")
        return PREFIX + digest.hex()[:DIGITS]

    def text(self, text: str) -> str:
        """Return free `text`, a path or a URI with names replaced."""
        return text if self._changes_nothing else self._replaced(text)

    def topic(self, topic: str) -> str:
        """Return a `topic` with names replaced. Everyday words, as in /home/pose, are kept."""
        return self._substitute(topic, but=EVERYDAY)

    def is_name_field(self, field: str) -> bool:
        """Whether a `field` holds a person or a machine, so that all of its value is replaced."""
        return is_personal(field, self._further) or is_machine(field)

    def sql(self, sql: str) -> str:
        """Return the `sql` of a query or a gate with names replaced.

        Unless names are kept, its comments are dropped, as they may name anyone.
        """
        if self._changes_nothing:
            return sql
        compared = people_named_in(sql, self._further)

        def replace(match: re.Match[str]) -> str:
            text = (match[1] or "").replace("''", "'")
            if text in compared and self.of(text) != text:
                return f"'{self.of(text)}'"
            return " " if match[2] and not self.keeps_names else match[0]

        return self.text(SQL_TEXT_OR_COMMENT.sub(replace, sql))

    def fields(self, fields: Mapping[str, str]) -> dict[str, str]:
        """Return an episode's metadata `fields` with names replaced."""
        return dict(self.value(fields))

    def value(self, value: Any, field: str = "") -> Any:
        """Return any `value` that JSON could hold with names replaced, in its keys too.

        `field` is the name of the field that holds it.
        """
        if isinstance(value, Mapping):
            return {self.value(k): self.value(v, str(k)) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item, field) for item in value]
        if isinstance(value, bytes):
            return self.value(value.decode("latin-1"), field).encode("latin-1")
        if not isinstance(value, str):
            return value
        if self.is_name_field(field) and not self.keeps_names:
            return self.of(value)
        if field in TOPICS:
            return self.topic(value)
        if (text := self.text(value)) != value and field:
            self._reworded.add(self.text(field))
        return text

    def table(self, table: pa.Table) -> pa.Table:
        """Return a `table` with names replaced in its column names and in all of its text."""
        if self._changes_nothing:
            return table
        columns = [
            column if name in NEVER_NAMES else self._array(column.combine_chunks(), name)
            for name, column in zip(table.column_names, table.columns, strict=True)
        ]
        return pa.table(columns, names=[self.text(name) for name in table.column_names])

    def _array(self, array: pa.Array, field: str) -> pa.Array:
        kind = array.type
        if pa.types.is_dictionary(kind):
            return self._array(array.dictionary_decode(), field)
        if isinstance(kind, pa.BaseExtensionType):
            return self._array(array.storage, field)
        if pa.types.is_struct(kind):
            parts = [self._array(array.field(f.name), f.name) for f in kind]
            names = [self.text(f.name) for f in kind]
            return pa.StructArray.from_arrays(parts, names, mask=array.is_null())
        if not re.search("string|binary", str(kind)):
            return array
        if pa.types.is_nested(kind):
            return pa.array(self.value(array.to_pylist(maps_as_pydicts="lossy"), field), kind)
        distinct = pc.unique(array)
        replaced = pa.array(self.value(distinct.to_pylist(), field), kind)
        return replaced.take(pc.index_in(array, distinct))

    def _replace(self, text: str) -> str:
        text = self._substitute(EMAIL.sub(lambda match: self.of(match[0]), text))
        return HOME.sub(lambda match: match[1] + self.of(match[2]), text)

    def _substitute(self, text: str, but: Collection[str] = ()) -> str:
        pieces, done = [], 0
        masked = PSEUDONYM.sub(lambda match: "#" * len(match[0]), text)
        for start, end, name in self._finder.find(masked):
            if name.lower() not in but and (not self.keeps_names or self.of(name) != name):
                pieces += [text[done:start], self.of(name)]
                done = end
        return "".join(pieces) + text[done:]


def _spellings_of(names: Collection[str], everyone: Collection[str]) -> set[str]:
    """Folded, with each given name or surname that nobody else has."""
    whole = set(map(folded, names))
    others = [each for each in everyone if folded(each) not in whole] if names else []
    return whole | (Finder(names, (), ()).spellings - Finder(others, (), ()).spellings)


def pseudonyms_for(
    store: Store,
    manifest: Manifest | None = None,
    *,
    keep_names: bool = False,
    further_fields: Collection[str] = (),
) -> Pseudonyms:
    """For an export of a manifest, or for anything else that leaves the workspace."""
    if keep_names and further_fields:
        raise UsageError("either keep names or pseudonymise further fields, not both")
    reader = Catalog(store).reader()
    withheld = withheld_names(reader)
    if keep_names and not withheld:
        return Pseudonyms()
    known = extracts.text_fields(reader)  # of all episodes: a note may name a person from another
    columns = manifest.table().column_names if manifest else []
    further = _checked(further_fields, {field_name(name) for name in (*known, *columns)})
    wanted = [f for f in known if is_personal(f, further) or is_machine(f) or f == "embodiment"]
    found = extracts.texts_in(reader, wanted)
    people = {value for key, value in found if is_personal(key, further)}
    for origin in [manifest, *(o for o, _ in origins_of(store, manifest))] if manifest else ():
        people.update(name for sql in _queries_of(origin) for name in people_named_in(sql, further))
    hosts = {value.partition(".")[0] for key, value in found if is_machine(key)}
    robots = (value for key, value in found if key == "embodiment")
    return Pseudonyms(
        None if keep_names else secret_of(store),
        people=people,
        machines=[host for host in hosts if len(words_of(host)) > 1],  # not a host called kitchen
        further_fields=further,
        spared={word.letters for robot in robots for word in words_of(robot)},  # a common login
        withheld=withheld,
    )


def secret_of(store: Store) -> bytes:
    """Made when it is first needed. Of several that race to make it, all use the winner's."""
    if (text := store.read(SECRET)) is None:
        try:
            store.create(SECRET, secrets.token_hex(SECRET_BYTES).encode() + b"\n")
        except PermissionError as error:
            raise WorkspaceError(
                f"{store / SECRET} cannot be made, and pseudonyms need it. "
                "Export once as a user who may write to the workspace."
            ) from error
        text = (store / SECRET).read_bytes()
    if not re.fullmatch(rb"[0-9a-f]{%d}" % (2 * SECRET_BYTES), text.strip()):
        raise WorkspaceError(
            f"{store / SECRET} is damaged. Restore it from a copy, "
            "or remove it and give everyone a new pseudonym."
        )
    return bytes.fromhex(text.decode())


def _checked(fields: Collection[str], known: set[str]) -> set[str]:
    """A misspelt field would leave the names in the real one."""
    names = {field_name(field) for field in ([fields] if isinstance(fields, str) else fields)}
    for name in sorted(names - known):
        raise UsageError(f"there is no field {name!r} to pseudonymise. {choices(name, known)}")
    return names


def _queries_of(manifest: Manifest) -> list[str]:
    gates = [gate["condition"] for gate in manifest.pipeline["gates"]]
    return [*gates, manifest.recipe.sql] if isinstance(manifest.recipe, Selection) else gates
