"""DataHive's tree of sessions. Nothing is written unless DataHive's own rules would pass all of it.

A fact that the catalog lacks is asked for, and never made up.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import yaml

from hflow.align import Features
from hflow.align.layout import streams_of_row
from hflow.align.spans import EpisodeStreams
from hflow.align.streams import ACTION, STATE, Streams
from hflow.align.timing import plainest, rate_of
from hflow.align.video import AlignedVideo
from hflow.curate.manifest_store import origins_of
from hflow.curate.rows import Row
from hflow.episode.metadata import as_fields, field_name
from hflow.episode.series import Times
from hflow.errors import DecodeError, HflowError, UsageError
from hflow.exporters.job import ExportJob
from hflow.exporters.pseudonyms import Pseudonyms
from hflow.exporters.row_files import ID_DIGITS
from hflow.extras import needing
from hflow.formats.datahive import PROFILE_FILE, TRIALS, DataHiveExporter
from hflow.formats.datahive.alignment import ACTIONS, STATES, TrialRows, open_rows
from hflow.formats.datahive.rules import (
    CHOICES,
    COLUMNS,
    CONDITIONS,
    FIELDS,
    FORMULA,
    LISTS,
    OBJECTS,
    PROFILE_FIELD,
    STATED,
    Profile,
    profile_of,
    profile_problems,
    read_profile,
    trial_facts,
    trial_problems,
    wall_clock,
)
from hflow.formats.datahive.sheet import write_sheet
from hflow.units import MILLISECOND, SECOND, listed, plural, some

with needing("formats", "Exporting to DataHive"):
    import h5py

JSON_FIELDS = sorted(("task_ids", *LISTS, *OBJECTS))
VERSIONS = {"schema_version": "datahive_episode_v1", "datahive_version": "0.1.7"}
GRIPPER = re.compile("grip|finger|jaw", re.IGNORECASE)
HOW_TO_SUPPLY = (
    "Give a trial's facts with `hflow label ID FIELD=VALUE` or `hflow label --csv`, or as columns "
    "of the query, and curate again. Leave out what cannot pass."
)


@dataclass(frozen=True)
class ExportedTrial:
    episode_id: str
    problems: list[str]
    session: str = ""
    name: str = ""
    """DataHive's id of the episode."""
    is_clip: bool = False
    cells: dict[str, str] = field(default_factory=dict)
    """Its row of trials.csv."""
    header: dict[str, object] = field(default_factory=dict)

    @property
    def unique_keys(self) -> dict[str, str]:
        if not self.cells:
            return {}
        trial = f"{self.session}/{self.cells['trial_id']}"
        return {"session_id and trial_id": trial, "episode_name": self.name}


def write(job: ExportJob, options: DataHiveExporter) -> None:
    if options.gaps == "split":
        raise UsageError("a trial cannot be split at its gaps; use --gaps hold, or curate clips")
    rows, given = job.manifest.rows(), given_profile(options)
    features = options.described(job.manifest)
    if any(
        getattr(each.recipe, "features", None) for each, _ in origins_of(job._store, job.manifest)
    ):
        job.report.warnings.append(
            "the manifest's features are not used, as DataHive's layout is the robot profile's"
        )

    def check(row: Row) -> ExportedTrial:
        profile = profile_for(row, given, features)
        if problems := profile_problems(profile):
            return ExportedTrial(
                row.episode_id, problems=[f"its robot profile: {p}" for p in problems]
            )
        with open_rows(row, profile, features) as table:
            return trial_of(row, profile, table, job.pseudonyms)

    trials = list(job.each("checking", check, rows))
    _require_acceptable(trials)

    def convert(at: int) -> tuple[int, int, list[str]]:
        profile = profile_for(rows[at], given, features)
        with open_rows(rows[at], profile, features) as table:
            is_encoded = write_episode(job, trials[at], profile, table)
            return (
                len(table.times_ns),
                table.worst_error_ns,
                _remarks(table, trials[at], is_encoded),
            )

    counts, errors_ns, remarks = zip(*job.each("writing", convert, range(len(rows))), strict=True)
    _write_indexes(job, trials, profile_for(rows[0], given, features))
    report = job.report
    report.episodes, report.worst_alignment_ms = len(trials), max(errors_ns) / MILLISECOND
    report.notes.append(
        f"{plural(sum(counts), 'step')} in {plural(len({t.session for t in trials}), 'session')}. "
        f"Worst alignment error: {report.worst_alignment_ms:.1f} ms"
    )
    for remark, count in Counter(remark for each in remarks for remark in each).items():
        report.warnings.append(f"{remark} ({plural(count, 'episode')})")


def _require_acceptable(trials: Sequence[ExportedTrial]) -> None:
    culprits: dict[str, list[str]] = defaultdict(list)
    seen: set[tuple[str, str]] = set()
    for trial in trials:
        for problem in trial.problems:
            culprits[problem].append(trial.episode_id)
        for kind, key in trial.unique_keys.items():
            if (kind, key.casefold()) in seen:
                culprits[f"another episode has the same {kind}"].append(trial.episode_id)
            seen.add((kind, key.casefold()))
    if culprits:
        lines = [
            f"{problem}: {some(ids, 1)}"
            for problem, ids in sorted(culprits.items(), key=lambda item: -len(item[1]))
        ]
        head = "DataHive would refuse these episodes, so nothing was written."
        raise HflowError("\n".join([head, *listed(lines), HOW_TO_SUPPLY]))


def _remarks(table: TrialRows, trial: ExportedTrial, is_encoded: bool) -> list[str]:
    remarks = {
        "video was encoded again, as its frames did not fit one rate": is_encoded,
        "a clip is a trial of its own, with the outcome of its whole episode": trial.is_clip,
        "attachment_id is not one of HiveBoard's conditions": (
            trial.cells["attachment_id"] not in CONDITIONS
        ),
    }
    return [*table.remarks, *(remark for remark, applies in remarks.items() if applies)]


def _write_indexes(job: ExportJob, trials: Sequence[ExportedTrial], profile: Profile) -> None:
    sessions = defaultdict(list)
    for trial in sorted(trials, key=lambda t: (len(t.cells["trial_id"]), t.cells["trial_id"])):
        sessions[trial.session].append(trial.cells)
    for session, cells in sessions.items():
        (job.folder / session / TRIALS).write_bytes(write_sheet(COLUMNS, cells))
    text = yaml.safe_dump(job.pseudonyms.value(profile), sort_keys=False, allow_unicode=True)
    (job.folder / PROFILE_FILE).write_bytes(text.encode())


def trial_of(row: Row, profile: Profile, table: TrialRows, pseudonyms: Pseudonyms) -> ExportedTrial:
    fields = row.metadata | as_fields({name: row.columns.get(name) for name in STATED})
    duration_s = table.duration_s or row.duration_s  # a table that has problems may be empty
    facts = trial_facts(fields, row.start_ns, duration_s)
    facts.setdefault("platform_id", str(profile["platform_id"]))
    problems = [*table.problems, *trial_problems(facts, duration_s)]
    for name in facts.keys() - {*CHOICES, "success"}:
        is_condition = name == "attachment_id" and facts[name] in CONDITIONS
        facts[name] = facts[name] if is_condition else pseudonyms.value(facts[name], name)
    clip = "" if row.clip is None else f"c{row.clip}"
    # Not a running number, which another export to the same session would use again.
    trial_id = facts.get("trial_id", row.episode_id[:ID_DIGITS]) + clip
    day = facts.get("date", "").replace("-", "")
    customary = f"{facts.get('lab_id')}_{facts['platform_id']}_{day}"
    session = file_name(facts.get("session_id", customary))
    name = facts["episode_name"] + clip if "episode_name" in facts else f"{session}_t{trial_id}"
    cells = {column: _as_text(facts.get(source, "")) for column, source in FIELDS.items()}
    cells |= {"trial_id": file_name(trial_id), "schema_version": "datahive_trial_v1"}
    header: dict[str, object] = {
        **{key: cells[key] for key in ("lab_id", "platform_id", "trial_id")},
        "session_id": session,
        "episode_id": file_name(name),
        "created_at": _created_at(row, facts),
        "collection_mode": facts.get("collection_mode"),
        "manual_timer_s": _number_or_none(facts.get("manual_timer_s", "")),
        **({"split": row.split} if row.split else {}),
    }
    return ExportedTrial(
        row.episode_id, problems, session, file_name(name), bool(clip), cells, header
    )


def file_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)


def _created_at(row: Row, facts: dict[str, str]) -> str:
    with suppress(KeyError, ValueError):
        return datetime.fromisoformat(facts["created_at"]).isoformat().replace("+00:00", "Z")
    began = wall_clock(row.start_ns)
    return began.isoformat() if began else f"{facts.get('date')}T00:00:00Z"


def _number_or_none(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def _as_text(cell: str) -> str:
    """So that no spreadsheet runs it."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def given_profile(options: DataHiveExporter) -> Profile | None:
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


def profile_for(row: Row, given: Profile | None, features: Features) -> Profile:
    try:
        profile = given or profile_of(json.loads(row.metadata[PROFILE_FIELD]))
    except (KeyError, ValueError, AttributeError):
        raise UsageError(
            f"episode {row.episode_id} did not come from DataHive, so its rig must be described. "
            "Fill in the nulls below, check the rest, save it, and give it as --robot-profile FILE."
            f"\n\n{_draft(row, streams_of_row(row, features))}"
        ) from None
    platform = field_name(f"{profile['robot_name']} {profile['gripper_name']}".lower())
    return profile | {"platform_id": profile["platform_id"] or platform}


def _draft(row: Row, streams: Streams) -> str:
    """What the recording shows, and nulls for what only its maker knows."""
    with row.open(topics=streams.topics) as episode:
        vectors = EpisodeStreams(episode, streams).vectors
    joints, commanded = (_arm_of(list(vectors.get(role, ()))) for role in (STATE, ACTION))
    fingers = len(vectors.get(ACTION, ())) - len(commanded)
    rates = [plainest(rate_of(c.track.times_ns)) for c in vectors.get(STATE, {}).values()]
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


def write_episode(job: ExportJob, trial: ExportedTrial, profile: Profile, table: TrialRows) -> bool:
    """Says whether any frame had to be encoded again."""
    folder = job.folder / trial.session / "episodes"
    folder.mkdir(parents=True, exist_ok=True)
    cameras, encoded = [], 0
    for described in (camera for camera in profile["cameras"] if camera["name"] in table.cameras):
        name, camera = described["name"], job.pseudonyms.value(described)
        file = f"{trial.name}_cam_{file_name(camera['name'])}.mp4"
        topic, positions = table.cameras[name].topic, table.frames[name].positions
        frames = AlignedVideo(table.episode, topic, positions, job.raise_if_cancelled)
        encoded += frames.write_mp4(folder / file, table.fps)
        video = {"resolution": "{}x{}".format(*table.size), "fps": table.fps, "encoding": "h264"}
        cameras.append({**camera, "file": file, **video})
    header = job.pseudonyms.value(profile) | trial.header | VERSIONS
    header |= {"cameras": cameras, "task_ids": [trial.cells["attachment_id"]]}
    with h5py.File(folder / f"{trial.name}.h5", "x") as root:
        for key, value in header.items():
            root.attrs[key] = _attribute(key, value)
        root.attrs["_json_fields"] = json.dumps(JSON_FIELDS)
        _write_arrays(root, table)
        for camera in cameras:
            root[f"observations/video_paths/{camera['name'].replace('/', '_')}"] = camera["file"]
        annotator = trial.cells["annotator_name"].replace("/", "_")
        annotation = root.create_group(f"episode_annotations/{annotator}")
        annotation.attrs.update(trial.cells, source="human", timestamp=trial.cells["annotated_at"])
    return encoded > 0


def _attribute(key: str, value: object) -> object:
    if key in JSON_FIELDS:
        return json.dumps(value)
    if key in ("is_biarm", "uses_mobile_base"):
        return value
    if key in ("control_freq", "manual_timer_s") and isinstance(value, int | float):
        return float(value)
    return "" if value is None else str(value)


def _write_arrays(root: Any, table: TrialRows) -> None:
    times = {STATES: table.times_ns, ACTIONS: table.command_times_ns}
    stamps = {f"{group}/timestamp": _seconds(times_ns) for group, times_ns in times.items()}
    for path, values in (stamps | table.arrays).items():
        root[path] = values.astype(np.int64) if path.endswith("_binary") else values
        state = "estimated" if path in table.estimated else "measured"
        root[path].attrs["provenance"] = "commanded" if path.startswith(ACTIONS) else state


def _seconds(times_ns: Times) -> Any:
    """In two parts, as a float cannot hold a wall clock's nanoseconds."""
    return (times_ns // SECOND + times_ns % SECOND / SECOND).reshape(-1, 1)
