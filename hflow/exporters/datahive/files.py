"""Write one episode's HDF5 file and videos."""

import json
from typing import Any

import numpy as np

from hflow.checks.datahive.profile import LISTS, OBJECTS, Profile
from hflow.episode.series import Times
from hflow.exporters.aligned.footage import Footage
from hflow.exporters.datahive.arrays import ACTIONS, STATES
from hflow.exporters.datahive.steps import Steps
from hflow.exporters.datahive.trial import Trial, file_name
from hflow.exporters.job import Job
from hflow.extras import needing
from hflow.units import SECOND

with needing("formats", "Exporting to DataHive"):
    import h5py

JSON_FIELDS = sorted(("task_ids", *LISTS, *OBJECTS))
VERSIONS = {"schema_version": "datahive_episode_v1", "datahive_version": "0.1.7"}


def write_episode(job: Job, trial: Trial, profile: Profile, steps: Steps) -> bool:
    """Says whether any frame had to be encoded again."""
    folder = job.folder / trial.session / "episodes"
    folder.mkdir(parents=True, exist_ok=True)
    cameras, encoded = [], 0
    for described in (camera for camera in profile["cameras"] if camera["name"] in steps.cameras):
        name, camera = described["name"], job.pseudonyms.value(described)
        file = f"{trial.name}_cam_{file_name(camera['name'])}.mp4"
        topic, positions = steps.cameras[name].topic, steps.frames[name].positions
        footage = Footage(steps.episode, topic, positions, job.checkpoint)
        encoded += footage.write_mp4(folder / file, steps.fps)
        video = {"resolution": "{}x{}".format(*steps.size), "fps": steps.fps, "encoding": "h264"}
        cameras.append({**camera, "file": file, **video})
    header = job.pseudonyms.value(profile) | trial.header | VERSIONS
    header |= {"cameras": cameras, "task_ids": [trial.cells["attachment_id"]]}
    with h5py.File(folder / f"{trial.name}.h5", "x") as root:
        for key, value in header.items():
            root.attrs[key] = _attribute(key, value)
        root.attrs["_json_fields"] = json.dumps(JSON_FIELDS)
        _write_arrays(root, steps)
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


def _write_arrays(root: Any, steps: Steps) -> None:
    times = {STATES: steps.times_ns, ACTIONS: steps.command_times_ns}
    stamps = {f"{group}/timestamp": _seconds(times_ns) for group, times_ns in times.items()}
    for path, values in (stamps | steps.arrays).items():
        root[path] = values.astype(np.int64) if path.endswith("_binary") else values
        state = "estimated" if path in steps.estimated else "measured"
        root[path].attrs["provenance"] = "commanded" if path.startswith(ACTIONS) else state


def _seconds(times_ns: Times) -> Any:
    """In two parts, as a float cannot hold a wall clock's nanoseconds."""
    return (times_ns // SECOND + times_ns % SECOND / SECOND).reshape(-1, 1)
