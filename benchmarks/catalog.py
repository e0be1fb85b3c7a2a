"""How the catalog's costs grow with the number of episodes.

    python benchmarks/catalog.py [--episodes 10000 1000000] [--keep FOLDER]

`large_catalog.py` builds each workspace. A million episodes take 3.5 GB of disk.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from hflow import testing
from hflow.catalog.catalog import Catalog
from hflow.catalog.records import Result
from hflow.store import Store, locate

BUILDER = Path(__file__).with_name("large_catalog.py")
REPEATS, NEW_EPISODES = 5, 100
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


def commit_ms(workspace: Path) -> list[float]:
    """Open the catalog and commit a batch of results, with any compaction that this sets off."""
    store, times = Store(locate(workspace)), []
    rows = [{"name": f"m{number}", "number": 1.0} for number in range(100)]
    for _ in range(COMMITS):
        results = [
            Result(uuid.uuid4().hex, "spare", "spare", "1", "", evidence={"measurements": rows})
            for _ in range(EPISODES_PER_COMMIT)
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


def show(what: str, cost: str, outcome: str = "") -> None:
    print(f"  {what:15}{cost}  {outcome}".rstrip(), flush=True)


def new_recordings(folder: Path) -> Path:
    """Short ones, so that the catalog's share of a run is not lost in the noise."""
    for _ in range(NEW_EPISODES):
        seed = uuid.uuid4().int % 2**32
        testing.make_episode(folder / f"{seed}.mcap", duration_s=2, cameras=(), seed=seed)
    return folder


def measure(folder: Path, episodes: int, scratch: Path) -> None:
    workspace, empty = folder / "workspace", scratch / "empty"

    def hflow(*arguments: object, on: Path = workspace) -> tuple[str, str]:
        return timed("-m", "hflow", *arguments, "-w", on)

    def query(what: str) -> None:
        summed = f"SELECT count(*), max(hash(episode_id, {COLUMNS})) FROM ({QUERY})"
        cost, output = hflow("sql", summed, "--format", "json")
        count, _ = json.loads(output)[0].values()
        _, alone = timed("-c", TIME_QUERY, workspace, QUERY)
        show(what, cost, f"selects {count:,}; without start-up {float(alone):.2f} s")

    print(f"{episodes:,} episodes")
    empty.mkdir(exist_ok=True)
    if not (workspace / "catalog/derived").exists():
        query("query, of log")
    show("derive", hflow("run", empty)[0])
    for _ in range(REPEATS):
        query("query")
    shutil.rmtree(workspace / "manifests", ignore_errors=True)
    show("curate", hflow("curate", "set", "--sql", QUERY)[0])
    few = f"{QUERY} AND starts_with(episode_id, '00')"
    show("curate a few", hflow("curate", "few", "--sql", few)[0], "one in 256 of those")
    split = "--split", "80/10/10"
    show("split", hflow("curate", "split", "--sql", QUERY, *split)[0])
    show("split a few", hflow("curate", "split-few", "--sql", few, *split)[0])
    cost, output = hflow("sql", "SELECT count(*) FROM duplicates", "--format", "csv")
    show("duplicates", cost, f"{int(output.split()[-1]):,} episodes")
    show("show", hflow("show", folder / "sources/0/1.mcap")[0])
    recordings = new_recordings(scratch / f"new-{episodes}")
    show("add, to none", hflow("run", recordings, on=scratch / f"workspace-{episodes}")[0])
    show("add", hflow("run", recordings)[0], f"{NEW_EPISODES} episodes")
    show("split, added", hflow("curate", "split-few", "--sql", few, *split)[0], "the same few")
    cost, output = timed("-c", COUNT_READS, "run", folder / "sources", "-w", workspace)
    show("rerun", cost, f"{output.splitlines()[1]}; {output.count('READ')} read")
    hflow("label", folder / "sources/0/0.mcap", f"note={uuid.uuid4().hex}")
    query("query, changed")
    show("curate, again", hflow("curate", "set", "--sql", QUERY)[0], "after those changes")
    times = commit_ms(workspace)
    show(
        "commit", f"median {statistics.median(times):.0f} ms, mean {statistics.mean(times):.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--keep", type=Path, help="build here, or use what is here already")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for episodes in arguments.episodes:
            folder = (arguments.keep or Path(scratch)).resolve() / str(episodes)
            if not folder.exists():  # in a process of its own, or its memory would be inherited
                timed(BUILDER, folder, episodes)
            measure(folder, episodes, Path(scratch))


if __name__ == "__main__":
    main()
