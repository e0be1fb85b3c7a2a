"""A workspace of numbered recordings, with subtasks and a derived series that tell their times."""

import numpy as np
from exporters.numbered import FRONT, JOINTS, Numbered, ingested
from recordings.builder import MILLISECOND, START

import hflow

FRAMES = 40
SUBTASKS = {"reach": (2, 11), "grasp": (11, 19), "lift it": (23, 37)}
"""By frame."""


def subtask_of(number):
    return next((text for text, (start, end) in SUBTASKS.items() if start <= number < end), "")


def reward_of(clock):
    return 100 + 3 * np.asarray(clock)


def pipeline(version=1):
    made = hflow.Pipeline("plain", defaults=False)

    @made.enrich(version=version)
    def rewards(episode):
        joints = episode.series(JOINTS, "position")
        values = version * reward_of(joints["clock"])
        return hflow.Evidence().add_series("reward", joints.times_ns, values)

    @made.label(version=1)
    def parts(episode):
        evidence, times_ns = hflow.Evidence(), episode.log_times(FRONT)
        for text, (start, end) in SUBTASKS.items():
            evidence.add_interval("subtask", times_ns[start], times_ns[end], detail=text)
        return evidence

    return made


def annotated(folder, count=2):
    recordings = (Numbered(seed, FRAMES).whole().depth() for seed in range(count))
    workspace = ingested(folder, *recordings, pipeline=pipeline())
    workspace.curate("all", "SELECT episode_id FROM episodes", subtasks="subtask")
    return workspace


def span_query(start_ms, end_ms):
    start_ns, end_ns = (START + ms * MILLISECOND for ms in (start_ms, end_ms))
    return f"""
        SELECT episode_id, {start_ns} AS start_ns, {end_ns} AS end_ns FROM episodes
        WHERE task = 'task 1'"""
