"""The robot profile of an export: the one that was given, or else each episode's own."""

import json
import re

import yaml

from hflow.checks.datahive.profile import (
    PROFILE_FIELD,
    Profile,
    profile_of,
    profile_problems,
    read_profile,
)
from hflow.curate.rows import Row
from hflow.episode.metadata import field_name
from hflow.errors import DecodeError, UsageError
from hflow.exporters.aligned.streams import ACTION, STATE, Streams, find_streams
from hflow.exporters.aligned.takes import Tracks
from hflow.exporters.aligned.timing import plainest, rate_of
from hflow.exporters.options import Options

GRIPPER = re.compile("grip|finger|jaw", re.IGNORECASE)


def given_profile(options: Options) -> Profile | None:
    if options.robot_profile is None:
        return None
    try:
        profile = read_profile(options.robot_profile.read_bytes())
    except (OSError, DecodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{options.robot_profile}: {cause}") from error
    if problems := profile_problems(profile):
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise UsageError(f"{options.robot_profile} is not a complete robot profile:{listed}")
    return profile


def profile_for(row: Row, given: Profile | None, options: Options) -> Profile:
    try:
        profile = given or profile_of(json.loads(row.metadata[PROFILE_FIELD]))
    except (KeyError, ValueError, AttributeError):
        raise UsageError(
            f"episode {row.episode_id} did not come from DataHive, so its rig must be described. "
            "Fill in the nulls below, check the rest, save it, and give it as --robot-profile FILE."
            f"\n\n{_draft(row, find_streams(row, options))}"
        ) from None
    platform = field_name(f"{profile['robot_name']} {profile['gripper_name']}".lower())
    return profile | {"platform_id": profile["platform_id"] or platform}


def _draft(row: Row, streams: Streams) -> str:
    """What the recording shows, and nulls for what only its maker knows."""
    with row.open(topics=streams.topics) as episode:
        vectors = Tracks(episode, streams).vectors
    joints, commanded = (_arm_of(list(vectors.get(role, ()))) for role in (STATE, ACTION))
    fingers = len(vectors.get(ACTION, ())) - len(commanded)
    rates = [plainest(rate_of(track.times_ns)) for track, _ in vectors.get(STATE, {}).values()]
    draft = {
        "robot_name": row.metadata.get("embodiment"),
        **dict.fromkeys(("gripper_name", "policy", "is_biarm", "uses_mobile_base")),
        "control_freq": rates[0] if rates else None,
        "action_space": ["joint_position", "gripper_position"],
        "action_joint_names": commanded,
        "manipulator": {"joint_names": joints},
        "end_effector": {"type": None, "actuated_dof": fingers or None, "command_modality": None},
        "low_level": {"mode": None},
        "cameras": [{"name": name} for name in streams.cameras],
    }
    return yaml.safe_dump(draft, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _arm_of(columns: list[str]) -> list[str]:
    """DataHive needs a gripper. If no column is named like one, it is as a rule the last."""
    arm = [name for name in columns if not GRIPPER.search(name)]
    return arm if arm != columns else columns[:-1]
