"""Each format, read with stock libraries and none of hflow's code."""

import io
import json
from dataclasses import dataclass, field

import av
import h5py
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from PIL import Image

FORMATS = ("lerobot", "rlds", "hdf5")


@dataclass
class Exported:
    split: str
    tasks: list
    cameras: dict
    columns: dict
    """By the format's own keys."""
    facts: dict
    subtasks: list | None = None
    depth: dict = field(default_factory=dict)

    @property
    def state(self):
        keys = ("observation.state", "observation/state", "observations/qpos")
        return next(self.columns[key] for key in keys if key in self.columns)

    @property
    def action(self):
        return self.columns["action"]


def export(workspace, folder, to, name="all", **options):
    """Names are kept, which spares a search of the catalog."""
    report = workspace.export(name, folder, to=to, keep_names=True, **options)
    return report, list({"lerobot": lerobot, "rlds": rlds, "hdf5": hdf5}[to](folder))


def lerobot(folder):
    info = json.loads((folder / "meta/info.json").read_text())
    tasks = _words(folder, "task")
    splits = {name: range(*map(int, span.split(":"))) for name, span in info["splits"].items()}
    is_v2 = info["codebase_version"] == "v2.1"
    for row in _lines(folder, "episodes") or pq.read_table(folder / "meta/episodes").to_pylist():

        def place(prefix, row=row):
            if is_v2:
                return {"episode_chunk": 0, "episode_index": row["episode_index"]}
            return {name: row[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}

        table = pq.read_table(folder / info["data_path"].format(**place("data")))
        table = table.filter(pc.field("episode_index") == row["episode_index"])
        cameras = {
            key.rpartition(".")[2]: _video(
                folder / info["video_path"].format(video_key=key, **place(f"videos/{key}")),
                table["timestamp"].to_numpy(),
                row.get(f"videos/{key}/from_timestamp", 0),
                row.get(f"videos/{key}/to_timestamp", np.inf),
            )
            for key, feature in info["features"].items()
            if feature["dtype"] == "video"
        }
        cells = table.to_pydict()
        depth = {
            key.rpartition(".")[2]: [image(cell["bytes"]) for cell in cells.pop(key)]
            for key, feature in info["features"].items()
            if feature["dtype"] == "image"
        }
        subtasks = _subtasks(folder, cells)
        columns = {name: np.array(values) for name, values in cells.items()}
        (split,) = (name for name, span in splits.items() if row["episode_index"] in span)
        own_tasks = [tasks[at] for at in columns["task_index"]]
        yield Exported(split, own_tasks, cameras, columns, row, subtasks, depth)


def _lines(folder, name):
    path = folder / f"meta/{name}.jsonl"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def _words(folder, name):
    rows = _lines(folder, f"{name}s") or pq.read_table(folder / f"meta/{name}s.parquet").to_pylist()
    return {row[f"{name}_index"]: row[name] for row in rows}


def _subtasks(folder, cells):
    if "subtask_index" in cells:
        return list(map(_words(folder, "subtask").get, cells["subtask_index"]))
    if "language_persistent" not in cells:
        return None
    return [
        ["", *(entry["content"] or "" for entry in entries if entry["timestamp"] <= now)][-1]
        for now, entries in zip(cells["timestamp"], cells.pop("language_persistent"), strict=True)
    ]


def _video(path, times_s, start_s, end_s):
    with av.open(path) as file:
        frames = [f for f in file.decode(video=0) if start_s <= f.time + 1e-4 < end_s]
    np.testing.assert_allclose([f.time - start_s for f in frames], times_s, atol=1e-4, rtol=0)
    return [frame.to_ndarray(format="rgb24") for frame in frames]


def hdf5(folder):
    for path in sorted(folder.rglob("*.hdf5")):
        with h5py.File(path) as root:
            names = []
            root.visit(names.append)
            columns = {n: root[n][:] for n in names if isinstance(root[n], h5py.Dataset)}
            facts = dict(root.attrs)
        cameras = {n.rpartition("/")[2]: v for n, v in columns.items() if "/images/" in n}
        if facts["compress"]:  # OpenCV, which ACT decodes with, gives the channels in reverse
            cameras = {n: [picture(row)[..., ::-1] for row in v] for n, v in cameras.items()}
        tasks = [facts["task"]] * len(columns["timestamp_ns"])
        tasks = [task.decode() for task in columns["task"]] if "task" in columns else tasks
        split = "train" if path.parent == folder else path.parent.name
        subtasks = [each.decode() for each in columns["subtask"]] if "subtask" in columns else None
        depth = {n.rpartition("/")[2]: v for n, v in columns.items() if "/depth/" in n}
        yield Exported(split, tasks, cameras, columns, facts, subtasks, depth)


def rlds(folder):
    info = json.loads((folder / "dataset_info.json").read_text())
    for split in info["splits"]:
        shards = sorted(folder.glob(f"{info['name']}-{split['name']}.tfrecord-*"))
        for shard, length in zip(shards, split["shardLengths"], strict=True):
            records = list(tfrecords(shard))
            assert len(records) == int(length)
            yield from (_episode(split["name"], lists) for lists in records)


def _episode(split, lists):
    steps = {key[6:]: values for key, values in lists.items() if key.startswith("steps/")}
    tasks = [task.decode() for task in steps.pop("language_instruction")]
    subtasks = [each.decode() for each in steps.pop("subtask")] if "subtask" in steps else None
    files = {key: steps.pop(key) for key in list(steps) if isinstance(steps[key][0], bytes)}
    images = {key.rpartition("/")[2]: list(map(image, each)) for key, each in files.items()}
    cameras = {name: each for name, each in images.items() if each[0].ndim == 3}
    depth = {name: each for name, each in images.items() if name not in cameras}
    columns = {key: np.reshape(values, (len(tasks), -1)).squeeze() for key, values in steps.items()}
    facts = {k.partition("/")[2]: v[0] for k, v in lists.items() if k.startswith("episode_")}
    facts = {k: v.decode("utf-8", "replace") if type(v) is bytes else v for k, v in facts.items()}
    return Exported(split, tasks, cameras, columns, facts, subtasks, depth)


def tfrecords(path):
    data = path.read_bytes()
    while data:
        length = int.from_bytes(data[:8], "little")
        yield _lists(data[12 : 12 + length])
        data = data[16 + length :]


def _fields(data):
    return [(each.field_number, each.data) for each in UnknownFieldSet(Empty.FromString(data))]


def _lists(record):
    lists = {}
    ((_, features),) = _fields(record)
    for _, entry in _fields(features):
        (_, key), (_, feature) = _fields(entry)
        ((kind, body),) = _fields(feature)
        values = [data for _, data in _fields(body)]
        unpack = {2: lambda data: np.frombuffer(data, "<f4"), 3: lambda data: list(_varints(data))}
        lists[key.decode()] = unpack[kind](values[0]) if kind in unpack else values
    return lists


def _varints(data):
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0


def image(data):
    return np.array(Image.open(io.BytesIO(data)))


def picture(data):
    return np.array(Image.open(io.BytesIO(bytes(data))).convert("RGB"))
