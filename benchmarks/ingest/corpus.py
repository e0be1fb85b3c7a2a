"""Make the corpus that the benchmarks of ingest and training read.

    python benchmarks/ingest/corpus.py CORPUS [FOOTAGE...] [--episodes 4] [--seconds 20]

Each episode is a ROS 2 recording of three JPEG cameras at 30 Hz and 14 simulated joints. The
cameras take the clips in turn. Video is scaled to 640x480 and saved as JPEG at quality 90, and JPEG
frames are used as they are. Without footage, the pictures come from the simulator.
"""

import argparse
from pathlib import Path

import recordings


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path, help="a new or empty folder")
    parser.add_argument("footage", nargs="*", type=Path, help=recordings.FOOTAGE)
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--seconds", type=int, default=20)
    arguments = parser.parse_args()
    if arguments.corpus.is_file() or any(arguments.corpus.glob("*")):
        parser.error(f"{arguments.corpus} is in use. Give a new or empty folder for the corpus.")
    recipe = recordings.Recipe(recordings.clips_in(arguments.footage), arguments.seconds)
    recordings.fill(arguments.corpus, recipe, arguments.episodes)
    size = sum(path.stat().st_size for path in arguments.corpus.iterdir())
    print(f"{arguments.episodes} recordings of {arguments.seconds} s, {size / 1e6:.0f} MB in all")


if __name__ == "__main__":
    main()
