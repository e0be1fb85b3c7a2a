"""Which of a recording's numbers and cameras go where, as the robot's profile describes them."""

import re
from collections.abc import Collection
from dataclasses import replace

from hflow.checks.datahive.profile import (
    PROFILE_FIELD,
    Profile,
    action_columns,
    action_widths,
    joints_of,
)
from hflow.curate.rows import Row
from hflow.errors import DecodeError
from hflow.exporters.aligned.streams import ACTION, NONE, STATE, Source, Streams, find_streams
from hflow.exporters.options import Options
from hflow.importers import recording
from hflow.importers.datahive.topics import JOINT_ARRAYS, OBSERVATIONS

STATES, ACTIONS = "observations/robot_states", "actions"
UNNAMED = re.compile(r"(.*[.\[])?\d+\]?")

Columns = tuple[str, list[str]]
"""A vector's name, and some of its columns."""


def streams_for(row: Row, profile: Profile, options: Options) -> Streams:
    """As for other formats, with the joints' speeds and efforts and DataHive's other states."""
    with row.open() as episode:
        topics = episode.topics
    found: dict[str, tuple[Source, ...]] = {}
    if PROFILE_FIELD in row.metadata:
        for topic in topics.keys() - {recording.STATE}:
            name = topic.removeprefix(f"{OBSERVATIONS}/")
            if name != topic and topics[topic].schema.endswith("Series"):
                found[name] = (Source(topic, "value"),)
        if not options.state and recording.STATE not in topics:
            options = replace(options, state=NONE)
    streams = find_streams(row, options)
    state = streams.vectors.get(STATE, ())
    if state and all(topics[source.topic].schema.endswith("/JointState") for source in state):
        for name, field in list(JOINT_ARRAYS.items())[1:]:
            found.setdefault(name, tuple(Source(source.topic, field) for source in state))
    imported = {f"{recording.CAMERAS}/{c['name']}": c["name"] for c in profile["cameras"]}
    cameras = {imported.get(topic, name): topic for name, topic in streams.cameras.items()}
    return Streams(cameras, dict(sorted(found.items())) | streams.vectors)


def state_arrays(profile: Profile, vectors: dict[str, list[str]]) -> dict[str, Columns]:
    """By path in the file. Raises DecodeError if the state is not the profile's."""
    arrays = {name: (name, columns) for name, columns in vectors.items() if columns}
    arrays.pop(ACTION, None)
    if state := arrays.pop(STATE, None):
        columns, joints = state[1], joints_of(profile) or state[1]
        arm = _chosen(columns, joints, "the state")
        if rest := [column for column in columns if column not in arm]:
            arrays.setdefault("ee_state", (STATE, rest))
        for name in JOINT_ARRAYS.keys() & arrays.keys():
            if set(arm) <= set(vectors[name]):
                arrays[name] = name, arm
        arrays = {"joint_position": (STATE, arm), **arrays}
    if not arrays:
        raise DecodeError("it has no state; name one with --state")
    return {f"{STATES}/{name}": columns for name, columns in arrays.items()}


def action_arrays(profile: Profile, columns: list[str]) -> dict[str, Columns]:
    """Joints are matched by name. The other actions take the columns that are left, in order."""
    widths = action_widths(profile, len(columns))
    if not columns:
        raise DecodeError("it has no action; name one with --action")
    if sum(widths.values()) != len(columns):
        wanted = " + ".join(f"{width} for {action}" for action, width in widths.items())
        raise DecodeError(f"the action has {len(columns)} numbers, and the profile has {wanted}")
    chosen, left = {}, columns
    is_unnamed = all(map(UNNAMED.fullmatch, columns))
    for action, width in () if is_unnamed else widths.items():
        joints = profile["action_joint_names"][:width]
        if set(names := action_columns(profile, action, width)) <= set(left):
            chosen[action] = names
        elif action.startswith("joint_"):
            chosen[action] = _chosen(left, joints, "the action")
        left = [column for column in left if column not in chosen.get(action, ())]
    for action in (action for action in widths if action not in chosen):
        chosen[action], left = left[: widths[action]], left[widths[action] :]
    return {f"{ACTIONS}/{action}": (ACTION, chosen[action]) for action in widths}


def require_cameras(profile: Profile, cameras: Collection[str]) -> None:
    known = [camera["name"] for camera in profile["cameras"]]
    if not cameras:
        raise DecodeError("it has no camera")
    for name in (name for name in cameras if name not in known):
        raise DecodeError(
            f"the profile has no camera {name!r}; choose among {', '.join(known)} "
            "with --camera NAME=TOPIC"
        )


def _chosen(columns: list[str], joints: list[str], what: str) -> list[str]:
    if set(joints) <= set(columns):
        return joints
    if len(columns) >= len(joints) and all(map(UNNAMED.fullmatch, columns)):
        return columns[: len(joints)]
    lacking = next(joint for joint in joints if joint not in columns)
    raise DecodeError(f"{what} lacks the profile's joint {lacking!r}; it has {', '.join(columns)}")
