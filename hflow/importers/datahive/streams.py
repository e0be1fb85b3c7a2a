"""An episode's arrays and videos, as topics."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hflow.checks.datahive.profile import (
    Profile,
    action_columns,
    action_widths,
    joints_of,
    profile_of,
)
from hflow.errors import DecodeError
from hflow.importers.datahive.listing import videos_of
from hflow.importers.datahive.topics import ESTIMATED, FAULTS, JOINT_ARRAYS, OBSERVATIONS
from hflow.importers.footage import add_camera
from hflow.importers.hdf5 import arrays_in, attributes_of, open_hdf5, plain
from hflow.importers.recording import ACTION, CAMERAS, STATE, Recording, Times, times_of
from hflow.importers.source import Source
from hflow.units import SECOND

STATE_GROUPS, ACTION_GROUPS = (
    ("observations/robot_states", "proprioception"),
    ("actions", "commands"),
)
SAME_CLOCK_NS = SECOND

Arrays = dict[str, Any]


def write_streams(source: Source, out: Recording) -> None:
    with open_hdf5(source) as root:
        header = attributes_of(root)
        states, actions = _group(root, STATE_GROUPS), _group(root, ACTION_GROUPS)
        if "timestamp" not in states or not states["timestamp"].size:
            raise DecodeError(f"it has no /{STATE_GROUPS[0]}/timestamp")
        seconds = np.ravel(states.pop("timestamp"))
        origin_s = min(seconds.min(), 0)  # the clock may start anywhere, and log time may not
        times, profile = times_of(seconds - origin_s), _profile(header)
        action_times = _action_times(actions.pop("timestamp", None), origin_s, times, out)
        faults = [*_clock_faults(times, action_times), *_width_faults(states, actions, profile)]
        _write_states(_fitting(states, len(times), faults), times, profile, out)
        _write_actions(_fitting(actions, len(action_times), faults), action_times, profile, out)
    for fault in faults:
        out.warn(fault)
    out.describe({FAULTS: "; ".join(faults)})
    for camera, video in videos_of(source, header).items():
        if add_camera(out, f"{CAMERAS}/{camera}", source, video, start_ns=int(times[0])):
            out.describe({"synthetic_camera_timestamps": True})


def _group(root: Any, paths: tuple[str, ...]) -> Arrays:
    """Those of numbers. Older files have the second path, and a column of text."""
    found = next((arrays_in(root[path]) for path in paths if path in root), {})
    return {name: array for name, array in found.items() if array.dtype.kind in "fiub"}


def _profile(header: dict[str, Any]) -> Profile:
    try:
        return profile_of(header)
    except DecodeError:
        return profile_of({})  # listing has warned of it


def _clock_faults(times: Times, action_times: Times) -> Iterator[str]:
    if (np.diff(times) < 0).any():
        yield "its timestamps step backwards, and the rows are put in order of time"
    if len(action_times) != len(times):
        yield f"it has {len(action_times):,} actions for {len(times):,} states"


def _width_faults(states: Arrays, actions: Arrays, profile: Profile) -> Iterator[str]:
    found = {name: math.prod(array.shape[1:]) for name, array in actions.items()}
    wanted = action_widths(profile, sum(found.values()))
    if "target" in found:
        wanted = {"target": sum(wanted.values())}
    for action, width in wanted.items():
        if found.get(action) != width:
            yield f"the action {action} is {found.get(action, 0)} wide, and {width} in the profile"
    position, joints = states.get("joint_position"), joints_of(profile)
    if position is not None and joints and math.prod(position.shape[1:]) != len(joints):
        yield f"joint_position is {list(position.shape)}, for the profile's {len(joints)} joints"


def _fitting(arrays: Arrays, rows: int, faults: list[str]) -> Arrays:
    for name, array in arrays.items():
        if array.shape[:1] != (rows,):
            faults.append(f"{name} is left out: it is {list(array.shape)}, for {rows:,} timestamps")
    return {name: array for name, array in arrays.items() if array.shape[:1] == (rows,)}


def _action_times(stamps: Any, origin_s: float, state_times: Times, out: Recording) -> Times:
    """DataHive pairs actions with states by row, and never compares their clocks."""
    if stamps is None:
        return state_times
    seconds = np.ravel(stamps) - origin_s
    is_paired = len(seconds) == len(state_times)
    if is_paired and not abs(np.median(seconds * SECOND - state_times)) < SAME_CLOCK_NS:
        out.warn("the actions are stamped by another clock, so they take their states' times")
        return state_times
    return times_of(seconds.clip(min=0))


def _write_states(states: Arrays, times: Times, profile: Profile, out: Recording) -> None:
    estimated = [n for n, a in states.items() if plain(a.attrs.get("provenance")) == "estimated"]
    out.describe({ESTIMATED: " ".join(estimated)})
    if (position := states.get("joint_position")) is not None:
        alike = {name for name, array in states.items() if array.shape == position.shape}
        columns = {f: states.pop(name) for name, f in JOINT_ARRAYS.items() if name in alike}
        out.joints(STATE, times, names=joints_of(profile), **columns)
    for name, array in states.items():
        out.numbers(f"{OBSERVATIONS}/{name}", times, array)


def _write_actions(actions: Arrays, times: Times, profile: Profile, out: Recording) -> None:
    """One vector in the order of `action_space`, which is how older files hold them."""
    order = [
        name for name in dict.fromkeys([*profile["action_space"], *actions]) if name in actions
    ]
    if not order or not len(times):
        return
    parts = {name: np.reshape(actions[name], (len(times), -1)) for name in order}
    vector = np.hstack(list(parts.values()))
    widths = {name: part.shape[1] for name, part in parts.items()}
    if order == ["target"]:
        widths = action_widths(profile, vector.shape[1])
    names = [n for action, width in widths.items() for n in action_columns(profile, action, width)]
    out.joints(ACTION, times, vector, names)
