"""DataHive's acceptance rules, as gates. It takes DataHive sessions, and recordings bound for it.

hflow run samples/ -w workspace -p steps/datahive.py
"""

from fnmatch import fnmatchcase

import numpy as np

import hflow
from hflow import checks

STATES = ("/observation/*", "/joint_states")
ACTIONS = ("/action", "/joint_commands")
OF_VIDEOS = (
    *("video_sizes", "shortest_side_px", "longest_side_px"),
    *("video_mismatch_s", "fps_spread_hz", "frame_count_spread"),
)

pipeline = hflow.Pipeline("datahive")

pipeline.add(checks.datahive_trial)


def matching(episode: hflow.Episode, patterns: tuple[str, ...]) -> list[str]:
    numbers = (topic for topic in episode.topics if topic not in episode.cameras)
    return [topic for topic in numbers if any(fnmatchcase(topic, each) for each in patterns)]


@pipeline.check(version=1, measures=["state_rate_hz", "state_span_s", "longest_wait_periods"])
def state_timing(episode: hflow.Episode, *, states: tuple[str, ...] = STATES) -> hflow.Evidence:
    """All of a DataHive episode's states share one clock."""
    topics = matching(episode, states)
    waits_s = np.diff(episode.log_times(topics[0]) if topics else []) / 1e9
    if not len(waits_s) or not (period_s := np.median(waits_s)):
        return hflow.Evidence.not_measurable("there is no state whose time advances")
    return hflow.Evidence(
        state_rate_hz=1 / period_s,
        state_span_s=waits_s.sum(),
        longest_wait_periods=waits_s.max() / period_s,
    )


@pipeline.check(version=1)
def arrays(
    episode: hflow.Episode, *, states: tuple[str, ...] = STATES, actions: tuple[str, ...] = ACTIONS
) -> dict[str, object]:
    """`file_faults` is what the importer found wrong with a DataHive episode's own file."""
    non_finite = non_binary = 0
    for topic in matching(episode, (*states, *actions)):
        series = episode.series(topic)
        non_finite += (series.present & ~np.isfinite(series.values)).sum()
        is_binary = np.array(["_binary" in name for name in series.names], bool)
        non_binary += (series.present & is_binary & ~np.isin(series.values, (0, 1))).sum()
    return {
        "has_action": bool(matching(episode, actions)),
        "non_finite_numbers": non_finite,
        "non_binary_commands": non_binary,
        "is_well_formed": "file_faults" not in episode.metadata,
    }


@pipeline.check(version=1, uses=["state_timing"], measures=OF_VIDEOS)
def videos(episode: hflow.Episode, state_timing: hflow.Evidence) -> hflow.Evidence:
    """DataHive's videos have no timestamps, so it holds their lengths against the state's."""
    times_ns = [episode.log_times(camera) for camera in episode.cameras]
    if lost := episode.metadata.get("missing_cameras"):
        return hflow.Evidence.not_measurable(f"there is no video of {lost}")
    if not times_ns or not all(len(np.unique(each)) > 1 for each in times_ns):
        return hflow.Evidence.not_measurable("there is no camera, or one has a single frame")
    sizes = {next(episode.frames(camera)).array.shape[:2] for camera in episode.cameras}
    counts = np.array([len(each) for each in times_ns])
    rates_hz = (counts - 1) * 1e9 / [np.ptp(each) for each in times_ns]
    span_s = state_timing["state_span_s"] or episode.duration_s
    return hflow.Evidence(
        video_sizes=len(sizes),
        shortest_side_px=min(map(min, sizes)),
        longest_side_px=max(map(max, sizes)),
        video_mismatch_s=np.abs(counts / rates_hz - span_s).max(),
        fps_spread_hz=np.ptp(rates_hz),
        frame_count_spread=np.ptp(counts),
    )


RULES = {
    "state_rate": "state_rate_hz >= 99",
    "state_gap": "longest_wait_periods <= 3",
    "trial_length": "state_span_s BETWEEN 1 AND 600",
    "arrays": "is_well_formed AND has_action AND non_finite_numbers + non_binary_commands = 0",
    "video_size": "shortest_side_px >= 180 AND longest_side_px <= 1280",
    "video_length": "video_mismatch_s <= 0.5",
    "cameras_differ": "video_sizes = 1 AND fps_spread_hz <= 0.5 AND frame_count_spread <= 1",
    "trial_record": "trial_problems = ''",
}
for reason, rule in RULES.items():
    pipeline.gate(reason, rule, if_unmeasurable="fail")
# Any other recording is given its profile when it is exported.
pipeline.gate("robot_profile", "profile_problems = ''", if_unmeasurable="pass")
