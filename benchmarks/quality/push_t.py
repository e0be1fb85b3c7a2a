"""What `curate --best 0.5` does to a policy on Push-T, whose demonstrations a person made.

    python benchmarks/quality/push_t.py PUSHT.zarr [--seeds N]

It needs scipy, torch, gym-pusht and pymunk<7. The policy replays the next eight actions from the
nearest demonstrated state. Each seed has its own starts, and its own random half. The figure is
the best reward of a rollout, which is 1 when the block covers its goal.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import zarr
from cloning import with_interval
from gym_pusht.envs import PushTEnv
from scipy.spatial import KDTree

import hflow

ROLLOUTS, CHUNKS, CHUNK = 20, 37, 8
PIXELS_PER_RADIAN = 100


def place_of(states: np.ndarray) -> np.ndarray:
    angle = states[..., 4:]
    turn = PIXELS_PER_RADIAN * np.concatenate([np.cos(angle), np.sin(angle)], axis=-1)
    return np.concatenate([states[..., :4], turn], axis=-1)


def reward_of(episodes: list[tuple[np.ndarray, np.ndarray]], seed: int) -> float:
    tree = KDTree(place_of(np.concatenate([states for states, _ in episodes])))
    chunks = [actions[at : at + CHUNK] for _, actions in episodes for at in range(len(actions))]
    env, best = PushTEnv(), np.zeros(ROLLOUTS)
    for rollout in range(ROLLOUTS):
        state, _ = env.reset(seed=10**6 + seed * ROLLOUTS + rollout)
        for _ in range(CHUNKS):
            for action in chunks[tree.query(place_of(state))[1]]:
                state, reward, *_ = env.step(action)
                best[rollout] = max(best[rollout], reward)
    return float(best.mean())


def our_half(source: Path) -> list[int]:
    with tempfile.TemporaryDirectory() as scratch:
        workspace = hflow.Workspace(scratch)
        workspace.run(source, workers=0)
        best = workspace.curate("best", "SELECT episode_id, source_part FROM episodes", best=0.5)
        return [int(part.rpartition("_")[2]) for part in best.table()["source_part"].to_pylist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    buffer, ours = zarr.open(arguments.source, mode="r"), our_half(arguments.source)
    ends = buffer["meta/episode_ends"][:-1]
    columns = (np.split(buffer[f"data/{key}"][:], ends) for key in ("state", "action"))
    episodes, rewards = list(zip(*columns, strict=True)), defaultdict(list)
    for seed in range(arguments.seeds):
        shuffled = np.random.default_rng(seed).permutation(len(episodes)).tolist()
        choices = {
            "all": shuffled,
            "random half": shuffled[: len(ours)],
            "shortest half": sorted(shuffled, key=lambda n: len(episodes[n][0]))[: len(ours)],
            "our half": ours,
        }
        for name, chosen in choices.items():
            rewards[name].append(reward_of([episodes[number] for number in chosen], seed))
    for name, own in rewards.items():
        print(f"{name:14}{with_interval(own, scale=1, digits=2)}")


if __name__ == "__main__":
    main()
