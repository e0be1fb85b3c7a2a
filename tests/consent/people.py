"""Three people's recordings, and a search for one of them in whatever was written."""

import base64
import io
import json
import re
import shutil
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
from exporters import readers
from exporters.numbered import COMMANDS, FPS, FRONT, NAMES, Numbered
from formats import hive
from mcap.reader import make_reader
from PIL import Image
from recordings import scene
from recordings.builder import COMPRESSED, SECOND, START
from recordings.encoders import jpeg

import hflow

NAME, WHY = "Zoë Quillfeather", "her letter of the ninth"
TRACES = re.compile(rb"quill|zo\xc3\xab|zo\\u00eb|letter of the ninth", re.IGNORECASE)
FRAMES, HERS = 16, 32
"""The frames of her episodes show numbers from `HERS` up, and everyone else's from zero."""
TRIAL = {
    "task": "valve_ball",
    "lab_id": "test_lab",
    "annotator": "annotator-3",
    "strategy": "prehensile",
    "completion_source": "hdf5",
}
PROFILE = hive.SIMULATED_PROFILE | {
    "action_joint_names": NAMES[:2],
    "manipulator": {"joint_names": NAMES[:2]},
}
"""These two are what DataHive asks for."""


def take(seed, first=0, **metadata):
    recording = Numbered(seed, FRAMES, **TRIAL | metadata)
    for number in range(FRAMES):
        at_ns, fields = START + number * SECOND // FPS, {"data": jpeg(first + number, hive.SIZE)}
        recording.publish(FRONT, COMPRESSED, at_ns, stamp_ns=at_ns, format="jpeg", **fields)
    times_ms = range(0, FRAMES * 1000 // FPS, 10)
    return recording.joints(times_ms=times_ms).joints(COMMANDS, times_ms).to_bytes()


def make_recordings(folder):
    folder.mkdir(parents=True)
    (folder.parent / "profile.yaml").write_text(json.dumps(PROFILE))
    (folder / "first.mcap").write_bytes(take(1, HERS, operator=NAME))
    (folder / "second.mcap").write_bytes(take(2, HERS, operator="zoe_quillfeather"))
    (folder / "third.mcap").write_bytes(take(3, operator="Bo Marsh"))
    (folder / "fourth.mcap").write_bytes(take(4, operator="Cy Tolliver"))
    return folder


def pipeline(version=1):
    pipeline = hflow.Pipeline("crew", defaults=False)
    pipeline.transform(version=version, name="same")(lambda episode: episode)

    @pipeline.check(version=1)
    def still(episode):
        picture = io.BytesIO()
        Image.fromarray(next(episode.frames(FRONT)).array).save(picture, "png")
        evidence = hflow.Evidence(length_s=episode.duration_s)
        return evidence.attach("still.png", picture.getvalue())

    return pipeline


def export(workspace, name, folder, to, **options):
    if to == "datahive":
        options["robot_profile"] = Path(workspace.uri).parent / "profile.yaml"
    return workspace.export(name, folder, to=to, **options)


def numbers_under(folder):
    """Those that the pictures in all its files show."""
    pictures = [each for path in folder.rglob("*") for each in _pictures_in(path)]
    if (folder / "dataset_info.json").exists():
        pictures += [p for e in readers.rlds(folder) for own in e.cameras.values() for p in own]
    return {scene.number_in(picture) for picture in pictures}


def _pictures_in(path):
    if path.suffix == ".mp4":
        with av.open(path) as file:
            return [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
    if path.suffix == ".mcap":
        with hflow.Episode.open(path) as episode:
            return [frame.array for topic in episode.cameras for frame in episode.frames(topic)]
    if path.suffix == ".hdf5":
        arrays = [each for each in _arrays_in(path) if np.ndim(each) == 4]
        return [picture for array in arrays for picture in array]
    if path.suffix == ".html":
        found = re.findall(r"data:image/jpeg;base64,([\w+/=]+)", path.read_text())
        return [readers.picture(base64.b64decode(each)) for each in found]
    return [readers.picture(path.read_bytes())] if path.suffix in (".png", ".jpg") else []


def _arrays_in(path):
    with h5py.File(path) as root:
        names = []
        root.visit(names.append)
        return [root[name][()] for name in names if isinstance(root[name], h5py.Dataset)]


def traces_under(folder, episode_ids=()):
    """The files whose names or bytes, packed or unpacked, have her name, her reason or an id."""
    found = []
    for path in (path for path in folder.rglob("*") if path.is_file()):
        data = str(path.relative_to(folder)).encode() + path.read_bytes()
        if path.suffix == ".parquet":
            data += repr(pq.read_table(path).to_pylist()).encode()
        if path.suffix == ".mcap":
            with path.open("rb") as file:
                data += b"".join(each.data for *_, each in make_reader(file).iter_messages())
        if TRACES.search(data) or any(each.encode() in data for each in episode_ids):
            found.append(path.name)
    return found


def remove(files):
    for path in (Path(each.uri) for each in files if not each.caution):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
