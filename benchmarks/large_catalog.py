"""Build a workspace with a catalog of any size, for the other benchmarks.

    python benchmarks/large_catalog.py FOLDER EPISODES

The default pipeline runs on one simulated three-camera episode. Its rows are then repeated under
other ids, with the numbers scattered, in files of the size and order that compaction leaves. Each
thousand episodes have a commit, and the first 10,000 have source files. None has a canonical file.
One in a hundred is a duplicate of an earlier one.
"""

import hashlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import hflow
from hflow import testing
from hflow.catalog import compaction
from hflow.catalog.log import DataFile, Entry, Log
from hflow.catalog.records import now_as_text
from hflow.catalog.tables import sort_order
from hflow.store import Store, locate, sha256_of

SOURCE_FILES = 10_000
MODIFIED_NS = 1_790_000_000 * 10**9
ROWS_PER_FILE, ROWS_PER_GROUP, EPISODES_PER_COMMIT = 3_000_000, 50_000, 1_000
SCATTERED = ("number", "seconds")
DUPLICATE_EVERY = 100
SCRAMBLER = 0x9E3779B97F4A7C15
"""It is odd, so its multiples all differ, and they are spread over the 64 bits."""


def build(folder: Path, episodes: int) -> None:
    template = testing.make_episode(folder / "template.mcap", cameras=("a", "b", "wrist"))
    hflow.Workspace(folder / "workspace").run(template, workers=0)
    for number in range(min(episodes, SOURCE_FILES)):
        path = folder / "sources" / str(number // 100) / f"{number}.mcap"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.truncate(path, template.stat().st_size)
        os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))
    store = Store(locate(folder / "workspace"))
    snapshot, adds = Log(store).snapshot(), defaultdict[int, list[DataFile]](list)
    copies = _copies(episodes, folder / "sources", snapshot.commit + 1)
    for (original,) in (found for table, found in snapshot.tables().items() if table != "runs"):
        table, step = original.table, ROWS_PER_FILE // original.rows
        for first in range(0, episodes, step):
            own, key = copies.slice(first, step), compaction.new_key(table)
            rows = _repeated(table, pq.read_table(store.cached(original.key)), own)
            _write(rows, path := store.cached(key))
            file = DataFile(table, key, len(rows), sha256_of(path))
            adds[own["commit"][-1].as_py()].append(file)
    while snapshot.commit < max(adds):
        Log(store).claim(snapshot, Entry(now_as_text(), "synthetic", adds[snapshot.commit + 1]))


def _copies(episodes: int, sources: Path, first_commit: int) -> pa.Table:
    """What differs from one episode to the next."""

    def texts(make: Callable[[int], str]) -> pa.ChunkedArray:
        starts = range(0, episodes, ROWS_PER_GROUP)
        numbers = (range(start, min(start + ROWS_PER_GROUP, episodes)) for start in starts)
        return pa.chunked_array([list(map(make, each)) for each in numbers])

    source = texts(lambda n: hashlib.sha256(b"%d" % n).hexdigest())
    numbers = np.arange(episodes)
    return pa.table(
        {
            "episode_id": pc.utf8_slice_codeunits(source, 0, 24),
            "source_sha256": source,
            "sha256": texts(lambda n: hashlib.sha256(b"%dc" % n).hexdigest()),
            "uri": texts(lambda n: f"{sources}/{n // 100}/{n}.mcap"),
            "commit": first_commit + numbers // EPISODES_PER_COMMIT,
            "take": np.where(numbers % DUPLICATE_EVERY, numbers, numbers // 2 + 1),
        }
    )


def _repeated(table: str, template: pa.Table, copies: pa.Table) -> pa.Table:
    """The template's rows for each of the copies, in the table's order."""
    copies = copies.sort_by("episode_id").combine_chunks()
    groups = defaultdict(list)
    for place, row in enumerate(template.to_pylist()):
        groups[tuple(row[name] for name in sort_order(table)[:-1])].append(place)
    ordered = [groups[key] for key in sorted(groups)]
    row = np.concatenate([np.tile(np.int32(each), len(copies)) for each in ordered])
    numbers = np.arange(len(copies), dtype=np.int32)
    copy = np.concatenate([numbers.repeat(len(each)) for each in ordered])
    random = np.random.default_rng([copies["commit"][0].as_py(), len(table)])

    def column(name: str) -> pa.Array:
        own = {"source_uri": "uri", "sha256": "source_sha256" if table == "sources" else "sha256"}
        if name == "object":
            folders = pc.utf8_slice_codeunits(copies["sha256"], 0, 2)
            parts = "objects/", folders, "/", copies["sha256"], ".mcap"
            return pc.binary_join_element_wise(*parts, "").take(copy)
        if name == "modified_ns":
            return pa.array(np.full(len(row), MODIFIED_NS))
        if (own_name := own.get(name, name)) in copies.column_names:
            values = copies[own_name].chunk(0)
            if name == "episode_id" and len(copies) <= ROWS_PER_GROUP:  # it is quicker to write
                return pa.DictionaryArray.from_arrays(copy, values)
            return values.take(copy)
        values = template[name].combine_chunks()
        if values.type == pa.utf8():
            return values.dictionary_encode().take(row)
        values = values.take(row)
        if name == "hashes":
            takes = copies["take"].to_numpy()[copy][pc.list_parent_indices(values)]
            hashes = values.values.to_numpy() + takes.astype(np.uint64) * np.uint64(SCRAMBLER)
            return pa.ListArray.from_arrays(values.offsets, hashes)
        return pc.multiply(values, 0.5 + random.random(len(row))) if name in SCATTERED else values

    return pa.table({name: column(name) for name in template.column_names})


def _write(rows: pa.Table, path: Path) -> None:
    repeated = [c.name for c in rows.schema if c.name not in (*SCATTERED, "hashes", "episode_id")]
    is_coded = pa.types.is_dictionary(rows["episode_id"].type)
    pq.write_table(
        rows,
        path,
        ROWS_PER_GROUP,
        compression="zstd",
        use_dictionary=repeated + ["episode_id"] * is_coded,
        store_schema=False,
    )


if __name__ == "__main__":
    build(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
