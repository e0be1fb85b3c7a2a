"""What there is to say of the canonical files that a manifest pins."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hflow.catalog import extracts
from hflow.catalog.outdated import OutdatedResult, by_cause, examined, outdated_results
from hflow.catalog.reader import Reader
from hflow.store import Store
from hflow.store.store import FEWEST_LISTED, THREADS
from hflow.units import plural

BATCH_ROWS = 250_000
FIRST_ASKED = 10_000
"""So many rows most often have every build there is, and then the rest need not be asked about."""
FOLDER_LENGTH = Store.key_of("00", "").rindex("/")


class PinnedFiles:
    """It takes note of them as the rows go by."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._store = reader, reader.store
        self._other_encoders = extracts.encoders(reader)
        self.encoders: set[str] = set()
        """The builds that wrote them."""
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
        for some in (rows.slice(0, FIRST_ASKED), rows.slice(FIRST_ASKED)):
            if self._other_encoders and len(some):
                self.encoders |= extracts.encoders_of(self._reader, some, self._other_encoders)
                self._other_encoders -= self.encoders
        if self._all_outdated:
            pinned = set(rows["sha256"].to_pylist())
            self._outdated |= {each: None for each in self._all_outdated if each.sha256 in pinned}


def warnings_of_lost_files(store: Store, rows: Path, manifest: str) -> list[str]:
    """Their rows are pinned all the same, so that a rebuild selects what this does."""
    with ThreadPoolExecutor(THREADS) as threads:
        lost = list(threads.map(lambda own: _lost_in(store, *own), _paths_by_folder(rows).items()))
    count = sum(count for count, _ in lost)
    return [
        f"the workspace has lost the canonical file of {plural(count, 'episode')}, such as "
        f"{store / example}. Restore what is lost, or run `hflow rebuild {manifest}`."
        for example in sorted(least for _, least in lost if least)[:1]
    ]


def _paths_by_folder(rows: Path) -> dict[str, list[pa.Array]]:
    """One for each episode. They stay in Arrow, since there may be millions."""
    found = defaultdict(list)
    with pq.ParquetFile(rows) as file:
        for batch in file.iter_batches(BATCH_ROWS, columns=["path", "clip"]):
            paths = batch["path"].filter(pc.equal(batch["clip"].fill_null(0), 0))
            folders = pc.binary_slice(paths.view("binary"), 0, FOLDER_LENGTH).dictionary_encode()
            numbers = folders.indices.to_numpy()
            paths, ends = (
                paths.take(pc.sort_indices(folders.indices)),
                np.bincount(numbers).cumsum(),
            )
            for folder, start, end in zip(folders.dictionary, [0, *ends], ends, strict=False):
                found[folder.as_py().decode()].append(paths[start:end])
    return found


def _lost_in(store: Store, folder: str, chunks: list[pa.Array]) -> tuple[int, str | None]:
    """How many of the paths hold no file, and the least of them."""
    paths = pa.chunked_array(chunks)
    if len(paths) < FEWEST_LISTED:
        lost = pa.array(store.missing(paths.to_pylist()), pa.utf8())
    else:
        names = pa.array((store / folder).names(), pa.utf8())
        there = pc.binary_join_element_wise(folder, names, "/")
        lost = paths.filter(pc.invert(pc.is_in(paths, there)))
    return len(lost), pc.min(lost).as_py()
