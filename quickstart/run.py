"""From recordings to a training batch in one go.

    python quickstart/run.py [RECORDINGS]

With no folder it makes twelve short simulated recordings, some with a fault planted in them.
"""

import argparse
import hashlib
import shlex
import sys
import warnings
from itertools import islice
from pathlib import Path

import numpy as np

import hflow
from hflow import testing
from hflow.progress import Progress

HERE = Path(__file__).resolve().parent
PIPELINE = HERE.parent / "steps" / "teleoperation.py"
PLANTED = {
    1: ("a frozen camera", testing.Frozen()),
    3: ("a black camera", testing.Black()),
    5: ("a cut-off file", testing.Truncated()),
    8: ("a hesitation", testing.Idle(start_s=1.0, duration_s=1.0)),
}
BEST_SHARE = 0.75
BATCH_SIZE, ACTION_STEPS = 8, 10


def simulate(folder: Path) -> None:
    """All are takes of one task, since an episode is ranked against at least nine like it."""
    print(f"Simulating 12 recordings in {short(folder)}")
    for take in range(12):
        testing.make_episode(
            folder / f"episode_{take:03}.mcap",
            fps=25,
            seed=take,
            metadata={"task": "pick_ball", "operator": f"op-{take % 3 + 1:02}"},
            faults=[PLANTED[take][1]] if take in PLANTED else [],
        )
    print("Planted:", ", ".join(f"{words} in {take:03}" for take, (words, _) in PLANTED.items()))


def check(workspace: hflow.Workspace, recordings: Path) -> bool:
    print(f"\n1. Check the recordings with {short(PIPELINE)}", flush=True)
    report = workspace.run(recordings, PIPELINE, on_progress=show_progress)
    print(report)
    return report.succeeded


def rank(workspace: hflow.Workspace) -> None:
    print("\n2. Rank the ok episodes by how well the arm was operated")
    ranked = workspace.sql("""
        SELECT quality_score, parse_filename(source_uri), why[1]
        FROM quality JOIN episodes USING (episode_id)
        WHERE status = 'ok' AND quality_score IS NOT NULL ORDER BY quality_score DESC, source_uri
    """).fetchall()
    lines = [f"  {score:.2f}  {name}  {why or ''}".rstrip() for score, name, why in ranked]
    if len(lines) > 5:
        lines[2:-2] = [f"  ... and {len(lines) - 4:,} in between"]
    print("\n".join(lines) or "No scores: they need a moving arm and ten episodes of one task.")


def pin(workspace: hflow.Workspace) -> None:
    print(f"\n3. Pin the best {BEST_SHARE:.0%} as a dataset", flush=True)
    query = "SELECT episode_id FROM episodes WHERE success IS NOT false"
    print(workspace.curate("training", query, best=BEST_SHARE, if_changed=True))


def draw_batch(workspace: hflow.Workspace) -> None:
    print("\n4. Draw a shuffled batch from it, with no export", flush=True)
    manifest = workspace.manifest("training")
    try:
        with warnings.catch_warnings(record=True) as caught:
            dataset = manifest.dataset(action_steps=ACTION_STEPS, on_progress=show_progress)
    except hflow.HflowError as error:
        print(f"These recordings give no batch as they are: {error}")
        print("docs/features.md says how to choose the streams to train on.")
        return
    samples = list(islice(dataset.shuffled(seed=0), BATCH_SIZE))
    keys = [key for key in samples[0] if key.startswith("observation.") or key == "action"]
    for key in keys:
        batch = np.stack([sample[key] for sample in samples])
        print(f"  {key:{max(map(len, keys))}}  {batch.dtype!s:7}  {batch.shape}")
    for warning in caught:
        print(f"Warning: {warning.message}")


def show_progress(now: Progress) -> None:
    """On a terminal, as one line that is erased at the end of each stage."""
    if sys.stderr.isatty():
        count = f"{now.stage} {now.done:,}/{now.total:,}" if now.done < now.total else ""
        print(f"\x1b[K{count}\r", end="", file=sys.stderr, flush=True)


def short(path: Path) -> str:
    relative = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return shlex.quote(str(relative))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", nargs="?", type=Path, help="a folder of your own recordings")
    parser.add_argument("--out", type=Path, default=HERE / "output", help="where to work")
    arguments = parser.parse_args()
    if arguments.recordings:
        recordings = arguments.recordings.expanduser().resolve()
        folder = arguments.out / f"workspace-{hashlib.sha256(bytes(recordings)).hexdigest()[:6]}"
    else:
        recordings, folder = arguments.out / "recordings", arguments.out / "workspace"
        simulate(recordings)

    try:
        workspace = hflow.Workspace(folder)
        succeeded = check(workspace, recordings)
        rank(workspace)
        pin(workspace)
        draw_batch(workspace)
    except hflow.HflowError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    program = Path(sys.executable).with_name("hflow")
    print(f"\nTo see why an episode was dropped: {short(program)} show EPISODE -w {short(folder)}")
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
