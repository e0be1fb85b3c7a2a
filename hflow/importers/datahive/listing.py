"""What is known of an episode without reading its arrays: its files, its rig and its trial."""

import json
from collections.abc import Mapping
from typing import Any

from hflow.checks.datahive.profile import PROFILE_FIELD, PROFILE_FILE, profile_of, read_profile
from hflow.checks.datahive.trials import CHOICES, FIELDS, RENAMED, misspellings, tidied
from hflow.episode.metadata import as_fields
from hflow.errors import DecodeError
from hflow.importers.datahive.sheet import TRIALS, read_sheet, trial_id_of
from hflow.importers.hdf5 import attributes_of, open_hdf5
from hflow.importers.interface import Part, Warn
from hflow.importers.source import Source, inside

SHEET, PROFILE = f"../{TRIALS}", f"../../{PROFILE_FILE}"
OF_THE_EPISODE = (
    *("lab_id", "platform_id", "session_id", "trial_id", "created_at"),
    *("collection_mode", "manual_timer_s", "policy"),
)
"""The header's attributes that become fields of the same name."""


def is_episode(source: Source) -> bool:
    """One that is too broken to open is known by its place."""
    try:
        with open_hdf5(source) as root:
            return {"_json_fields", "session_id", "trial_id"} <= set(root.attrs)
    except DecodeError:
        return source.has(SHEET)


def part_of(source: Source, warn: Warn) -> Part:
    try:
        with open_hdf5(source) as root:
            header = attributes_of(root)
            stored = [attributes_of(each) for each in root.get("episode_annotations", {}).values()]
    except DecodeError:
        return Part("", (source.name,), (SHEET, PROFILE))  # converting it will say why
    fields = as_fields({key: header.get(key) for key in OF_THE_EPISODE})
    facts = _trial(source, fields.get("trial_id", ""), stored, warn)
    profile = _profile(source, header, warn)
    tasks = header.get("task_ids")
    task = facts.get("attachment_id") or (tasks[0] if isinstance(tasks, list) and tasks else None)
    outcome = facts.get("outcome")
    derived = {
        "task": task,
        "success": outcome == "success" if outcome in CHOICES["outcome"] else None,
        "embodiment": profile["robot_name"],
        "source_split": header.get("split"),
        "episode_name": header.get("episode_id"),
        PROFILE_FIELD: json.dumps(profile, ensure_ascii=False),
    }
    files = (source.name, *videos_of(source, header).values())
    return Part("", files, (SHEET, PROFILE), fields | facts | as_fields(derived))


def videos_of(source: Source, header: Mapping[str, Any]) -> dict[str, str]:
    """The file of each camera. Without a usable one in the header, it is the customary one."""
    videos = {}
    cameras = header.get("cameras")
    for camera in cameras if isinstance(cameras, list) else ():
        if isinstance(camera, dict) and (name := camera.get("name")):
            customary = f"{source.name.rpartition('.')[0]}_cam_{name}.mp4"
            try:
                videos[str(name)] = inside(str(camera.get("file") or customary))
            except DecodeError:
                videos[str(name)] = customary.replace("/", "_")
    return videos


def _trial(
    source: Source, trial_id: str, stored: list[dict[str, Any]], warn: Warn
) -> dict[str, str]:
    """Its row, or else the latest copy of that in the episode's own file."""
    try:
        cells = _row(source, trial_id)
    except DecodeError as error:
        warn(f"{TRIALS}: {error}, so trial {trial_id} has no outcome. Mend it, and import again")
        return {}
    if cells is None:
        whole = (e["annotation"] if isinstance(e.get("annotation"), dict) else e for e in stored)
        latest = max(whole, key=lambda each: str(each.get("annotated_at")), default={})
        cells = as_fields({column: latest.get(column) for column in FIELDS})
        instead = "the annotation in its own file is used" if cells else "it has no outcome"
        warn(f"no {TRIALS} has a row for trial {trial_id}, so {instead}")
    ignored = ("trial_id", "schema_version")
    facts = tidied({RENAMED.get(name, name): cells[name] for name in cells if name not in ignored})
    for problem in misspellings(facts):
        warn(f"{TRIALS}, trial {trial_id}: {problem}")
    return facts


def _row(source: Source, trial_id: str) -> dict[str, str] | None:
    if not source.has(SHEET):
        return None
    lines = read_sheet(source.at(SHEET).read_bytes())
    own = [line for line in lines if line.trial_id == trial_id_of(trial_id)]
    for line in own:
        if line.fault:
            raise DecodeError(f"line {line.number} is malformed ({line.fault})")
        if line.cells != own[0].cells:
            raise DecodeError(f"lines {own[0].number} and {line.number} are of the same trial")
    return own[0].cells if own else None


def _profile(source: Source, header: Mapping[str, Any], warn: Warn) -> dict[str, Any]:
    """The header tells of the rig as it was. The file only adds keys that an old header lacks."""
    rig = {}
    if source.has(PROFILE):
        try:
            rig = read_profile(source.at(PROFILE).read_bytes())
        except DecodeError as error:
            warn(f"{PROFILE_FILE} is passed over: {error}")
    try:
        return profile_of({**rig, **header})
    except DecodeError as error:
        warn(f"the robot profile in {source.name} is passed over: {error}")
        return profile_of(rig)
