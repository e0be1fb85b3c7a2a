"""A manifest's aligned rows as flat arrays in a folder, which every process maps into memory.

The folder follows from the manifest and the features alone, so it is always safe to delete.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hflow.align.parts import Pictures, Size
from hflow.errors import WorkspaceError

VERSION = 1
"""Raised whenever the files, or the rule of alignment, change."""
HEAD = "index.json"
ROWS, EPISODES, PACKETS, BLOCKS = "rows", "episodes", "packets", "blocks"
PACKET = np.dtype([("offset", "<i8"), ("length", "<i4"), ("crc", "<u4"), ("since_keyframe", "<i4")])


@dataclass(frozen=True)
class Head:
    """What all rows share. It is written last, and so marks the folder as whole."""

    fps: float
    vectors: dict[str, list[str]]
    cameras: dict[str, Size]
    depth: dict[str, Size]
    depth_of_robots: list[dict[str, Pictures]]
    marks_held: bool
    is_weighted: bool
    tasks: list[str]
    subtasks: list[str] | None
    splits: list[tuple[str | None, int, int]]
    """Each with the range of its episodes."""
    warnings: list[str]
    lengths: dict[str, int]
    """Of each array."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        values = json.loads((folder / HEAD).read_bytes())
        for kind in ("cameras", "depth"):
            values[kind] = {name: tuple(size) for name, size in values[kind].items()}
        values["depth_of_robots"] = [
            {name: Pictures(**each) for name, each in own.items()}
            for own in values["depth_of_robots"]
        ]
        return cls(**values)

    def write(self, folder: Path) -> None:
        (folder / HEAD).write_bytes(json.dumps(asdict(self)).encode())


def types_of(widths: Iterable[int], cameras: int, depth: int) -> dict[str, np.dtype[Any]]:
    """Of each array, given the vectors' widths and the counts of cameras."""
    row = [
        *(("time_ns", "<i8"), ("held", "?"), ("task", "<i4"), ("subtask", "<i4")),
        ("packets", "<i8", (cameras,)),
        ("depth_ns", "<i8", (depth,)),
    ]
    episode = [
        *(("first", "<i8"), ("length", "<i8"), ("row", "<i8"), ("robot", "<i4"), ("weight", "<f4")),
        *(("episode_id", "S24"), ("sha256", "S64")),
        ("sizes", "<i4", (cameras, 2)),
    ]
    vectors = {f"vector-{at}": np.dtype(("<f4", (width,))) for at, width in enumerate(widths)}
    plain = {ROWS: np.dtype(row), EPISODES: np.dtype(episode), BLOCKS: np.dtype("<i8")}
    return {**plain, PACKETS: PACKET, **vectors}


class Index:
    """`rows` has an entry for each sample, and `packets` one for each frame of video.

    `blocks` are the samples at which decoding can start with little waste.
    """

    def __init__(self, folder: Path) -> None:
        """Raises OSError or ValueError unless the folder is whole."""
        self.folder, self.head = folder, Head.read(folder)
        head = self.head
        self._types = types_of(map(len, head.vectors.values()), len(head.cameras), len(head.depth))
        for name, kind in self._types.items():
            if (folder / name).stat().st_size != head.lengths[name] * kind.itemsize:
                raise ValueError(f"{folder / name} is cut short")

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def __getstate__(self) -> dict[str, Any]:
        """A worker maps the files for itself."""
        return {name: value for name, value in vars(self).items() if name != "_arrays"}

    def vector(self, at: int) -> NDArray[np.float32]:
        return self[f"vector-{at}"]

    @cached_property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        try:
            return {
                name: np.asarray(np.memmap(self.folder / name, kind, "r"))
                if self.head.lengths[name]
                else np.empty(0, kind)
                for name, kind in self._types.items()
            }
        except OSError as error:
            raise WorkspaceError(
                f"{self.folder}, the dataset's index, is gone. Open the dataset again."
            ) from error
