"""How quickly the review page's server answers on a large catalog.

    python benchmarks/ui.py [--episodes 1000000] [--keep FOLDER]

`large_catalog.py` builds the workspace. The server is a process of its own, and is asked over
HTTP. The first request is sent as soon as the address is printed. The run adds a few labels.
Each search and each sample differs from the last, since the server keeps those.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from pathlib import Path

import psutil

REPEATS = 3
LISTS = {
    "the list": "",
    "its middle page": "page={middle}",
    "its last page": "page=1000000",
    "filtered and sorted": "status=ok&reviewed=no&sort=source_uri&order=asc",
    "searched": "search=77{n}",
    "a random sample": "sample=50&seed={n}",
    "sorted by a measurement": "column=sharpness&sort=value",
    "filtered by a measurement": "column=sharpness&sort=value&least=0.{n}",
    "its middle page, too": "column=sharpness&sort=value&page={middle}",
}


class Client:
    def __init__(self, server: subprocess.Popen[str]) -> None:
        self._address, self._token = server.stdout.readline().strip().split("/?token=")
        self._server = psutil.Process(server.pid)
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(self, path: str) -> object:
        headers = {"Authorization": f"Bearer {self._token}"}
        request = urllib.request.Request(f"{self._address}/api/{path}", headers=headers)
        with self._opener.open(request) as answer:
            return json.load(answer)

    def measure(self, title: str, path: str, before=None, repeats: int = REPEATS) -> None:
        walls, cpus = [], []
        for number in range(repeats):
            if before:
                before()
            start, cpu_s = time.perf_counter(), self._cpu_s()
            self.ask(path.replace("{n}", str(number)))
            walls.append(time.perf_counter() - start)
            cpus.append(self._cpu_s() - cpu_s)
        median, worst = statistics.median(walls), max(walls)
        print(
            f"  {title:28} median {median:.2f} s, worst {worst:.2f} s and {max(cpus):.2f} CPU s",
            flush=True,
        )

    def _cpu_s(self) -> float:
        return sum(self._server.cpu_times()[:2])


def measure(workspace: Path) -> None:
    hflow = [sys.executable, "-m", "hflow"]
    command = [*hflow, "ui", "-w", workspace, "--port", "0"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = Client(server)
            print(f"  {'start-up':28} {time.perf_counter() - start:.2f} s")
            client.measure("the first list", "episodes", repeats=1)
            client.measure("a measurement's first use", "episodes?column=sharpness", repeats=1)
            listed = client.ask("episodes")
            episode, middle = listed["rows"][0]["episode_id"], str(listed["pages"] // 2 + 1)
            for title, query in LISTS.items():
                client.measure(title, f"episodes?{query.replace('{middle}', middle)}")

            def label() -> None:
                words = ["label", episode, f"note={uuid.uuid4().hex}", "-w", workspace]
                subprocess.run([*hflow, *words], check=True, stdout=subprocess.DEVNULL)

            client.measure("the list after a new label", "episodes?column=sharpness", label)
            client.measure("the filters' choices", "choices", repeats=1)
            client.measure("the overview", "overview")
            client.measure("recent runs", "overview/runs")
            client.measure("one episode's evidence", f"episodes/{episode}")
            client.measure("its duplicates", f"episodes/{episode}/duplicates")
            megabytes = psutil.Process(server.pid).memory_info().rss / 1e6
            print(f"  {listed['total']:,} episodes; the server holds {megabytes:,.0f} MB")
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="build here, or use what is here already")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve() / str(arguments.episodes)
        if not folder.exists():
            build = [Path(__file__).with_name("large_catalog.py"), folder, str(arguments.episodes)]
            subprocess.run([sys.executable, *build], check=True)
        (empty := Path(scratch, "empty")).mkdir()  # any run brings the derived table up to date
        run = [sys.executable, "-m", "hflow", "run", empty, "-w", folder / "workspace"]
        subprocess.run(run, check=True, capture_output=True)
        measure(folder / "workspace")


if __name__ == "__main__":
    main()
