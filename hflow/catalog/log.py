"""The commit log, which alone decides what the catalog contains.

A writer stores its Parquet files under fresh names, then claims the next number with a
create-if-absent. Readers open only files that the log names, so they see a commit whole or not
at all.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hflow.catalog.definition import Definition
from hflow.errors import UsageError, WorkspaceError
from hflow.store import Store

FOLDER = "catalog/log"


@dataclass(frozen=True)
class Entry:
    time: str
    run_id: str
    adds: dict[str, str]
    """A Parquet file for each table that gains rows."""
    measurements: list[list[str]] = field(default_factory=list)
    """Step key, name and value column, for those that no earlier commit had."""
    fields: list[str] = field(default_factory=list)
    """Metadata fields that no earlier commit had."""
    activates: dict[str, Any] | None = None


@dataclass
class Snapshot:
    """The catalog as of one commit: enough to write its views without opening a table."""

    commit: int = 0
    files: dict[str, list[tuple[int, str]]] = field(default_factory=lambda: defaultdict(list))
    measurements: dict[str, dict[str, set[str]]] = field(default_factory=dict)
    """For each step key, the value columns that each name has used."""
    fields: set[str] = field(default_factory=set)
    activations: list[tuple[int, Definition]] = field(default_factory=list)

    @property
    def pipeline(self) -> Definition | None:
        return self.activations[-1][1] if self.activations else None

    def apply(self, entry: Entry) -> None:
        self.commit += 1
        for table, key in entry.adds.items():
            self.files[table].append((self.commit, key))
        for step_key, name, column in entry.measurements:
            self.measurements.setdefault(step_key, {}).setdefault(name, set()).add(column)
        self.fields.update(entry.fields)
        if entry.activates:
            self.activations.append((self.commit, Definition.from_json(entry.activates)))


class Log:
    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def _last_listed(self) -> int:
        numbers = [name.removesuffix(".json") for name in self._store.names(FOLDER)]
        return max((int(number) for number in numbers if number.isdecimal()), default=0)

    def read(self, commit: int) -> Entry | None:
        """None if the log has not got that far."""
        last_listed, path = self._last_listed, self._store.path(_key(commit))
        data = self._store.read(_key(commit))
        if data is None and commit > last_listed:
            return None
        try:
            return Entry(**json.loads(data or b""))
        except (ValueError, TypeError) as error:
            raise WorkspaceError(
                f"{path}: this commit is {'missing' if data is None else 'damaged'}, so the "
                "catalog cannot be read. Restore the file from a backup or copy of the workspace."
            ) from error

    def claim(self, commit: int, entry: Entry) -> bool:
        """Says whether the number was still free."""
        return self._store.create(_key(commit), json.dumps(vars(entry), indent=1).encode())

    def snapshot(self, as_of: int | None = None) -> Snapshot:
        snapshot = Snapshot()
        while snapshot.commit != as_of and (entry := self.read(snapshot.commit + 1)):
            snapshot.apply(entry)
        if as_of is not None and snapshot.commit != as_of:
            raise UsageError(f"there is no commit {as_of}; the latest is {snapshot.commit}")
        return snapshot


def _key(commit: int) -> str:
    return f"{FOLDER}/{commit:012d}.json"
