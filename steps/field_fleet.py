"""A fleet in the field: logs with all their streams and sound clocks, labelled for triage.

hflow run logs/ -w workspace -p steps/field_fleet.py --path-pattern '{site}/{robot}/*' --settle 300
"""

import numpy as np

import hflow
from hflow import checks

pipeline = hflow.Pipeline("fleet")

pipeline.add(checks.topic_coverage, required={"/joint_states": 50, "/camera/*": 10})


@pipeline.check(version=1, measures=["peak_effort_nm"], timeout_s=60)
def effort(episode: hflow.Episode, *, topic: str = "/joint_states") -> hflow.Evidence:
    if topic not in episode.topics:
        return hflow.Evidence.not_measurable(f"there is no {topic}")
    efforts = np.abs(episode.series(topic, "effort").values)
    efforts = efforts[np.isfinite(efforts)]
    return hflow.Evidence(peak_effort_nm=efforts.max() if efforts.size else None)


@pipeline.label(version=1, uses=["effort"], on_quarantined=True)
def triage(
    episode: hflow.Episode, effort: hflow.Evidence, *, collision_nm: float = 40.0
) -> hflow.Evidence:
    """Bad logs are the ones that on-call needs to see, so this runs on them too."""
    evidence = hflow.Evidence()
    if (effort["peak_effort_nm"] or 0) > collision_nm:
        evidence.tag("possible_collision")
    if episode.metadata.get("success") == "false":
        evidence.tag("task_failed")
    return evidence


pipeline.gate("stream_missing", "missing_topics = 0 AND slow_topics = 0")
# A slow topic may be silent for two and a half of its periods.
pipeline.gate("long_gap", "longest_gap_ms < greatest(500, 2500 / rate_hz)", if_unmeasurable="pass")
pipeline.gate("clock_jump", "clock_jump_ms < 100", if_unmeasurable="pass")
