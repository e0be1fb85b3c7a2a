"""Ingest a folder with hflow or with the peer, each as a whole process with its default checks.

The peer is PyPI's `hflow` 0.2.21. It needs ffmpeg on PATH, and an environment of its own, made from
peer-requirements.txt.
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import hflow

PEER = """
import asyncio, pathlib, sys
import hflow

root, workers, *files = sys.argv[1:]
app = hflow.App("benchmark", data_root=root)
stages = [hflow.Stage.SYNC, hflow.Stage.META]
paths = [pathlib.Path(file) for file in files]
done = asyncio.run(app.process_many(paths, max_workers=int(workers), record=True, stages=stages))
sys.exit(any(report.has_errors for report in done.reports))
"""


@dataclass(frozen=True)
class Lap:
    wall_s: float
    cpu_s: float
    outputs: dict[Path, Path]
    """The canonical file of each source."""

    def __str__(self) -> str:
        return f"{self.wall_s:7.1f} s{self.cpu_s:7.1f} CPU s"


def ours(folder: Path, out: Path, workers: int, preset: str = "fast") -> Lap:
    pipeline = out.with_suffix(".py")
    encoding = f"hflow.Encoding(preset={preset!r})"
    pipeline.write_text(f"import hflow\npipeline = hflow.Pipeline('race', encoding={encoding})\n")
    options = ["-w", out, "-p", pipeline, "-j", workers]
    times = timed([sys.executable, "-m", "hflow", "run", folder, *options])
    rows = hflow.Workspace(out).sql("SELECT source_uri, uri FROM episodes").fetchall()
    return Lap(*times, {Path(source): Path(canonical) for source, canonical in rows})


def peer(python: str, folder: Path, out: Path, workers: int) -> Lap:
    sources = sorted(folder.resolve().glob("*.mcap"))
    programs = {f"HFLOW_{name.upper()}": shutil.which(name) for name in ("ffmpeg", "ffprobe")}
    if None in programs.values():
        sys.exit("The peer needs ffmpeg and ffprobe on PATH.")
    times = timed([python, "-I", "-c", PEER, out, workers, *sources], **programs)
    outputs = {source: next(out.rglob(f"{source.stem}.canonical.mcap")) for source in sources}
    return Lap(*times, outputs)


def timed(command: Sequence[object], **env: str) -> tuple[float, float]:
    """Wall and CPU seconds."""
    words = list(map(str, command))
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(words, env=os.environ | env, capture_output=True, text=True)
    wall_s, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(f"{words[0]} failed:\n{done.stdout}{done.stderr}")
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
