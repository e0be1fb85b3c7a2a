"""Notice canonical files that a manifest names and the workspace no longer has."""

from binascii import a2b_hex
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hflow.store import Store
from hflow.store.store import FEWEST_LISTED, OBJECTS, THREADS
from hflow.units import plural

FOLDERS = [f"{number:02x}" for number in range(256)]


class LostFiles:
    """Their rows are pinned all the same, so that a rebuild selects what the manifest did."""

    def __init__(self, store: Store) -> None:
        self._store, self._count, self._examples = store, 0, list[str]()

    def note(self, rows: pa.Table) -> None:
        """An episode has one row whose clip is 0 or NULL."""
        files = rows.select(["path", "sha256"])
        if rows["clip"].null_count < len(rows):
            files = files.filter(pc.equal(rows["clip"].fill_null(0), 0))
        if len(files) < FEWEST_LISTED * len(FOLDERS):
            missing = pa.array(self._store.missing(files["path"].to_pylist()), pa.utf8())
            is_lost = pc.is_in(files["path"], missing)
        else:
            is_lost = self._lacks(_as_numbers(files["sha256"].combine_chunks()))
        if len(lost := files["path"].filter(is_lost)):
            self._count += len(lost)
            self._examples.append(pc.min(lost).as_py())

    def warnings(self, manifest: str) -> list[str]:
        episodes = plural(self._count, "episode")
        return [
            f"the workspace has lost the canonical file of {episodes}, such as "
            f"{self._store / example}. Restore what is lost, or run `hflow rebuild {manifest}`."
            for example in sorted(self._examples)[:1]
        ]

    def _lacks(self, hashes: np.ndarray) -> np.ndarray:
        copies = self._stored.searchsorted(hashes, "right") - self._stored.searchsorted(hashes)
        return np.asarray(copies == 0)

    @cached_property
    def _stored(self) -> np.ndarray:
        """The hashes of the files that are there, in order. Millions of names would not fit."""

        def hashes_in(folder: str) -> np.ndarray:
            names = pa.array((self._store / f"{OBJECTS}/{folder}").names(), pa.utf8())
            belongs = pc.match_substring_regex(names, rf"^{folder}[0-9a-f]{{62}}\.mcap$")
            return _as_numbers(names.filter(belongs))

        with ThreadPoolExecutor(THREADS) as threads:
            return np.concatenate(list(threads.map(hashes_in, FOLDERS)))


def _as_numbers(hashes: pa.Array) -> np.ndarray:
    """The first 64 bits of each."""
    starts = pc.binary_slice(hashes.view(pa.binary()), 0, 16)
    return np.frombuffer(a2b_hex(starts.buffers()[2][: 16 * len(starts)]), ">u8").astype(np.uint64)
