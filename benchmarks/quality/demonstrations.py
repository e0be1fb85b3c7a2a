"""Scripted Meta-World demonstrations, sound or with a flaw planted, and their MCAP files.

The simulator steps 80 times a second, and its scripts are far quicker than a person. So the steps
are recorded at 20 Hz. The state is the hand and its gripper: hflow is not told where objects are.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import metaworld
import numpy as np
from mcap.writer import Writer
from metaworld.policies import ENV_POLICY_MAP

from hflow.episode import cdr

PERIOD_NS, START_NS = 50_000_000, 1_800_000_000 * 10**9
MOST_STEPS, STEPS_AFTER_SUCCESS, MOST_ATTEMPTS = 300, 3, 5
FLAWS = ("hesitation", "tremor", "detour", "fumble", "giving_up", "wrong_turn")


@dataclass(frozen=True)
class Demonstration:
    observations: np.ndarray
    actions: np.ndarray
    flaw: str | None


@cache
def simulator(task: str):
    env = metaworld.ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{task}-v3-goal-observable"](seed=0)
    env._freeze_rand_vec, env.seeded_rand_vec = False, True  # each reset places things anew
    return env


def reset(task: str, seed: int) -> np.ndarray:
    simulator(task).seed(seed)
    return simulator(task).reset()[0]


def seen(observation: np.ndarray) -> np.ndarray:
    """The hand, the gripper, the object and the goal, and the ways between them."""
    hand, thing, goal = observation[:3], observation[4:7], observation[-3:]
    return np.concatenate([observation[:7], goal, thing - hand, goal - thing])


def demonstrate(task: str, flaw: str | None, seed: int) -> Demonstration:
    """It is tried until it succeeds, unless its flaw is that it stops short."""
    for attempt in range(MOST_ATTEMPTS):
        shown = attempted(task, flaw, seed + attempt * 10**7)
        if len(shown.actions) < MOST_STEPS:
            break
    return shown


def attempted(task: str, flaw: str | None, seed: int) -> Demonstration:
    """Even a sound one has a pace of its own and a little noise, as a person's has."""
    random, script = np.random.default_rng(seed), ENV_POLICY_MAP[f"{task}-v3"]()
    observation, rows, left = reset(task, seed), [], MOST_STEPS
    pace, spoiler = random.uniform(0.7, 1), spoil(flaw, random)
    next(spoiler)
    while left:
        action = np.clip(script.get_action(observation.copy()), -1, 1)
        action[:3] = pace * action[:3] + random.normal(0, 0.03, 3)
        if (action := spoiler.send(action)) is None:
            break
        rows.append((seen(observation), action := action.clip(-1, 1)))
        observation, *_, info = simulator(task).step(action)
        left = min(left - 1, STEPS_AFTER_SUCCESS if info["success"] else left)
    return Demonstration(*map(np.array, zip(*rows, strict=True)), flaw)


def aside(random: np.random.Generator, size: float):
    """Changes an action to go some other way, though never down into the table."""
    way = random.normal(size=3) * [1, 1, 0.3]
    way[2] = abs(way[2])
    return lambda a: np.append(size * way / np.linalg.norm(way), a[3])


def spoil(flaw: str | None, random: np.random.Generator) -> Iterator[np.ndarray | None]:
    """Is sent each of the script's actions, and gives the one to take, or None to stop."""
    action = yield None

    def for_steps(least: int, most: int, change):
        nonlocal action
        for _ in range(random.integers(least, most)):
            action = yield change(action)

    if flaw == "hesitation":
        for _ in range(3):
            yield from for_steps(8, 25, np.copy)
            yield from for_steps(12, 35, lambda a: a * [0.03, 0.03, 0.03, 1])
    elif flaw == "tremor":
        yield from for_steps(998, 999, lambda a: a + np.append(random.normal(0, 0.7, 3), 0))
    elif flaw == "detour":
        for _ in range(2):
            yield from for_steps(8, 25, np.copy)
            yield from for_steps(12, 22, aside(random, 0.9))
    elif flaw == "fumble":
        yield from for_steps(15, 45, np.copy)
        for _ in range(2):
            yield from for_steps(6, 12, lambda a: a * [0.1, 0.1, 0.1, 0] + [0, 0, 0, 1])
            yield from for_steps(6, 12, lambda a: a * [0.1, 0.1, 0.1, 0] + [0, 0, 0.4, -1])
    elif flaw == "giving_up":
        yield from for_steps(15, 45, np.copy)
        yield from for_steps(15, 30, lambda a: np.array([0, -0.5, 0.5, -1]))
        yield None
    elif flaw == "wrong_turn":
        way = aside(random, 0.6)
        yield from for_steps(20, 45, np.copy)
        yield from for_steps(25, 45, lambda a: a + way(a) * [1, 1, 1, 0])
        yield None
    yield from for_steps(998, 999, np.copy)


def record(path: Path, task: str, shown: Demonstration) -> None:
    kind, nothing = cdr.JOINT_STATE, np.empty(0)
    topics = {
        "/observation/state": (["x", "y", "z", "gripper"], shown.observations[:, :4]),
        "/action": (["dx", "dy", "dz", "gripper"], shown.actions),
    }
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start("ros2")
        writer.add_metadata("episode/v1", {"task": task})
        schema = writer.register_schema(kind.name, kind.encoding, kind.data)
        for topic, (names, rows) in topics.items():
            channel, listed = writer.register_channel(topic, "cdr", schema), cdr.name_list(names)
            for number, row in enumerate(np.float64(rows)):
                at = START_NS + number * PERIOD_NS
                writer.add_message(
                    channel, at, cdr.joint_state(at, listed, [row, nothing, nothing]), at
                )
        writer.finish()
