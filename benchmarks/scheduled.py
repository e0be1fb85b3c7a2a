"""What Airflow adds to a run: over a corpus, and for each task.

    python benchmarks/scheduled.py RECORDINGS [--episodes 72] [--pipeline FILE]

The corpus is the recordings, repeated under other ids. It goes through `hflow run`, and through the
DAG on an Airflow that is already up. Exits with 1 if that takes over 1.3 times as long.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer

import hflow
from hflow import testing

MOST_RATIO = 1.3
TINY_EPISODES = 32
TINY_PIPELINE = """
import hflow
pipeline = hflow.Pipeline("tiny", defaults=False)
pipeline.check(version=1, name="first")(lambda episode: {"a": 1})
pipeline.label(version=1, name="second")(lambda episode: {"b": 1})
"""
DAGS = """
from hflow.airflow import pipeline_dag
pipeline_dag({pipeline!r}, sources="../corpus", workspace="../airflow", dag_id="corpus")
pipeline_dag("../tiny.py", sources="../tiny", workspace="../tasks", batch_mb=1e-6)
"""


def copy_as_another(recording: Path, target: Path) -> None:
    with recording.open("rb") as source, target.open("wb") as file:
        reader, writer = make_reader(source), Writer(file, compression=CompressionType.ZSTD)
        writer.start(reader.get_header().profile)
        writer.add_metadata("copy", {"copy_name": target.stem})
        channels = {}
        for schema, channel, message in reader.iter_messages():
            if channel.id not in channels:
                kind = writer.register_schema(schema.name, schema.encoding, schema.data)
                own = writer.register_channel(channel.topic, channel.message_encoding, kind)
                channels[channel.id] = own
            times = {"log_time": message.log_time, "publish_time": message.publish_time}
            writer.add_message(channels[channel.id], data=message.data, **times)
        writer.finish()


def prepare(folder: Path, recordings: Path, episodes: int, pipeline: Path) -> None:
    for name in ("corpus", "dags"):
        (folder / name).mkdir()
    originals = itertools.cycle(sorted(recordings.glob("*.mcap")))
    for number in range(episodes):
        copy_as_another(next(originals), folder / "corpus" / f"{number}.mcap")
    for seed in range(TINY_EPISODES):
        testing.make_episode(folder / f"tiny/{seed}.mcap", seed=seed, duration_s=0.2, cameras=())
    (folder / "tiny.py").write_text(TINY_PIPELINE)
    (folder / "dags/dags.py").write_text(DAGS.format(pipeline=str(pipeline.resolve())))


def timed(folder: Path, *arguments: object) -> tuple[float, float]:
    """Wall time, and the CPU time of the whole machine."""

    def busy_s() -> float:
        times = psutil.cpu_times()
        return times.user + times.nice + times.system

    start, cpu_s = time.perf_counter(), busy_s()
    command = [sys.executable, "-m", "hflow", *map(str, arguments)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start, busy_s() - cpu_s


def ask(workspace: Path, query: str) -> float:
    return hflow.Workspace(workspace).sql(query).fetchall()[0][0]


def describe(workspace: Path, wall_s: float, cpu_s: float) -> None:
    tasks = ask(workspace, "SELECT count(planned_by) FROM runs")
    commits = ask(workspace, 'SELECT max("commit") FROM step_runs')
    print(
        f"  {workspace.name:10} {wall_s:6.1f} s {cpu_s:6.1f} CPU s, "
        f"{tasks} batch tasks, {commits} commits",
        flush=True,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--episodes", type=int, default=72)
    example = Path(__file__).parent.parent / "steps/teleoperation.py"
    parser.add_argument("--pipeline", type=Path, default=example)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, pipeline = Path(scratch), arguments.pipeline.resolve()
        prepare(folder, arguments.recordings, arguments.episodes, pipeline)
        print(f"{arguments.episodes} episodes")
        alone = timed(folder, "run", "corpus", "-w", "in_process", "-p", pipeline)
        describe(folder / "in_process", *alone)
        with hflow.airflow.up(folder / "dags", home=folder / ".airflow", port=0):
            scheduled = timed(folder, "airflow", "trigger", "corpus")
            describe(folder / "airflow", *scheduled)
            print(f"  {scheduled[0] / alone[0]:.2f} times as long")
            wall_s, cpu_s = timed(folder, "airflow", "trigger", "tiny")
        cameras = "SELECT sum(duration_s) / 3600 FROM topics JOIN episodes USING (episode_id)"
        hours = ask(folder / "airflow", f"{cameras} WHERE treatment <> 'copied'")
        print(f"  {hours:.2f} camera-hours, at {scheduled[1] / hours:,.0f} CPU s each")
        size_gb = sum(path.stat().st_size for path in (folder / "corpus").iterdir()) / 1e9
        plan_s = timed(folder, "plan", "corpus", "-w", "unmade", "-p", pipeline)[0]
        print(f"  {size_gb:.1f} GB, planned in {plan_s:.1f} s")
        tasks = ask(folder / "tasks", "SELECT count(planned_by) FROM runs")
        print(f"{tasks} tasks with next to no work: {wall_s:.0f} s, {cpu_s / tasks:.2f} CPU s each")
    return scheduled[0] / alone[0] > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main())
