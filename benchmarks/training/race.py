"""Samples for each CPU second from `Manifest.dataset`, beside LeRobot's loader. Linux only.

    python benchmarks/training/race.py CORPUS --lerobot PYTHON [--keyframes 1 0.25 0.17]

CORPUS is from benchmarks/ingest/corpus.py. A sample is every camera's whole picture, the state and
50 actions. LeRobot reads the corpus's export, encoded again with its own default settings.

A speed counts only if the samples are right. So this exits with 1 unless the stream gives every
sample once, and both ways of reading give the samples that LeRobot reads from the same export.
"""

import argparse
import json
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sampling import STEPS, per_cpu_second, random_rate, video_mb

import hflow

MOST_LEVELS_APART = 2
"""On average, out of 255. Two decoders round differently as they convert to RGB."""
LEROBOT_ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "SVT_LOG": "0"}


@dataclass(frozen=True)
class Rates:
    stream: float
    at_random: float
    peak_mb: float


def prepare(corpus: Path, folder: Path, keyframe_interval_s: float) -> None:
    """A workspace whose manifest `all` has the whole corpus, and that manifest's export."""
    encoding = hflow.Encoding(keyframe_interval_s=keyframe_interval_s)
    workspace = hflow.Workspace(folder / "workspace")
    workspace.run(corpus, hflow.Pipeline("plain", defaults=False, encoding=encoding))
    workspace.curate("all", "SELECT episode_id FROM episodes")
    workspace.export("all", folder / "export", to="lerobot")


def dataset_in(folder: Path):
    return hflow.Workspace(folder / "workspace").manifest("all").dataset(action_steps=STEPS)


def our_rates(folder: Path) -> Rates:
    dataset = dataset_in(folder)
    rates = per_cpu_second(dataset.shuffled(seed=0)), random_rate(dataset)
    return Rates(*rates, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def ask_lerobot(python: str, export: Path, out: Path) -> dict[str, float]:
    command = [python, Path(__file__).with_name("lerobot_loader.py"), export, out]
    environment = os.environ | LEROBOT_ENVIRONMENT | {"HF_HOME": str(out / "cache")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{python} failed:\n{done.stdout}{done.stderr}")
    return json.loads((out / "figures.json").read_text())


def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.shape != theirs.shape:
        return False
    if theirs.dtype == np.uint8:
        return np.abs(ours - theirs.astype(np.int16)).mean() < MOST_LEVELS_APART
    return np.allclose(ours, theirs)


def check(folder: Path, length: int, saved: Path) -> int:
    """Exit unless our samples are LeRobot's. Returns how many were compared."""
    dataset, expected = dataset_in(folder), {int(path.stem): path for path in saved.glob("*.npz")}

    def compare(sample, way: str) -> None:
        with np.load(expected[index := int(sample["index"])]) as theirs:
            if keys := [key for key in theirs if not agree(np.asarray(sample[key]), theirs[key])]:
                sys.exit(f"Sample {index}, read {way}, differs from LeRobot's in {keys}.")

    streamed = []
    for sample in dataset.shuffled(seed=0):
        streamed.append(int(sample["index"]))
        if streamed[-1] in expected:
            compare(sample, "from the stream")
    if sorted(streamed) != list(range(length)):
        sys.exit(f"The stream did not give each of LeRobot's {length} samples once.")
    for index in expected:
        compare(dataset[index], "at random")
    return len(expected)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--lerobot", required=True, help="the Python of LeRobot's environment")
    parser.add_argument(
        "--keyframes", nargs="+", type=float, default=[1, 0.25, 0.17], help="intervals, in seconds"
    )
    arguments = parser.parse_args()
    if not shutil.which(arguments.lerobot):
        parser.error(f"{arguments.lerobot} is not a program. Give LeRobot's Python.")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {seconds: Path(scratch, str(seconds)) for seconds in arguments.keyframes}
        for seconds, folder in folders.items():
            prepare(arguments.corpus, folder, seconds)
        first, out = folders[arguments.keyframes[0]], Path(scratch, "lerobot")
        theirs = ask_lerobot(arguments.lerobot, first / "export", out)
        print(f"LeRobot, at random: {theirs['rate']:.0f} a CPU second, {theirs['mb']:.0f} MB")
        for seconds, folder in folders.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                ours = fresh.submit(our_rates, folder).result()
            print(
                f"A keyframe every {seconds:g} s, {video_mb(folder / 'export'):.0f} MB: "
                f"the stream {ours.stream:.0f} ({ours.stream / theirs['rate']:.1f}x), "
                f"at random {ours.at_random:.0f} ({ours.at_random / theirs['rate']:.1f}x), "
                f"{ours.peak_mb:.0f} MB of memory"
            )
        compared = check(first, int(theirs["length"]), out)
    print(f"The stream gave every sample once, and {compared} compared samples equal LeRobot's.")


if __name__ == "__main__":
    main()
