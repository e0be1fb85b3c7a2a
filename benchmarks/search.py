"""How often a search by text finds the right episode or moment, beside chance, and how fast.

    OMP_NUM_THREADS=1 python benchmarks/search.py DATA [--only PART ...] [--keep FOLDER]

DATA has the folders `rlds/bridge_dataset` and `footage`. It needs the extra `embeddings`.

bridge   Each of Bridge's own instructions is a text, and its episodes are the right answers.
footage  Texts for scenes, searched across the clips, and for moments, searched within one clip.
         A model wrote the texts and their answers from the frames, before any was searched for.
speed    A search over many episodes with random vectors.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import hflow
from hflow import models, testing
from hflow.catalog.catalog import Catalog
from hflow.catalog.records import Registration, Result, Sighting
from hflow.store import Store, locate

ALL = 10**6
SCENES = {
    "so101": ["a chess board", "a robot picking up a pawn", "a wooden board game"],
    "umi": ["a blue cup and saucer", "a table outdoors, with trees", "putting a cup on a saucer"],
    "ego_cooking": ["a kitchen stove", "a window with bars", "someone about to cook"],
    "ego_printer": ["an office printer", "ink cartridges", "a hand opening a lid"],
    "dopamine": ["a yellow bin", "marker pens on a white table", "a robot tidying a desk"],
}
"""By how the names of the right clips start."""
MOMENTS = [
    ("dopamine_ep1_cam_left_wrist", "a gripper holding a drink can", {4, 6}),
    ("dopamine_ep1_cam_left_wrist", "a gripper holding a milk carton", {8, 10}),
    ("dopamine_ep1_cam_left_wrist", "a gripper holding a marker pen", {28, 38, 40}),
    ("dopamine_ep2_cam_left_wrist", "a gripper holding a drink can", {4, 6}),
    ("dopamine_ep2_cam_left_wrist", "a gripper holding a milk carton", {10, 12, 14}),
    ("dopamine_ep2_cam_left_wrist", "a gripper holding a marker pen", {36, 38, 52, 54}),
    ("dopamine_ep1_cam_right_wrist", "a gripper holding a crumpled tissue", {14, 18, 22}),
    ("dopamine_ep1_cam_right_wrist", "a gripper holding a marker pen", {32, 34}),
    ("dopamine_ep1_cam_right_wrist", "a person's hand", {4}),
    ("dopamine_ep2_cam_right_wrist", "a gripper holding a crumpled tissue", {20, 22, 24, 28, 30}),
    ("dopamine_ep2_cam_right_wrist", "a gripper holding a marker pen", {42, 44}),
    ("dopamine_ep1_cam_high", "a robot arm picking up a red can", {4}),
    ("dopamine_ep1_cam_high", "a robot arm picking up a tissue", {14, 18}),
    ("dopamine_ep1_cam_high", "a robot arm picking up a pen", {32, 38}),
    ("dopamine_ep2_cam_high", "a robot arm picking up a red can", {4}),
    ("dopamine_ep2_cam_high", "a robot arm picking up a tissue", {20, 24, 28}),
    ("dopamine_ep2_cam_high", "a robot arm picking up a pen", {34, 36, 42, 50, 52}),
    ("umi_cup_fisheye", "a cup standing on a saucer", {30, 32, 34, 36, 38}),
    ("ego_cooking_fisheye", "an open hand close to the camera", {6}),
    ("ego_printer", "ink cartridges", {2}),
]
"""A clip, a text, and the seconds at which the right moments start."""
ABSENT = "a dog", "a forklift in a warehouse", "a hand opening a drawer", "a robot folding a towel"


def with_moments() -> hflow.Pipeline:
    pipeline = hflow.Pipeline("search", defaults=False)
    pipeline.add(models.moments())
    return pipeline


def embedded(sources: Path, folder: Path) -> hflow.Workspace:
    workspace = hflow.Workspace(folder / "workspace")
    assert workspace.run(sources, with_moments(), workers=0).succeeded
    return workspace


def found(workspace: hflow.Workspace, text: str, **options) -> list[dict]:
    return workspace.search(text, limit=ALL, **options).rows.to_arrow_table().to_pylist()


def tally(title: str, trials: list[tuple[bool, float]]) -> None:
    """Each trial is a hit or a miss, with the chance of a hit."""
    hits, chances = zip(*trials, strict=True)
    rates = f"{np.mean(hits):.0%}, chance {np.mean(chances):.0%}"
    print(f"{title}: {sum(hits)} of {len(hits)} ({rates})")


def bridge(options: argparse.Namespace, folder: Path) -> None:
    """The validation split holds the same episodes again, and is left out."""
    workspace = embedded(options.data / "rlds/bridge_dataset", folder)
    where = "source_part LIKE 'train%'"
    tasks = dict(workspace.sql(f"SELECT episode_id, task FROM episodes WHERE {where}").fetchall())
    firsts, tops, scores = [], [], {episode: {} for episode in tasks}
    for text, count in sorted(Counter(tasks.values()).items()):
        rows = found(workspace, text, where=where)
        trials = [(row["task"] == text, count / len(tasks)) for row in rows[:count]]
        tally(f"  {text}", trials)
        firsts, tops = [*firsts, trials[0]], tops + trials
        for row in rows:
            scores[row["episode_id"]][text] = row["score"]
    tally("The first episode has the instruction", firsts)
    tally("Of the first N episodes, where N have it", tops)
    own = [(max(s, key=s.get) == tasks[episode], 1 / len(s)) for episode, s in scores.items()]
    tally("An episode scores highest for its own instruction", own)


def footage(options: argparse.Namespace, folder: Path) -> None:
    workspace, trials, best = embedded(options.data / "footage", folder), [], []
    for start, texts in SCENES.items():
        for text in texts:
            rows = found(workspace, text)
            right = [Path(row["source_uri"]).name.startswith(start) for row in rows]
            print(f"  {text}: rank {right.index(True) + 1}, best score {rows[0]['score']}")
            trials.append((right[0], np.mean(right)))
            best += [rows[0]["score"]] * right[0]
    tally("The first clip is a right one", trials)
    absent = [found(workspace, text)[0]["score"] for text in ABSENT]
    print(f"Best scores: {min(best)} to {max(best)} for hits, and {absent} for what is not there")
    views = {"wrist cameras": [], "other cameras": []}
    for clip, text, starts_s in MOMENTS:
        rows = found(workspace, text, per="moment", where=f"source_uri LIKE '%/{clip}.mp4'")
        right = [round(row["at_s"]) in starts_s for row in rows]
        assert sum(right) == len(starts_s)
        print(f"  {clip}, {text}: rank {right.index(True) + 1} of {len(rows)}")
        view = "wrist cameras" if "wrist" in clip else "other cameras"
        views[view].append((right[0], np.mean(right)))
    for view, trials in views.items():
        tally(f"The first moment is a right one, {view}", trials)
    count = len(found(workspace, "anything", per="moment"))
    spent = "SELECT sum(seconds) FROM step_runs WHERE step = 'moments' AND current"
    ((seconds,),) = workspace.sql(spent).fetchall()
    print(f"The step took {seconds / count:.2f} s for each of {count} moments")
    time_searches(workspace)


def speed(options: argparse.Namespace, folder: Path) -> None:
    """Episodes of a minute and three cameras are committed as a run would, with no files."""
    workspace = embedded(testing.make_episode(folder / "first.mcap", duration_s=1), folder)
    catalog, random = Catalog(Store(locate(workspace.uri))), np.random.default_rng(0)
    ingest, step = catalog.snapshot.pipeline.all_steps
    spans = [
        {"name": "moment", "topic": f"/{camera}", "start_ns": at, "end_ns": at + 2 * 10**9}
        for camera in range(3)
        for at in range(0, 60 * 10**9, 2 * 10**9)
    ]
    for first in range(0, options.episodes, 10):
        places, results = [], []
        for _ in range(min(10, options.episodes - first)):
            name, vectors = random.bytes(12).hex(), random.normal(size=(len(spans), 768))
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            rows = [span | {"vector": vector} for span, vector in zip(spans, vectors, strict=True)]
            file = {"ingests": [{"start_ns": 0, "metadata": {}}]}
            results.append(Result(name, ingest.name, ingest.key, ingest.version, "", evidence=file))
            results.append(
                Result(name, step.name, step.key, "1", "", evidence={"moment_embeddings": rows})
            )
            places.append(Sighting(name, f"/{name}.mcap", None, None, None, "", 0, 0, None, {}, {}))
            places.append(Registration(name, f"/{name}.mcap", None, None, "", 0, {}))
        catalog.commit("synthetic", places, results=results)
    count, table = options.episodes * len(spans), folder / "workspace/catalog/moment_embeddings"
    size = sum(file.stat().st_size for file in table.iterdir())
    print(f"{count:,} moments of {options.episodes:,} episodes: {size / count:,.0f} bytes each")
    time_searches(workspace)


def time_searches(workspace: hflow.Workspace) -> None:
    """In CPU seconds of all threads, the median of three."""
    command = [sys.executable, "-m", "hflow", "search", "a chess board", "-w", workspace.uri]
    commands_s, calls_s = [], []
    workspace.search("a first search, which loads the model")
    for _ in range(3):
        before = os.times()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        commands_s.append(sum(os.times()[2:4]) - sum(before[2:4]))
        start_s = time.process_time()
        workspace.search("a chess board").rows.fetchall()
        calls_s.append(time.process_time() - start_s)
    print(f"hflow search: {statistics.median(commands_s):.1f} CPU s")
    print(f"With the model loaded: {statistics.median(calls_s):.1f} CPU s")


def main() -> None:
    parts = {part.__name__: part for part in (bridge, footage, speed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--keep", type=Path, help="a folder for the workspaces")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            print(f"\n== {name}", flush=True)
            folder = (options.keep or Path(scratch)) / name
            folder.mkdir(parents=True, exist_ok=True)
            parts[name](options, folder)


if __name__ == "__main__":
    main()
