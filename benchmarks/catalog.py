"""How the catalog's costs grow with the number of episodes.

    python benchmarks/catalog.py [--episodes 1000 10000 1000000] [--keep FOLDER]

The default pipeline runs on one simulated three-camera episode. Its rows are then repeated under
other ids, with the numbers scattered, in files of the size and order that compaction leaves.
The first 10,000 episodes have source files, for the run in which nothing has changed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

import hflow
from hflow import testing
from hflow.catalog import compaction
from hflow.catalog.catalog import Catalog
from hflow.catalog.log import DataFile, Entry, Log
from hflow.catalog.records import Result, now_as_text
from hflow.catalog.tables import TABLES, sort_order
from hflow.store import Store, locate, sha256_of

SOURCE_FILES = 10_000
MODIFIED_NS = 1_790_000_000 * 10**9
ROWS_PER_FILE = 3_000_000
REPEATS = 5
EPISODES_PER_COMMIT, COMMITS = 20, 20
COLUMNS = "sharpness, longest_gap_ms, smoothness"
CONDITION = "status = 'ok' AND sharpness > 0.7 AND longest_gap_ms < 50 AND smoothness > 0.6"
QUERY = f"SELECT episode_id, {COLUMNS} FROM episodes WHERE {CONDITION}"
TIME_QUERY = """
import sys, time, hflow, pyarrow
workspace = hflow.Workspace(sys.argv[1])
start = time.perf_counter()
workspace.sql(sys.argv[2]).to_arrow_table()
print(time.perf_counter() - start)
"""
COUNT_READS = """
import sys
from hflow.cli import main
sys.addaudithook(lambda event, args: event == "open" and ".mcap" in str(args[0]) and print("READ"))
main()
"""


def scattered(table: str, sources: Path) -> dict[str, str]:
    """What differs from one copy of the template's rows to the next, which is number `n`."""
    uri = f"'{sources}/' || (n // 100) || '/' || n || '.mcap'"
    changes = {
        "episode_id": "id",
        "uri": uri,
        "source_uri": uri,
        "source_sha256": "digest",
        "sha256": "digest" if table == "sources" else "sha256(n || 'c')",
        "object": "'objects/00/' || sha256(n || 'c') || '.mcap'",
        "modified_ns": str(MODIFIED_NS),
        "number": "number * (0.5 + hash(n, name, topic) % 100000 / 100000)",
        "seconds": "seconds * (0.5 + hash(n, step) % 1000 / 1000)",
        "hashes": "list_transform(hashes, lambda h: hash(h, n))",
        "commit": "3",
    }
    return {column: value for column, value in changes.items() if column in TABLES[table]}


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
    snapshot, files = Log(store).snapshot(), []
    for (original,) in (found for table, found in snapshot.tables().items() if table != "runs"):
        table, step = original.table, ROWS_PER_FILE // original.rows
        replaced = ", ".join(
            f'{v} AS "{c}"' for c, v in scattered(table, folder / "sources").items()
        )
        for first in range(0, episodes, step):
            last, key = min(first + step, episodes), compaction.new_key(table)
            duckdb.execute(f"""
                COPY (
                    SELECT t.* REPLACE ({replaced})
                    FROM '{store / original.key}' t, (
                        SELECT n, sha256(n::VARCHAR) AS digest, left(digest, 24) AS id
                        FROM range({first}, {last}) r(n)
                    )
                    ORDER BY {", ".join(sort_order(table))}
                ) TO '{store / key}' ({compaction.PARQUET_OPTIONS})
            """)
            rows = (last - first) * original.rows
            files.append(DataFile(table, key, rows, sha256_of(store.cached(key))))
    Log(store).claim(snapshot, Entry(now_as_text(), "synthetic", files))


def commit_ms(workspace: Path) -> list[float]:
    """Open the catalog and commit a batch of results, with any compaction that this sets off."""
    store, times = Store(locate(workspace)), []
    rows = [{"name": f"m{number}", "number": 1.0} for number in range(100)]
    for batch in range(COMMITS):
        results = [
            Result(f"{batch}-{n}", "spare", "spare", "1", "", evidence={"measurements": rows})
            for n in range(EPISODES_PER_COMMIT)
        ]
        start = time.perf_counter()
        Catalog(store).commit("benchmark", results=results)
        times.append((time.perf_counter() - start) * 1000)
    return times


def timed(*arguments: object) -> tuple[str, str]:
    """A whole process's cost, and what it printed."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed:\n{output}")
    cpu_s, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000
    return f"{time.perf_counter() - start:6.2f} s {cpu_s:6.2f} CPU s {peak_mb:6,.0f} MB", output


def measure(folder: Path, episodes: int) -> None:
    at = "-w", folder / "workspace"

    def sql(query: str) -> tuple[str, list[object]]:
        cost, output = timed("-m", "hflow", "sql", query, "--format", "json", *at)
        return cost, list(json.loads(output)[0].values())

    times = commit_ms(folder / "workspace")
    _, (measurements,) = sql("SELECT count(*) FROM stored.current_measurements")
    print(f"{episodes:,} episodes, {measurements:,} measurements")
    for _ in range(REPEATS):
        cost, (count, _) = sql(f"SELECT count(*), max(hash(episode_id, {COLUMNS})) FROM ({QUERY})")
        _, alone = timed("-c", TIME_QUERY, folder / "workspace", QUERY)
        print(f"  query     {cost}  selects {count:,}; without start-up {float(alone):.2f} s")
    print(f"  curate    {timed('-m', 'hflow', 'curate', 'set', '--sql', QUERY, *at)[0]}")
    median, mean = statistics.median(times), statistics.mean(times)
    print(f"  commit    median {median:.0f} ms, mean {mean:.0f} ms")
    cost, output = timed("-c", COUNT_READS, "run", folder / "sources", *at)
    outcome = f"{output.splitlines()[-3]} {output.count('READ')} read"
    print(f"  rerun     {cost}  over {min(episodes, SOURCE_FILES):,} files: {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, nargs="+", default=[1_000, 10_000, 1_000_000])
    parser.add_argument("--keep", type=Path, help="build here, or use what is here already")
    parser.add_argument("--build", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.build:
        return build(arguments.build, *arguments.episodes)
    with tempfile.TemporaryDirectory() as scratch:
        for episodes in arguments.episodes:
            folder = (arguments.keep or Path(scratch)).resolve() / str(episodes)
            if not folder.exists():  # in a process of its own, or its memory would be inherited
                timed(__file__, "--build", folder, "--episodes", episodes)
            measure(folder, episodes)
    return None


if __name__ == "__main__":
    main()
