"""What `curate --best 0.5` does to a policy, on Meta-World demonstrations with planted flaws.

    python benchmarks/quality/planted_flaws.py [--tasks NAME...] [--flaws NAME...] [--seeds N]

It needs torch, scipy, metaworld==3.1.2 and mujoco==3.3.0. For each task and seed, half of 40
demonstrations get a flaw. They go through `hflow run` and `curate`, and a policy is cloned from
each choice of them and rolled out from the same new starts. With no --flaws, all are sound.
"""

import argparse
import itertools
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from cloning import cloned, with_interval
from demonstrations import FLAWS, Demonstration, demonstrate, record, reset, seen, simulator

import hflow

TASKS = ("push", "coffee-pull", "peg-insert-side")
"""The score's units were set on pick-place and door-open, with the first three flaws."""
COUNT, ROLLOUTS, ROLLOUT_STEPS = 40, 20, 200


def choices(task: str, shown: list[Demonstration], seed: int) -> dict[str, list[int]]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{number}.mcap") for number in range(COUNT)]
        for path, each in zip(paths, shown, strict=True):
            record(path, task, each)
        workspace = hflow.Workspace(Path(scratch, "workspace"))
        workspace.run(paths, workers=0)
        best = workspace.curate("best", "SELECT episode_id, source_uri FROM episodes", best=0.5)
        ours = [int(Path(uri).stem) for uri in best.table()["source_uri"].to_pylist()]
    shuffled = np.random.default_rng(seed).permutation(COUNT).tolist()
    found = {
        "all": shuffled,
        "random half": shuffled[: COUNT // 2],
        "shortest half": sorted(shuffled, key=lambda n: len(shown[n].actions))[: COUNT // 2],
        "our half": ours,
        "sound half": [number for number in shuffled if not shown[number].flaw],
    }
    return {name: own for name, own in found.items() if name == "all" or len(own) < COUNT}


def success_of(task: str, shown: list[Demonstration], seed: int) -> float:
    states = np.concatenate([each.observations for each in shown])
    act, successes = cloned(states, np.concatenate([each.actions for each in shown]), seed), 0
    for rollout in range(ROLLOUTS):
        observation = reset(task, 10**6 + seed * ROLLOUTS + rollout)
        for _ in range(ROLLOUT_STEPS):
            observation, *_, info = simulator(task).step(act(seen(observation)).clip(-1, 1))
            if info["success"]:
                successes += 1
                break
    return successes / ROLLOUTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--flaws", nargs="*", default=FLAWS, choices=FLAWS)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    successes, kept = defaultdict(lambda: defaultdict(list)), defaultdict(lambda: defaultdict(list))
    for task, seed in itertools.product(arguments.tasks, range(arguments.seeds)):
        flaws = itertools.islice(itertools.cycle(arguments.flaws or [None]), seed, None)
        planted = [next(flaws) if number % 2 else None for number in range(COUNT)]
        shown = [demonstrate(task, flaw, 1000 * seed + n) for n, flaw in enumerate(planted)]
        for name, chosen in choices(task, shown, seed).items():
            successes[task][name].append(success_of(task, [shown[n] for n in sorted(chosen)], seed))
            for number, flaw in enumerate(planted):
                kept[name][flaw or "sound"].append(number in chosen)
        print(task, seed, {name: own[-1] for name, own in successes[task].items()}, flush=True)
    by_seed = {n: np.mean([own[n] for own in successes.values()], axis=0) for n in kept}
    for task, own in {**successes, "mean": by_seed}.items():
        print(f"{task}:", ", ".join(f"{name} {with_interval(v)}%" for name, v in own.items()))
    for name in "shortest half", "our half":
        print(f"kept in the {name}:", {flaw: f"{np.mean(v):.0%}" for flaw, v in kept[name].items()})


if __name__ == "__main__":
    main()
