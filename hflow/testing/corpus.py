"""A folder of recordings, as a small team might collect over a few days."""

from os import PathLike
from pathlib import Path

from hflow.errors import UsageError
from hflow.testing.episode import START_NS, make_episode
from hflow.testing.faults import Black, Fault, Frozen, NonFinite, Truncated
from hflow.testing.rig import Rig
from hflow.units import DAY, nanoseconds

TASKS = ("pick_ball", "sort_colours", "clear_table")
TAKES_PER_DAY = 4
REST_S = 600
FAULT_PERIOD = 20


def make_corpus(
    folder: str | PathLike[str],
    *,
    episodes: int = 8,
    duration_s: float = 3.0,
    cameras: tuple[str, ...] = ("front",),
    size: tuple[int, int] = (320, 240),
    fps: float = 30,
    joint_hz: float = 100,
    seed: int = 0,
) -> dict[Path, tuple[Fault, ...]]:
    """Write some `episodes` to `folder`, and return each path with the faults planted in it.

    The files are `episode_000.mcap` and onwards. Of every twenty episodes, number 1 has a frozen
    camera, 3 a black one, 5 is truncated and 7 has NaN joints, where the rig has those streams. The
    rest are sound. Task, operator, outcome, embodiment, software version and day vary.
    `duration_s`, `cameras`, `size`, `fps`, `joint_hz` and `seed` are as for `make_episode`.
    """
    if episodes < 0:
        raise UsageError(f"episodes is {episodes}. Give the number of episodes to write.")
    plan = _fault_plan(Rig(duration_s, cameras, size, fps, joint_hz))
    corpus = {}
    for number in range(episodes):
        day, take = divmod(number, TAKES_PER_DAY)
        faults = plan.get(number % FAULT_PERIOD, ())
        path = make_episode(
            Path(folder) / f"episode_{number:03}.mcap",
            duration_s=duration_s,
            cameras=cameras,
            size=size,
            fps=fps,
            joint_hz=joint_hz,
            seed=(seed << 32) + number,
            start_ns=START_NS + day * DAY + take * nanoseconds(duration_s + REST_S),
            metadata=_metadata(number),
            faults=faults,
        )
        corpus[path] = faults
    return corpus


def _fault_plan(rig: Rig) -> dict[int, tuple[Fault, ...]]:
    start_s, duration_s = rig.duration_s / 6, rig.duration_s * 2 / 3
    plan: dict[int, tuple[Fault, ...]] = {5: (Truncated(),)}
    if rig.cameras:
        plan |= {1: (Frozen(start_s, duration_s),), 3: (Black(start_s, duration_s),)}
    if rig.joint_hz:
        plan |= {7: (NonFinite(start_s, duration_s),)}
    return plan


def _metadata(number: int) -> dict[str, object]:
    return {
        "task": TASKS[number % len(TASKS)],
        "operator": f"op-{number // 2 % 3 + 1:02}",
        "success": number % 5 != 4,
        "embodiment": "sim-arm-b" if number % 4 == 2 else "sim-arm",
        "robot_software_version": "1.4.0" if number < TAKES_PER_DAY else "1.5.0",
    }
