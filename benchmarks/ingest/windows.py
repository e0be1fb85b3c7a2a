"""What a random second of three cameras and joint states costs to fetch.

    python benchmarks/ingest/windows.py [--footage CLIP...] [--peer PYTHON]

For each file: the chunks that hold the window's messages, with video from the keyframe before it.
Chunks that follow each other are one read, and the indexes are taken as known. The last line
counts what hflow's own reader asks for, which has indexes and a margin for alignment in it.
"""

import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import racers
import recordings
from mcap.reader import make_reader
from recordings import STATES

import hflow
from hflow.episode.stream import WHOLE, Span
from hflow.episode.window import open_window
from hflow.store import DiskLocation, FileBlob
from hflow.units import SECOND

SECONDS, WINDOWS = 60, 500
STARTS_NS = recordings.START_NS + np.random.default_rng(0).integers(
    (SECONDS - 1) * SECOND, size=WINDOWS
)
IDR_SLICE = b"\0\0\1\x65"


def entry_points(episode: hflow.Episode) -> dict[str, np.ndarray]:
    """For each wanted topic, the times from which it can be decoded."""
    points = {STATES: episode.log_times(STATES)}
    for camera in episode.cameras:
        is_video = episode.topics[camera].schema.endswith("Video")
        stands_alone = [not is_video or IDR_SLICE in data for data in episode.payloads(camera)]
        points[camera] = episode.log_times(camera)[stands_alone]
    return points


def by_chunks(path: Path) -> tuple[float, float]:
    """Reads and bytes for each window."""
    with hflow.Episode.open(path) as episode, path.open("rb") as file:
        points, summary = entry_points(episode), make_reader(file).get_summary()
    chunks = sorted(summary.chunk_indexes, key=lambda chunk: chunk.chunk_start_offset)
    reads = size = 0
    for start_ns in STARTS_NS:
        since = {topic: times[times <= start_ns][-1] for topic, times in points.items()}
        end = None
        for chunk in chunks:
            topics = {summary.channels[n].topic for n in chunk.message_index_offsets} & set(since)
            is_needed = any(chunk.message_end_time >= since[topic] for topic in topics)
            if is_needed and chunk.message_start_time < start_ns + SECOND:
                reads, size = reads + (chunk.chunk_start_offset != end), size + chunk.chunk_length
                end = chunk.chunk_start_offset + chunk.chunk_length + chunk.message_index_length
    return reads / WINDOWS, size / WINDOWS


def by_our_reader(path: Path) -> tuple[float, float]:
    lengths = []

    class CountedBlob(FileBlob):
        def read(self, offset: int, length: int) -> bytes:
            lengths.append(length)
            return super().read(offset, length)

    class Counted(DiskLocation):
        def open(self) -> FileBlob:
            return CountedBlob(self.uri, self.path.open("rb"))

    with hflow.Episode.open(path) as episode:
        cameras = episode.cameras
    for start_ns in STARTS_NS.tolist():
        span = Span(start_ns, start_ns + SECOND)
        with closing(open_window(Counted(path), span, WHOLE, [*cameras, STATES])) as window:
            window.series(STATES, "position")
            for camera in cameras:
                next(window.frames(camera))
    return len(lengths) / WINDOWS, sum(lengths) / WINDOWS


def main() -> None:
    parser = recordings.parser(__doc__)
    parser.add_argument("--peer", help="the Python of the peer's environment")
    arguments = parser.parse_args()
    folder = recordings.corpus(arguments, 1, seconds=SECONDS)
    with tempfile.TemporaryDirectory() as scratch:
        ((source, canonical),) = racers.ours(folder, Path(scratch, "ours"), 2).outputs.items()
        costs = {"the source": by_chunks(source), "the canonical file": by_chunks(canonical)}
        if arguments.peer:
            lap = racers.peer(arguments.peer, folder, Path(scratch, "peer"), 2)
            costs["the peer's file"] = by_chunks(*lap.outputs.values())
        costs["hflow's reader"] = by_our_reader(canonical)
    for name, (reads, size) in costs.items():
        print(f"{name:20}{reads:5.1f} reads{size / 1e6:7.2f} MB")


if __name__ == "__main__":
    main()
