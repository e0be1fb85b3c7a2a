"""Takes of one task at 20 Hz: reach out, close the gripper, carry, and open it."""

import numpy as np
from recordings.builder import JOINT_STATE, MILLISECOND, START, Recording

NAMES = ["x", "y", "z", "gripper"]
FLAWS = ("pause", "tremor", "retry", "detour", "giving_up")


def path_of(seed, flaw=None):
    random = np.random.default_rng(seed)
    home, thing, goal = random.normal([[0, 0, 0.3], [0.4, 0.1, 0], [0.1, 0.5, 0.1]], 0.01)
    stops = [(0, home, 0), (2, thing, 0), (0.4, thing, 1), (2, goal, 1), (0.4, goal, 0)]
    if flaw == "pause":
        stops[1:2] = [(1, (home + thing) / 2, 0), (2, (home + thing) / 2, 0), (1, thing, 0)]
    elif flaw == "retry":
        stops[3:3] = [(0.4, thing, 0), (0.4, thing, 1)]
    elif flaw == "detour":
        stops[3:4] = [
            (1, np.array([0.2, -0.3, 0.2]), 1),
            (1.2, np.array([-0.2, 0.3, 0.3]), 1),
            (1, goal, 1),
        ]
    elif flaw == "giving_up":
        stops[3:] = [(2, home, 1)]
    times_s = np.cumsum([seconds for seconds, *_ in stops]) * random.uniform(0.95, 1.05)
    ticks_s, places = np.arange(0, times_s[-1] + 0.2, 0.05), [[*at, grip] for _, at, grip in stops]
    rows = np.transpose([np.interp(ticks_s, times_s, column) for column in np.transpose(places)])
    rows[:, :3] += random.normal(0, 0.0001, (len(rows), 3))
    if flaw == "tremor":
        rows[50:85, :3] += 0.01 * np.sin(2 * np.pi * 6 * ticks_s[50:85, None] + [0, 2, 4])
    return rows


def write(path, topics, names=NAMES, task="move it"):
    recording = Recording(metadata=[("episode/v1", {"task": task})])
    for topic, rows in topics.items():
        for number, row in enumerate(np.ascontiguousarray(rows, np.float64)):
            fields = {"position": row, "velocity": np.empty(0), "effort": np.empty(0)}
            time_ns = START + 50 * MILLISECOND * number
            recording.publish(topic, JOINT_STATE, time_ns, name=names, **fields)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(recording.to_bytes())
    return path
