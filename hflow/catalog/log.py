"""The commit log, which alone decides what the catalog contains.

A writer stores its Parquet files under fresh names, then claims the next number with a
create-if-absent. Readers open only files that the log names, so they see a commit whole or not
at all. A checkpoint sums up the log so far; it saves reading, and can always be made again.

Each commit then leaves an empty receipt in another folder. Without those, a log that has lost its
end would pass for an earlier one, in which a rejected episode is `ok` again.

Unknown keys are passed over. Release 0.1.0 takes them for damage, except directly in a pipeline's
definition, so none are written elsewhere.
"""

import json
import re
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from hflow.catalog.definition import Definition
from hflow.catalog.layout import NewerFormatError, require_format
from hflow.catalog.records import from_stored
from hflow.errors import StoreError, UsageError, WorkspaceError
from hflow.store import Store

ENTRIES, CHECKPOINTS = "catalog/log", "catalog/checkpoints"
RECEIPTS = f"{CHECKPOINTS}/receipts"
"""Among the checkpoints, since a backup copies those before the log."""
CHECKPOINT_INTERVAL = 32
RESTORE = "Restore it from a backup or copy of the workspace."
UNREADABLE = (ValueError, TypeError, KeyError, AttributeError)


@dataclass(frozen=True)
class DataFile:
    table: str
    key: str
    rows: int
    sha256: str
    commit: int = 0
    """The one that added it, which only a snapshot knows."""


@dataclass(frozen=True)
class Entry:
    time: str
    run_id: str
    adds: list[DataFile]
    replaces: list[str] = field(default_factory=list)
    """Files whose rows a compaction has moved into those that it adds."""
    measurements: list[list[str]] = field(default_factory=list)
    """Step key, name and trait, for those that no earlier commit had."""
    fields: list[str] = field(default_factory=list)
    """Metadata fields that no earlier commit had."""
    activates: dict[str, Any] | None = None
    introduces: dict[str, Any] | None = None
    """A pipeline whose code has run without its being activated, as when a task is mended."""


@dataclass
class Snapshot:
    """The catalog as of one commit: enough to write its views without opening a table."""

    commit: int = 0
    files: dict[str, DataFile] = field(default_factory=dict)
    measurements: dict[str, dict[str, set[str]]] = field(default_factory=dict)
    """For each step key, the traits that each name has shown."""
    fields: set[str] = field(default_factory=set)
    activations: list[Definition] = field(default_factory=list)
    """Every pipeline that has run here. The last is the active one."""

    @property
    def pipeline(self) -> Definition | None:
        return self.activations[-1] if self.activations else None

    def copy(self) -> "Snapshot":
        """One that later commits leave as it is."""
        measurements = {
            step_key: {name: set(traits) for name, traits in names.items()}
            for step_key, names in self.measurements.items()
        }
        return Snapshot(
            self.commit, dict(self.files), measurements, set(self.fields), list(self.activations)
        )

    def tables(self) -> dict[str, list[DataFile]]:
        tables = defaultdict(list)
        for file in self.files.values():
            tables[file.table].append(file)
        return dict(tables)

    def apply(self, entry: Entry) -> None:
        self.commit += 1
        for key in entry.replaces:
            del self.files[key]
        for file in entry.adds:
            self.files[file.key] = replace(file, commit=self.commit)
        for step_key, name, trait in entry.measurements:
            self.measurements.setdefault(step_key, {}).setdefault(name, set()).add(trait)
        self.fields.update(entry.fields)
        if entry.introduces:
            self.activations.insert(0, Definition.from_json(entry.introduces))
        if entry.activates:
            active = Definition.from_json(entry.activates)
            self.activations = [*(past for past in self.activations if past != active), active]


@dataclass(eq=False)
class CatalogFileError(WorkspaceError):
    uri: str
    cause: str
    remedy: str = RESTORE

    def __str__(self) -> str:
        return f"{self.uri}: {self.cause}. {self.remedy}"


class Log:
    def __init__(self, store: Store) -> None:
        self._store = store

    def latest(self, at_least: int = 0) -> int:
        """The last commit's number. It is found by listing, so that a gap is not taken for it."""
        for folder in (ENTRIES, RECEIPTS):
            later = (self._store / folder).files_after(_name(at_least))
            at_least = max(_numbers(later), default=at_least)
        return at_least

    def has_receipt(self, commit: int) -> bool:
        """Those of release 0.1.0 have none."""
        return (self._store / RECEIPTS / _name(commit)).is_file()

    def read(self, commit: int) -> Entry | None:
        """None if there is no such entry."""
        key = f"{ENTRIES}/{_name(commit)}"
        if (data := self._store.read(key)) is None:
            return None
        try:
            stored = from_json(data, (self._store / key).uri)
            stored["adds"] = [from_stored(DataFile, file) for file in stored["adds"]]
            return from_stored(Entry, stored)
        except UNREADABLE as error:
            raise CatalogFileError((self._store / key).uri, "this commit is damaged") from error

    def require(self, commit: int) -> Entry:
        if entry := self.read(commit):
            return entry
        missing = self._store / ENTRIES / _name(commit)
        if (self._store / ENTRIES).files_after(_name(commit)):
            raise CatalogFileError(missing.uri, "this commit is missing")
        raise CatalogFileError(
            missing.uri,
            "this commit is missing, so the log has lost its end",
            f"{RESTORE} If there is none, delete the folder {self._store / CHECKPOINTS} to go on "
            "without the lost commits, whose labels and decisions must then be given again.",
        )

    def claim(self, snapshot: Snapshot, entry: Entry) -> bool:
        """Make `entry` the snapshot's next commit, unless another writer has taken that number."""
        key, data = f"{ENTRIES}/{_name(snapshot.commit + 1)}", to_json(entry, indent=1)
        # A put whose answer was lost may have landed, and then the slot seems taken.
        if not (self._store.create(key, data) or self._store.read(key) == data):
            return False
        snapshot.apply(entry)
        with suppress(StoreError):  # the commit stands without these
            self._store.create(f"{RECEIPTS}/{_name(snapshot.commit)}", b"")
            if snapshot.commit % CHECKPOINT_INTERVAL == 0:
                self._store.create(checkpoint_key(snapshot.commit), to_json(snapshot))
        return True

    def snapshot(self, as_of: int | None = None) -> Snapshot:
        usable = (commit for commit in self.checkpoints() if as_of is None or commit <= as_of)
        snapshot = next(filter(None, map(self.checkpoint, usable)), Snapshot())
        latest = self.latest(snapshot.commit)
        if as_of is not None and not 0 <= as_of <= latest:
            raise UsageError(f"there is no commit {as_of}; the latest is {latest}")
        while snapshot.commit < (latest if as_of is None else as_of):
            snapshot.apply(self.require(snapshot.commit + 1))
        return snapshot

    def checkpoints(self) -> list[int]:
        """The commits that have one, latest first."""
        return sorted(_numbers((self._store / CHECKPOINTS).names()), reverse=True)

    def checkpoint(self, commit: int) -> Snapshot | None:
        """None if it cannot be read, in which case an earlier one will do."""
        key = checkpoint_key(commit)
        try:
            return _snapshot(from_json(self._store.read(key) or b"", key))
        except (*UNREADABLE, NewerFormatError):
            return None


def checkpoint_key(commit: int) -> str:
    return f"{CHECKPOINTS}/{_name(commit)}"


def _snapshot(stored: dict[str, Any]) -> Snapshot:
    return Snapshot(
        stored["commit"],
        {key: from_stored(DataFile, file) for key, file in stored["files"].items()},
        {
            step_key: {name: set(traits) for name, traits in names.items()}
            for step_key, names in stored["measurements"].items()
        },
        set(stored["fields"]),
        [Definition.from_json(definition) for definition in stored["activations"]],
    )


def to_json(record: object, indent: int | None = None) -> bytes:
    def plain(value: Any) -> Any:
        if isinstance(value, Definition):
            return value.to_json()
        return sorted(value) if isinstance(value, set) else vars(value)

    checksum = zlib.crc32(json.dumps(record, default=plain).encode())
    return json.dumps(vars(record) | {"crc32": checksum}, default=plain, indent=indent).encode()


def from_json(data: bytes, uri: str) -> dict[str, Any]:
    stored: dict[str, Any] = json.loads(data)
    require_format(uri, stored.get("format", 1))
    if stored.pop("crc32", None) not in (None, zlib.crc32(json.dumps(stored).encode())):
        raise ValueError("its checksum does not match")
    return stored


def _name(commit: int) -> str:
    return f"{commit:012d}.json"


def _numbers(names: list[str]) -> list[int]:
    return [int(name[:12]) for name in names if re.fullmatch(r"[0-9]{12}\.json", name)]
