"""One long episode on one core and on two. Linux only.

python benchmarks/ingest/cores.py [--footage CLIP...] [--cameras N] [--seconds S]
"""

import os
import sys
import tempfile
from pathlib import Path

import racers
import recordings


def main() -> None:
    parser = recordings.parser(__doc__)
    parser.add_argument("--cameras", type=int, default=1)
    parser.add_argument("--seconds", type=int, default=600)
    arguments = parser.parse_args()
    folder = recordings.corpus(arguments, 1, cameras=arguments.cameras, seconds=arguments.seconds)
    cores, laps = sorted(os.sched_getaffinity(0)), {}
    with tempfile.TemporaryDirectory() as scratch:
        for count in (1, 2):
            os.sched_setaffinity(0, cores[:count])
            laps[count] = racers.ours(folder, Path(scratch, str(count)), count)
            print(f"-j {count}{laps[count]}")
    print(f"{laps[1].wall_s / laps[2].wall_s:.2f} times as fast")
    if len({path.name for lap in laps.values() for path in lap.outputs.values()}) > 1:
        sys.exit("The canonical files differ.")  # they are named by their hashes


if __name__ == "__main__":
    main()
