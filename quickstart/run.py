"""From recordings to a manifest in one go.

    python quickstart/run.py [RECORDINGS]

With no folder it makes twelve short simulated recordings, some with a fault planted in them.
"""

import argparse
import hashlib
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PIPELINE = HERE.parent / "steps" / "teleoperation.py"


def hflow(*arguments: str | Path) -> int:
    """Print a command as one would type it, and run it."""
    words = [short(each) if isinstance(each, Path) else each for each in arguments]
    typed = (f'"{word}"' if "'" in word else shlex.quote(word) for word in words)
    print("\n$ hflow", *typed, flush=True)
    return subprocess.run([sys.executable, "-m", "hflow", *words], check=False).returncode


def short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def simulate(folder: Path) -> None:
    from hflow import testing

    print(f"Making simulated recordings in {short(folder)}")
    for path, faults in testing.make_corpus(folder, episodes=12).items():
        if faults:
            print(f"  {path.name}: planted {', '.join(type(fault).__name__ for fault in faults)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", nargs="?", type=Path, help="a folder of your own MCAP files")
    parser.add_argument("--out", type=Path, default=HERE / "output", help="where to work")
    arguments = parser.parse_args()
    if arguments.recordings:
        recordings = arguments.recordings.expanduser().resolve()
        workspace = arguments.out / f"workspace-{hashlib.sha256(bytes(recordings)).hexdigest()[:6]}"
    else:
        recordings, workspace = arguments.out / "recordings", arguments.out / "workspace"
        simulate(recordings)

    status = hflow("run", recordings, "-w", workspace, "-p", PIPELINE)
    if status == 2:
        return status
    quarantined = (
        "SELECT left(episode_id, 8) AS episode, parse_filename(source_uri) AS recording, reasons "
        "FROM episodes WHERE status = 'quarantined' ORDER BY recording"
    )
    training = "SELECT episode_id, task, operator FROM episodes WHERE success IS NOT false"
    status |= hflow("sql", quarantined, "-w", workspace)
    status |= hflow("curate", "training", "--sql", training, "-w", workspace)
    program = Path(sys.executable).with_name("hflow")
    print(
        f"\nAsk why an episode was dropped:\n  {short(program)} show EPISODE -w {short(workspace)}"
    )
    return status


if __name__ == "__main__":
    sys.exit(main())
