"""Regions of a camera's pictures that people have marked, for every export to cover."""

import math
from collections.abc import Collection, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from hflow.catalog.reader import Reader
from hflow.errors import NotFoundError, UsageError, choices

EDGES = ("left_px", "top_px", "right_px", "bottom_px")
Edges = tuple[int, int, int, int]


class MarkedRegion(NamedTuple):
    topic: str
    start_ns: int
    end_ns: int
    box: Edges
    sha256: str
    """Of the canonical file that it was marked on."""


def regions_of(reader: Reader, episodes: Collection[str]) -> Iterator[tuple[str, MarkedRegion]]:
    """The current ones, each with its episode."""
    if reader.has_rows_in("regions"):
        scope = reader.among("episode_id", episodes)
        for row in reader.stream(f"FROM regions WHERE current AND {scope}"):
            place = row["topic"], row["start_ns"], row["end_ns"], itemgetter(*EDGES)(row)
            yield row["episode_id"], MarkedRegion(*place, row["sha256"])


def file_with_camera(reader: Reader, episode_id: str, camera: str) -> str:
    """The hash of the episode's canonical file. Raises unless that has the camera."""
    query = """
        SELECT topic, sha256 FROM topics JOIN stored.current_ingests USING (episode_id)
        WHERE episode_id = ? AND treatment IN ('encoded', 'rewrapped')"""
    files = {row["topic"]: str(row["sha256"]) for row in reader.fetch(query, episode_id)}
    if camera not in files:
        raise NotFoundError(
            f"episode {episode_id} has no camera {camera!r}. {choices(camera, files)}"
        )
    return files[camera]


def whole_pixels(box: Sequence[float]) -> Edges:
    """Rounded outwards."""
    try:
        left, top, right, bottom = box
        if left < right and top < bottom and max(right, bottom) > 2 and max(map(abs, box)) < 1e6:
            return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)
    except (TypeError, ValueError):
        pass
    raise UsageError(f"the box is {box!r}; give (left, top, right, bottom) in pixels")
