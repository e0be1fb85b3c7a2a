"""The commit log, which alone decides what the catalog contains.

A writer stores its Parquet files under fresh names, then claims the next number with a
create-if-absent. Readers open only files that the log names, so they see a commit whole or not
at all. A checkpoint sums up the log so far; it saves reading, and can always be made again.
"""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from hflow.catalog.definition import Definition
from hflow.errors import UsageError, WorkspaceError
from hflow.store import Store

ENTRIES, CHECKPOINTS = "catalog/log", "catalog/checkpoints"
CHECKPOINT_INTERVAL = 32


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


@dataclass
class Snapshot:
    """The catalog as of one commit: enough to write its views without opening a table."""

    commit: int = 0
    files: dict[str, DataFile] = field(default_factory=dict)
    measurements: dict[str, dict[str, set[str]]] = field(default_factory=dict)
    """For each step key, the traits that each name has shown."""
    fields: set[str] = field(default_factory=set)
    activations: list[Definition] = field(default_factory=list)

    @property
    def pipeline(self) -> Definition | None:
        return self.activations[-1] if self.activations else None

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
        if entry.activates:
            active = Definition.from_json(entry.activates)
            self.activations = [*(past for past in self.activations if past != active), active]


class Log:
    def __init__(self, store: Store) -> None:
        self._store = store

    def read(self, commit: int) -> Entry | None:
        """None if the log has not got that far."""
        data = self._store.read(_key(ENTRIES, commit))
        if data is None and not (self._store / _key(ENTRIES, commit + 1)).is_file():
            return None
        data = data or self._store.read(_key(ENTRIES, commit))  # both may have just been written
        try:
            stored = json.loads(data or b"")
            return Entry(**stored | {"adds": [DataFile(**file) for file in stored["adds"]]})
        except (ValueError, TypeError, KeyError) as error:
            raise WorkspaceError(
                f"{self._store / _key(ENTRIES, commit)}: this commit is "
                f"{'missing' if data is None else 'damaged'}, so the catalog cannot be read. "
                "Restore the file from a backup or copy of the workspace."
            ) from error

    def claim(self, snapshot: Snapshot, entry: Entry) -> bool:
        """Make `entry` the snapshot's next commit, unless another writer has taken that number."""
        key, data = _key(ENTRIES, snapshot.commit + 1), _to_json(entry, indent=1)
        try:
            # A put that timed out may have landed, and its repeat then finds the slot taken.
            claimed = self._store.create(key, data) or self._store.read(key) == data
        except OSError:
            if (found := self._store.read(key)) is None:
                raise
            claimed = found == data
        if claimed:
            snapshot.apply(entry)
            if snapshot.commit % CHECKPOINT_INTERVAL == 0:
                self._store.create(_key(CHECKPOINTS, snapshot.commit), _to_json(snapshot))
        return claimed

    def snapshot(self, as_of: int | None = None) -> Snapshot:
        snapshot = self._checkpoint(as_of)
        while snapshot.commit != as_of and (entry := self.read(snapshot.commit + 1)):
            snapshot.apply(entry)
        if as_of is not None and snapshot.commit != as_of:
            raise UsageError(f"there is no commit {as_of}; the latest is {snapshot.commit}")
        return snapshot

    def _checkpoint(self, as_of: int | None) -> Snapshot:
        stems = (name.removesuffix(".json") for name in (self._store / CHECKPOINTS).names())
        for commit in sorted(map(int, filter(str.isdecimal, stems)), reverse=True):
            if as_of is None or commit <= as_of:
                with suppress(ValueError, TypeError, KeyError):  # an earlier one will do
                    return _snapshot(json.loads(self._store.read(_key(CHECKPOINTS, commit)) or b""))
        return Snapshot()


def _snapshot(stored: dict[str, Any]) -> Snapshot:
    return Snapshot(
        stored["commit"],
        {key: DataFile(**file) for key, file in stored["files"].items()},
        {
            step_key: {name: set(traits) for name, traits in names.items()}
            for step_key, names in stored["measurements"].items()
        },
        set(stored["fields"]),
        [Definition.from_json(definition) for definition in stored["activations"]],
    )


def _to_json(record: Entry | Snapshot, indent: int | None = None) -> bytes:
    def plain(value: Any) -> Any:
        return sorted(value) if isinstance(value, set) else vars(value)

    return json.dumps(record, default=plain, indent=indent).encode()


def _key(folder: str, commit: int) -> str:
    return f"{folder}/{commit:012d}.json"
