"""What there is to say of the canonical files that a manifest pins."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from hflow.catalog import extracts
from hflow.catalog.outdated import OutdatedResult, by_cause, examined, outdated_results
from hflow.catalog.reader import Reader
from hflow.curate.lost_files import LostFiles

FIRST_ASKED = 10_000
"""So many rows most often have every build there is, and then the rest need not be asked about."""


class PinnedFiles:
    """It takes note of them as the rows go by."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._store = reader, reader.store
        self._other_encoders = extracts.encoders(reader)
        self.encoders: set[str] = set()
        """The builds that wrote them."""
        self.lost = LostFiles(reader.store)
        self._all_outdated = outdated_results(reader, None)
        self._outdated: dict[OutdatedResult, None] = {}

    def watch(self, row_groups: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for rows in row_groups:
            self._note(rows)
            yield rows
            del rows  # before the next is made

    def warnings_of_outdated_results(self) -> list[str]:
        own, _ = examined(self._store, list(self._outdated))
        return [
            f"an earlier release made {each}. `hflow run --refresh` redoes that; then curate again."
            for each in by_cause(own)
        ]

    def _note(self, rows: pa.Table) -> None:
        self.lost.note(rows)
        for some in (rows.slice(0, FIRST_ASKED), rows.slice(FIRST_ASKED)):
            if self._other_encoders and len(some):
                self.encoders |= extracts.encoders_of(self._reader, some, self._other_encoders)
                self._other_encoders -= self.encoders
        if self._all_outdated:
            pinned = set(rows["sha256"].to_pylist())
            self._outdated |= {each: None for each in self._all_outdated if each.sha256 in pinned}
