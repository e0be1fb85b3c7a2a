"""Which metadata a step read, so that its result is made again only when that changes."""

import json
from collections.abc import Iterator, Mapping

EVERYTHING = "*"
"""Stands among the fields read for a look at all of them."""


def merged_fields(
    own: Mapping[str, str], outside: Mapping[str, str], labels: Mapping[str, str]
) -> dict[str, str]:
    """As the view `episodes` merges them. A task that a trim cut away gives way to the next."""
    fields = {**own, **outside}
    if "task_after_trim" in own and outside.get("task", "") == own.get("task_before_trim"):
        fields["task"] = own["task_after_trim"]
    return {**fields, **labels}


def changed_outside(
    declared: Mapping[str, str | None], outside: Mapping[str, str], labels: Mapping[str, str]
) -> list[str]:
    """Those of an ingest's declared fields to which sidecars, paths and labels now give another
    value. What the recording itself says cannot change."""
    now = {**outside, **labels}
    return [name for name, value in declared.items() if now.get(name) != value]


class WatchedMetadata(Mapping[str, str]):
    """Keeps in `read` each field that was asked for, with the value that it had."""

    def __init__(
        self, fields: Mapping[str, str], read: dict[str, str | None] | None = None
    ) -> None:
        self._fields = dict(fields)
        self.read = {} if read is None else read

    def __getitem__(self, name: str) -> str:
        self.read[name] = self._fields.get(name)
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        self.read[EVERYTHING] = self._value_of(EVERYTHING)
        return iter(self._fields)

    def __len__(self) -> int:
        return sum(1 for _ in iter(self))

    def __repr__(self) -> str:
        return repr(dict(self))

    def agrees_with(self, read: Mapping[str, str | None]) -> bool:
        """Whether a step that once read these values would read the same now."""
        return all(self._value_of(name) == value for name, value in read.items())

    def _value_of(self, name: str) -> str | None:
        if name == EVERYTHING:
            return json.dumps(self._fields, sort_keys=True)
        return self._fields.get(name)
