"""ALOHA and ACT: an HDF5 file for each episode, as a rule with neither times nor names."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.importers.arrays import rate_of
from hflow.importers.hdf5 import add_array, arrays_in, attributes_of, open_hdf5
from hflow.importers.interface import Options, Part, Warn
from hflow.importers.recording import ACTION, CAMERAS, STATE, Recording, Times, topic_of
from hflow.importers.source import Source
from hflow.video import jpeg
from hflow.video.pixels import Converter

USUAL_FPS = 50
POSITION, VELOCITY, EFFORT = (f"observations/{name}" for name in ("qpos", "qvel", "effort"))
IMAGES, JPEG_LENGTHS, TIMES = "observations/images/", "compress_len", "timestamp_ns"
ARM = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
JOINTS = [f"{side}_{joint}" for side in ("left", "right") for joint in ARM]
"""For a robot of as many joints as ALOHA has."""


def recognises(source: Source) -> bool:
    with open_hdf5(source) as root:
        return POSITION in root


def episodes(source: Source, warn: Warn) -> Iterable[Part]:
    return [Part("", (source.name,))]


def convert(source: Source, part: Part, out: Recording, options: Options) -> None:
    with open_hdf5(source) as root:
        arrays, attributes = arrays_in(root), attributes_of(root)
        position = arrays.pop(POSITION)
        if position.ndim != 2:
            raise DecodeError(f"{POSITION} is not a table of joints")
        attributes.pop("compress", None)
        out.describe(attributes)
        if (times := _stored_times(arrays, len(position))) is None:
            times = out.ticks(
                len(position), rate_of(attributes.get("fps"), USUAL_FPS, options, out)
            )
        velocity, effort = (_measured(arrays, path, position) for path in (VELOCITY, EFFORT))
        out.joints(STATE, times, position, _names(position), velocity, effort)
        if (action := arrays.pop("action", None)) is not None:
            out.joints(ACTION, times, action, _names(action))
        arrays.pop(JPEG_LENGTHS, None)
        for path, array in arrays.items():
            if path.startswith(IMAGES) and array.ndim in (1, 2):
                _add_coded(out, f"{CAMERAS}/{path.removeprefix(IMAGES)}", times, array, options)
            else:
                add_array(
                    out, topic_of(path.replace("observations/", "observation/")), times, array
                )


def _stored_times(arrays: dict[str, Any], count: int) -> Times | None:
    """`hflow export` writes them."""
    stored = arrays.get(TIMES)
    if (
        stored is None
        or stored.shape != (count,)
        or stored.dtype != np.int64
        or (stored[:] < 0).any()
    ):
        return None
    times: Times = arrays.pop(TIMES)[:]
    return times


def _measured(arrays: dict[str, Any], path: str, position: Any) -> Any:
    """Takes it out of `arrays` if it goes with the joints. What an export estimated does not."""
    array = arrays.get(path)
    if array is None or array.shape != position.shape or "estimated" in array.attrs:
        return None
    return arrays.pop(path)


def _names(array: Any) -> list[str]:
    names = attributes_of(array).get("names")
    return list(map(str, names)) if isinstance(names, list) else JOINTS


def _add_coded(out: Recording, topic: str, times: Times, rows: Any, options: Options) -> None:
    """A picture in each row, padded with zeros. No image format ends in one."""
    if len(rows) != len(times):
        out.warn(f"{topic} has {len(rows):,} frames for {len(times):,} rows")
    files = (bytes(row).rstrip(b"\0") for row in rows)
    if options.keep_colours or not any(bytes(row).startswith(jpeg.MAGIC) for row in rows):
        out.images(topic, times, files)
    else:
        out.frames(topic, times, _with_red_and_blue_swapped(files), inflated=True)


def _with_red_and_blue_swapped(files: Iterable[bytes]) -> Iterator[NDArray[np.uint8]]:
    """The recorder gave RGB to an encoder of BGR. Pixels are kept, so no encode is spent here."""
    decoder, converter = jpeg.JpegDecoder(), Converter()
    for data in files:
        try:
            yield converter.to_rgb(decoder.decode(data))[..., ::-1]
        except DecodeError:
            yield np.empty((0, 0, 3), np.uint8)  # ingest counts it as a corrupt frame
