"""Find the rows whose value is repeated, among more rows than fit in memory.

Sorting the values' hashes takes a small share of the time and memory that grouping the rows would.
"""

from contextlib import ExitStack
from tempfile import SpooledTemporaryFile

import duckdb
import numpy as np
import pyarrow as pa

from hflow.catalog.reader import Reader

BATCH_ROWS = 2_000_000
RANGES, MOST_BYTES = 64, 4_000_000
"""One range of hashes is sorted at a time. One with more bytes than this waits on disk."""


def with_repeated(reader: Reader, query: str, value: str) -> duckdb.DuckDBPyRelation:
    """The rows of a query that share a `value` with another, and very rarely some more."""
    hashed = f"SELECT *, hash({value}) AS hashed FROM ({query})"
    repeated = _repeated(reader.select(hashed).select("hashed").to_arrow_reader(BATCH_ROWS))
    found = reader.join(reader.select(hashed), pa.table({"hashed": repeated}), "semi")
    return found.select("* EXCLUDE (hashed)")


def _repeated(batches: pa.RecordBatchReader) -> np.ndarray:
    starts = np.arange(1, RANGES, dtype=np.uint64) * np.uint64(2**64 // RANGES)
    with ExitStack() as stack:
        files = [stack.enter_context(SpooledTemporaryFile(MOST_BYTES)) for _ in range(RANGES)]
        for batch in batches:
            hashes = np.sort(batch[0].to_numpy())
            parts = np.split(hashes, hashes.searchsorted(starts))
            for file, part in zip(files, parts, strict=True):
                file.write(part.data)
        found = []
        for file in files:
            file.seek(0)
            hashes = np.sort(np.frombuffer(file.read(), np.uint64))
            found.append(np.unique(hashes[1:][hashes[1:] == hashes[:-1]]))
            file.close()
    return np.concatenate(found)
