"""What there is to say of the canonical files that a manifest pins, as its rows go by."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from hflow.catalog import extracts
from hflow.catalog.outdated import OutdatedResult, by_cause, examined, outdated_results
from hflow.catalog.reader import Reader
from hflow.units import plural


class PinnedFiles:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._store = reader, reader.store
        self._other_encoders = extracts.encoders(reader)
        self.encoders: set[str] = set()
        """The builds that wrote them."""
        self._all_outdated = outdated_results(reader, None)
        self._outdated: dict[OutdatedResult, None] = {}
        self._paths: list[pa.Array] = []

    def watch(self, row_groups: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for rows in row_groups:
            self._note(rows)
            yield rows
            del rows  # before the next is made

    def warnings_of_lost_files(self, manifest: str) -> list[str]:
        """Their rows are pinned all the same, so that a rebuild selects what this does."""
        count, examples = 0, []
        for paths in self._paths:
            lost = self._store.missing(paths.to_pylist())
            count, examples = count + len(lost), examples + lost[:1]
        return [
            f"the workspace has lost the canonical file of {plural(count, 'episode')}, such as "
            f"{self._store / example}. Restore what is lost, or run `hflow rebuild {manifest}`."
            for example in sorted(examples)[:1]
        ]

    def warnings_of_outdated_results(self) -> list[str]:
        own, _ = examined(self._store, list(self._outdated))
        return [
            f"an earlier release made {each}. `hflow run --refresh` redoes that; then curate again."
            for each in by_cause(own)
        ]

    def _note(self, rows: pa.Table) -> None:
        if self._other_encoders and len(rows):
            self.encoders |= extracts.encoders_of(self._reader, rows, self._other_encoders)
            self._other_encoders -= self.encoders
        if self._all_outdated:
            pinned = set(rows["sha256"].to_pylist())
            self._outdated |= {each: None for each in self._all_outdated if each.sha256 in pinned}
        self._paths.append(pc.unique(rows["path"]))
