"""`robot_profile.yaml`, which each episode's header repeats, and DataHive's rules for it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hflow.errors import DecodeError
from hflow.text import decode_text

PROFILE_FILE, PROFILE_FIELD = "robot_profile.yaml", "robot_profile"
SCALARS = (
    *("platform_id", "robot_name", "gripper_name", "is_biarm", "uses_mobile_base", "control_freq"),
    *("policy", "control_mode", "board_mounting", "hiveboard_version"),
    *("orientation_representation", "robot_state_orientation_representation"),
)
LISTS = ("action_space", "action_joint_names", "cameras")
OBJECTS = (
    *("manipulator", "end_effector", "low_level", "units_and_frames", "board_fabrication"),
    *("gains", "intrinsic_calibration_matrix", "extrinsic_calibration_matrix"),
)
OF_ONE_VIDEO = ("file", "resolution", "fps", "encoding")

JOINT_ACTIONS = ("joint_position", "joint_velocity", "joint_binary")
CARTESIAN_ACTIONS = ("cartesian_position", "cartesian_velocity")
GRIPPER_ACTIONS = ("gripper_position", "gripper_velocity", "gripper_binary")
BASE_ACTIONS = ("base_position", "base_velocity")
ORIENTATION = re.compile(r"quat|matrix|rot6d|rotvec|euler_(?!.?(.)\1)([xyz]{3}|[XYZ]{3})")
ORIENTATION_WIDTHS = {"quat": 4, "matrix": 9, "rot6d": 6}
GAINS = {
    "joint_position": {"kp", "kd"},
    "joint_velocity": {"kv"},
    "osc": {"kp_pos", "kd_pos", "kp_ori", "kd_ori"},
}

Profile = dict[str, Any]


def read_profile(data: bytes) -> Profile:
    """From YAML or JSON. Raises DecodeError."""
    import yaml

    try:
        values = yaml.safe_load(decode_text(data).expandtabs(2))
        if not isinstance(values, dict):
            raise ValueError("it must hold keys and values")
        return profile_of(json.loads(json.dumps(values, default=str)))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise DecodeError(f"line {line} is not YAML: {error.problem}") from error
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise DecodeError(" ".join(str(error).split())) from error


def profile_of(values: Mapping[str, Any]) -> Profile:
    """The keys that describe a rig, each of its proper shape. Raises DecodeError."""
    profile: Profile = {key: None if values.get(key) == "" else values.get(key) for key in SCALARS}
    for keys, kind, shape in (LISTS, list, "a list"), (OBJECTS, dict, "keys and values"):
        for key in keys:
            profile[key] = values.get(key) or kind()
            if not isinstance(profile[key], kind):
                raise DecodeError(f"{key} must hold {shape}")
    if not all(isinstance(camera, dict) and camera.get("name") for camera in profile["cameras"]):
        raise DecodeError("each of the cameras needs a `name:`")
    if not isinstance(profile["manipulator"].get("joint_names") or [], list):
        raise DecodeError("manipulator.joint_names must hold a list")
    profile["cameras"] = [
        {key: value for key, value in camera.items() if key not in OF_ONE_VIDEO}
        | {"name": str(camera["name"])}
        for camera in profile["cameras"]
    ]
    for key in ("action_space", "action_joint_names"):
        profile[key] = [str(name) for name in profile[key]]
    return profile


def joints_of(profile: Profile) -> list[str]:
    return [str(name) for name in profile["manipulator"].get("joint_names") or ()]


def action_columns(profile: Profile, action: str, width: int) -> list[str]:
    """What the columns of one action are called in the single vector that all actions become."""
    joints = profile["action_joint_names"][:width]
    if action in JOINT_ACTIONS and len(joints) == width:
        return [joint if action == "joint_position" else f"{action}.{joint}" for joint in joints]
    return [action] if width == 1 else [f"{action}.{column}" for column in range(width)]


def action_widths(profile: Profile, total: int) -> dict[str, int]:
    """In the order of `action_space`. A base action has what the others leave of the total."""
    joints, commanded = joints_of(profile), profile["action_joint_names"]
    arm = joints if joints and commanded[: len(joints)] == joints else commanded or joints
    orientation = ORIENTATION_WIDTHS.get(str(profile["orientation_representation"]), 3)
    fingers = profile["end_effector"].get("actuated_dof")
    known = {
        **dict.fromkeys(JOINT_ACTIONS, len(arm)),
        **dict.fromkeys(GRIPPER_ACTIONS, fingers if isinstance(fingers, int) else 1),
        "cartesian_position": 3 + orientation,
        "cartesian_velocity": 6,
        "gripper_binary": 1,
    }
    rest = total - sum(known.get(action, 0) for action in profile["action_space"])
    return {action: known.get(action, max(rest, 1)) for action in profile["action_space"]}


def profile_problems(profile: Profile) -> list[str]:
    """What `datahive validate` would hold against it."""
    actions, hand, control = profile["action_space"], profile["end_effector"], profile["low_level"]
    required = ["robot_name", "gripper_name", "policy", "cameras", "low_level.mode"]
    required += ["end_effector.type", "end_effector.command_modality"]
    required += ["end_effector.type_description"] * (hand.get("type") == "other")
    required += ["low_level.custom_description"] * (control.get("mode") == "custom")
    required += ["orientation_representation"] * ("cartesian_position" in actions)
    if set(actions) & set(CARTESIAN_ACTIONS):
        required += ["robot_state_orientation_representation"]
    if set(actions) & set(JOINT_ACTIONS):
        required += ["manipulator.joint_names", "action_joint_names"]
    missing = [f"{path} is missing" for path in required if not _at(profile, path)]
    return [*missing, *_wrong_values(profile), *_wrong_actions(profile), *_wrong_tables(profile)]


def _at(profile: Profile, path: str) -> Any:
    outer, _, inner = path.partition(".")
    return profile[outer].get(inner) if inner else profile[outer]


def _wrong_values(profile: Profile) -> Iterator[str]:
    for key in ("is_biarm", "uses_mobile_base"):
        if not isinstance(profile[key], bool):
            yield f"{key} must be true or false"
    for path, kinds in ("control_freq", (int, float)), ("end_effector.actuated_dof", (int,)):
        if type(_at(profile, path)) not in kinds or not _at(profile, path) > 0:
            yield f"{path} must be a number above 0"
    for key in ("orientation_representation", "robot_state_orientation_representation"):
        if profile[key] and not ORIENTATION.fullmatch(str(profile[key])):
            yield f"{key} must be quat, matrix, rot6d, rotvec or euler_ with an order of axes"
    lists = {
        "manipulator.joint_names": joints_of(profile),
        "action_joint_names": profile["action_joint_names"],
        "action_space": profile["action_space"],
        "cameras": [camera["name"] for camera in profile["cameras"]],
    }
    for key, names in lists.items():
        if len({name.casefold() for name in names}) < len(names):
            yield f"{key} has a name twice"


def _wrong_actions(profile: Profile) -> Iterator[str]:
    actions, arm = set(profile["action_space"]), (*JOINT_ACTIONS, *CARTESIAN_ACTIONS)
    for action in sorted(actions - {*arm, *GRIPPER_ACTIONS, *BASE_ACTIONS}):
        yield f"action_space has {action!r}, which DataHive does not know"
    for kind in (arm, GRIPPER_ACTIONS, *[BASE_ACTIONS] * (profile["uses_mobile_base"] is True)):
        if not actions & set(kind):
            yield f"action_space needs one of {', '.join(kind)}"
    if actions >= set(BASE_ACTIONS):
        yield "action_space may have only one base action"


def _wrong_tables(profile: Profile) -> Iterator[str]:
    for controller, gains in profile["gains"].items():
        length = None if controller == "osc" else len(joints_of(profile))
        is_whole = isinstance(gains, dict) and set(gains) == GAINS.get(controller)
        if not (is_whole and all(_is_numbers(each, length) for each in gains.values())):
            yield f"gains.{controller} is not a controller with a list of numbers for each gain"
    cameras = [camera["name"] for camera in profile["cameras"]]
    for key, size in ("intrinsic_calibration_matrix", 3), ("extrinsic_calibration_matrix", 4):
        for camera, rows in profile[key].items():
            fits = camera in cameras and isinstance(rows, list) and len(rows) == size
            if not (fits and all(_is_numbers(row, size) for row in rows)):
                yield f"{key}.{camera} must be {size} by {size} numbers, for one of the cameras"


def _is_numbers(values: object, length: int | None) -> bool:
    if not isinstance(values, list) or not values or len(values) != (length or len(values)):
        return False
    return all(type(value) in (int, float) for value in values)
