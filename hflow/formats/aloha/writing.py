"""HDF5 as ALOHA and ACT have it: a file for each episode, in a folder for each split."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from hflow.align.episode import HELD, SUBTASK, AlignedEpisode
from hflow.align.streams import STATE
from hflow.exporters.aligned_dataset import AlignedDataset, require_distinct
from hflow.exporters.interface import TrainingExporter
from hflow.exporters.job import ExportJob
from hflow.extras import needing
from hflow.formats.aloha import EFFORT, IMAGES, JPEG_LENGTHS, POSITION, TIMES, VELOCITY
from hflow.units import plural

with needing("formats", "Exporting HDF5"):
    import h5py

TASKS, DEPTH = "task", "observations/depth"


def write(job: ExportJob, options: TrainingExporter, *, is_compressed: bool) -> None:
    dataset = AlignedDataset(job, options.described(job.manifest), options.split)
    taken = [IMAGES, JPEG_LENGTHS, TIMES, TASKS, HELD, *[SUBTASK] * dataset.has_subtasks]
    require_distinct([*map(_path_of, dataset.vectors), *taken, *[DEPTH] * bool(dataset.depth)])

    def write_episode(entry: AlignedEpisode) -> bool:
        folder = job.folder / entry.split if job.manifest.splits else job.folder
        folder.mkdir(exist_ok=True)
        path = folder / f"episode_{entry.index - dataset.splits[entry.split].start}.hdf5"
        # With no cache of chunks, a full disk fails the write, and not the closing of the file.
        with path.open("w+b") as file, h5py.File(file, "w", rdcc_nbytes=0) as root:
            root.attrs.update(sim=entry.row.metadata.get("sim") == "true", compress=is_compressed)
            _describe(root, entry, dataset)
            is_estimated = _add_numbers(root, entry, dataset)
            root.require_group(IMAGES)
            if is_compressed and entry.cameras:
                _add_jpegs(root, entry, folder)
            else:
                _add_pictures(root, entry, dataset)
            _add_depth(root, entry, dataset)
        return is_estimated

    if estimated := sum(dataset.each(write_episode)):
        job.report.warnings.append(
            f"no velocity was recorded in {plural(estimated, 'episode')}, so qvel is the slope "
            "of qpos, and has the attribute `estimated`"
        )
    dataset.close()


def _path_of(vector: str) -> str:
    return POSITION if vector == STATE else vector.replace(".", "/")


def _describe(root: Any, entry: AlignedEpisode, dataset: AlignedDataset) -> None:
    facts = {**entry.facts, "task": entry.tasks[0], "fps": float(dataset.fps)}
    for name, fact in facts.items():
        if fact is not None:
            root.attrs[name] = _storable(fact) if isinstance(fact, str) else fact
    words = {TASKS: entry.tasks} if len(set(entry.tasks)) > 1 else {}
    for path, texts in (
        words | ({SUBTASK: entry.subtasks} if dataset.has_subtasks else {})
    ).items():
        root.create_dataset(path, data=list(map(_storable, texts)), dtype=h5py.string_dtype())


def _storable(text: str) -> str:
    return text.replace("\0", " ")


def _add_numbers(root: Any, entry: AlignedEpisode, dataset: AlignedDataset) -> bool:
    """Says whether the velocity, which ACT's loader insists on, had to be estimated."""
    root[TIMES] = entry.span.times_ns
    if dataset.marks_held:
        root[HELD] = entry.span.held
    for name, values in entry.vectors.items():
        root[_path_of(name)] = values
        root[_path_of(name)].attrs["names"] = list(map(_storable, dataset.vectors[name]))
    for path, field in (VELOCITY, "velocity"), (EFFORT, "effort"):
        if path not in root and (recorded := entry.of_the_joints(field)) is not None:
            root[path] = recorded
    if STATE not in entry.vectors or VELOCITY in root:
        return False
    position = entry.vectors[STATE]
    with np.errstate(invalid="ignore", over="ignore"):
        slope = np.gradient(position, axis=0) if len(entry) > 1 else np.zeros_like(position)
        root[VELOCITY] = slope * np.float32(dataset.fps)
    root[VELOCITY].attrs["estimated"] = True
    return True


def _add_pictures(root: Any, entry: AlignedEpisode, dataset: AlignedDataset) -> None:
    for name, (width, height) in dataset.cameras.items():
        shape = (height, width, 3)
        frames = root[IMAGES].create_dataset(name, (len(entry), *shape), "u1", chunks=(1, *shape))
        for at, picture in enumerate(entry.cameras[name].pictures()):
            frames[at] = picture  # write_direct_chunk is not thread-safe before h5py 3.16


def _add_depth(root: Any, entry: AlignedEpisode, dataset: AlignedDataset) -> None:
    for name, (width, height) in dataset.depth.items():
        shape, chunks = (len(entry), height, width), (1, height, width)
        frames = root.create_dataset(f"{DEPTH}/{name}", shape, "u2", chunks=chunks)
        frames.attrs["unit"] = "mm"
        for at, depth in enumerate(entry.depth(name)):
            frames[at] = depth


def _add_jpegs(root: Any, entry: AlignedEpisode, scratch: Path) -> None:
    """Red and blue change places, as ACT decodes with OpenCV and takes the result for RGB.

    Every row is as long as the longest JPEG, so they wait in a file until that is known.
    """
    names = sorted(entry.cameras)  # the order in which h5py lists them
    with tempfile.TemporaryFile(dir=scratch) as waiting:
        lengths = [
            [waiting.write(file) for file in entry.cameras[name].files("jpeg", as_bgr=True)]
            for name in names
        ]
        root[JPEG_LENGTHS] = np.array(lengths, np.float32)
        waiting.seek(0)
        width = max(map(max, lengths))
        for name, own in zip(names, lengths, strict=True):
            rows = root[IMAGES].create_dataset(name, (len(own), width), "u1", chunks=(1, width))
            for at, length in enumerate(own):
                rows[at] = np.frombuffer(waiting.read(length).ljust(width, b"\0"), "u1")
