"""Peak memory of a worker on a short episode and on a long one. Linux only.

    python benchmarks/memory.py [--episodes FOLDER]

Each episode has a 640x480 JPEG camera at 30 Hz, and joint states and commands at 100 Hz. It goes
through `hflow run` with the default pipeline. Exits with 1 if a target is missed.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from hflow import testing

SHORT_MINUTES, LONG_MINUTES = 1, 10
MOST_MB, MOST_GROWTH = 300, 0.20
POLL_INTERVAL_S = 0.02


def episode_of(minutes: int, folder: Path) -> Path:
    path = folder / f"{minutes}-minutes.mcap"
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        testing.make_episode(path, duration_s=60 * minutes, size=(640, 480))
    return path


def worker_peak_mb(episode: Path, workspace: Path) -> float:
    command = [sys.executable, "-m", "hflow", "run", str(episode), "-w", str(workspace), "-j", "1"]
    peak_mb = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            peak_mb = max(peak_mb, peak_of_children_mb(run.pid))
            time.sleep(POLL_INTERVAL_S)
    if run.returncode or not peak_mb:
        sys.exit(f"no worker finished {episode}")
    return peak_mb


def peak_of_children_mb(parent: int) -> float:
    """The highest resident size that a worker has had so far, as the kernel has recorded it."""
    peaks_kb = [0]
    with suppress(OSError):  # processes come and go
        for listing in Path(f"/proc/{parent}/task").glob("*/children"):
            for child in listing.read_text().split():
                if b"worker" in Path(f"/proc/{child}/cmdline").read_bytes():
                    status = Path(f"/proc/{child}/status").read_text()
                    peaks_kb += map(int, re.findall(r"VmHWM:\s+(\d+)", status))
    return max(peaks_kb) * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=Path, help="keep the episodes here, for the next run")
    arguments = parser.parse_args()
    peaks_mb = {}
    with tempfile.TemporaryDirectory() as scratch:
        for minutes in (SHORT_MINUTES, LONG_MINUTES):
            episode = episode_of(minutes, arguments.episodes or Path(scratch))
            peaks_mb[minutes] = worker_peak_mb(episode, Path(scratch) / f"workspace-{minutes}")
            print(f"{minutes:>2} min: {peaks_mb[minutes]:.0f} MB (target: under {MOST_MB})")
    growth = peaks_mb[LONG_MINUTES] / peaks_mb[SHORT_MINUTES] - 1
    print(f"growth: {growth:.1%} (target: under {MOST_GROWTH:.0%})")
    return int(max(peaks_mb.values()) >= MOST_MB or growth >= MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
