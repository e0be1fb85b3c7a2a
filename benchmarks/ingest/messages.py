"""Small messages: reading a 1 kHz joint stream, and ingesting a million of them.

python benchmarks/ingest/messages.py [--peer PYTHON]
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import racers
import recordings
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from recordings import STATES

import hflow

REPEATS = 3


def with_hflow(path: Path) -> np.ndarray:
    with hflow.Episode.open(path) as episode:
        return episode.series(STATES, "position").values


def with_stock_decoder(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        return np.array([m.position for *_, m in reader.iter_decoded_messages([STATES])])


def read_series(path: Path) -> None:
    best_s, found = {with_hflow: np.inf, with_stock_decoder: np.inf}, []
    for read in [*best_s] * REPEATS:
        start = time.perf_counter()
        found.append(read(path))
        best_s[read] = min(best_s[read], time.perf_counter() - start)
    assert np.array_equal(found[0], found[1])
    ours, stock = (seconds / len(found[0]) * 1e6 for seconds in best_s.values())
    print(f"series: {ours:.2f} µs a message, mcap-ros2-support {stock:.1f}: {stock / ours:.0f}x")


def main() -> None:
    parser = recordings.parser(__doc__)
    parser.add_argument("--peer", help="the Python of the peer's environment")
    arguments = parser.parse_args()
    joints_only = {"cameras": 0, "rates_hz": ((STATES, 1000),)}
    read_series(*recordings.corpus(arguments, 1, seconds=60, **joints_only).glob("*.mcap"))
    folder = recordings.corpus(arguments, 1, seconds=1000, **joints_only)
    with tempfile.TemporaryDirectory() as scratch:
        ours = racers.ours(folder, Path(scratch, "ours"), 2)
        print(f"a million messages\nhflow{ours}")
        if arguments.peer:
            theirs = racers.peer(arguments.peer, folder, Path(scratch, "peer"), 2)
            print(f"peer {theirs}  {theirs.wall_s / ours.wall_s:.1f}x")


if __name__ == "__main__":
    main()
