"""Where a frame's time goes, in a whole run with the default checks.

    python benchmarks/ingest/frame.py [--footage CLIP...] [--recordings FOLDER]

The run is in this process, set up as a worker is, with a clock of CPU time around each part.
Starting Python and importing are left out, as they do not grow with the footage: see startup.py.
"""

import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import recordings

import hflow
import hflow.run.engine
from hflow.container.blocks import Block
from hflow.processes import WORKER_ENVIRONMENT
from hflow.run.executor import Executor
from hflow.video.encoder import Encoder
from hflow.video.image_codec import ImageCodec
from hflow.video.pixels import Converter
from hflow.video.signals import SignalMeter

DECODING, ENCODING, CHECKS = "JPEG decoding", "H.264 encoding", "checks"
PARTS = {
    (Encoder, "encode"): ENCODING,
    (Encoder, "flush"): ENCODING,
    (ImageCodec, "decode"): DECODING,
    (Converter, "to_yuv420"): "range conversion",
    (SignalMeter, "add"): "signals",
    (Block, "load"): "reading chunks",
    (Executor, "_call"): CHECKS,
}
seconds: Counter[str] = Counter()


def clock(owner: type, name: str, part: str) -> None:
    """What another part spends inside this one is not counted twice."""
    function = getattr(owner, name)

    def clocked(*arguments, **options):
        start, counted = time.thread_time(), seconds.total()
        try:
            return function(*arguments, **options)
        finally:
            seconds[part] += time.thread_time() - start - (seconds.total() - counted)

    setattr(owner, name, clocked)


def main() -> None:
    if not WORKER_ENVIRONMENT.keys() <= os.environ.keys():
        os.execve(sys.executable, sys.orig_argv, {**WORKER_ENVIRONMENT, **os.environ})
    parser = recordings.parser(__doc__)
    parser.add_argument("--recordings", type=Path, help="a folder of MCAP files of your own")
    arguments = parser.parse_args()
    folder = arguments.recordings or recordings.corpus(arguments, 4)
    for (owner, name), part in PARTS.items():
        clock(owner, name, part)
    with tempfile.TemporaryDirectory() as scratch:
        workspace, start = hflow.Workspace(scratch), time.process_time()
        workspace.run(folder, workers=0)
        seconds["the rest"] = time.process_time() - start - seconds.total()
        query = "SELECT sum(messages_out) FROM topics WHERE treatment = 'encoded'"
        ((frames,),) = workspace.sql(query).fetchall()
    besides = seconds.total() - seconds[DECODING] - seconds[ENCODING]
    for part, spent in [*seconds.most_common(), ("all besides codecs", besides)]:
        print(f"{part:20}{spent / frames * 1000:5.2f} ms a frame")
    print(f"That is {besides / seconds[DECODING]:.2f} of the decoding.")


if __name__ == "__main__":
    main()
