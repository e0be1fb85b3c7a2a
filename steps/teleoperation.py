"""A teleoperation team: demonstrations in which the arm moved, and followed its operator."""

import numpy as np

import hflow
from hflow import checks

pipeline = hflow.Pipeline("teleoperation")


@pipeline.transform(version=1)
def without_logs(episode: hflow.Episode) -> hflow.Episode:
    return episode.drop("/rosout", "/parameter_events", "/diagnostics")


pipeline.add(checks.trim_idle, margin_s=1.0)


@pipeline.check(version=1, measures=["grasps"])
def gripper_use(
    episode: hflow.Episode, *, topic: str = "/joint_states", joint: str = "gripper"
) -> hflow.Evidence:
    """Count the times that the gripper closed, and mark each."""
    if topic not in episode.topics or joint not in (state := episode.series(topic, "position")):
        return hflow.Evidence.not_measurable(f"there is no joint {joint} on {topic}")
    known = np.isfinite(state[joint])
    times_ns, opening = state.times_ns[known], state[joint][known]
    if len(opening) == 0 or np.ptp(opening) < 0.01:
        return hflow.Evidence(grasps=0)
    closed = opening < (opening.min() + opening.max()) / 2
    edges = np.flatnonzero(np.diff(closed, prepend=False, append=False))
    evidence = hflow.Evidence(grasps=len(edges) // 2)
    for start, end in edges.reshape(-1, 2):
        evidence.add_interval("grasp", times_ns[start], times_ns[end - 1] + 1, topic=topic)
    return evidence


pipeline.gate("arm_idle", "idle_share < 0.9", if_unmeasurable="pass")
pipeline.gate("joint_jump", "joint_jumps = 0", if_unmeasurable="pass")
pipeline.gate("slow_follower", "tracking_delay_ms < 250", if_unmeasurable="pass")
