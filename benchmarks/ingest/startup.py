"""How long a process takes to start and end, as the median of some runs.

python benchmarks/ingest/startup.py
"""

import statistics
import sys
from pathlib import Path

import racers

REPEATS = 11
COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "import hflow": [sys.executable, "-c", "import hflow"],
    "hflow --help": [Path(sys.executable).with_name("hflow"), "--help"],
    "a worker's imports": [sys.executable, "-c", "import hflow.run.executor"],
}

for name, command in COMMANDS.items():
    wall_s = statistics.median(racers.timed(command)[0] for _ in range(REPEATS))
    print(f"{name:20}{wall_s:5.2f} s")
