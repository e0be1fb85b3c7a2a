"""One picture that shows a whole episode: a row for each camera, and time running to the right."""

import numpy as np
from numpy.typing import NDArray

from hflow.checks.cameras.timeline import NO_CAMERA
from hflow.episode import Episode
from hflow.errors import UsageError
from hflow.steps import Evidence, step
from hflow.units import SECOND

Image = NDArray[np.uint8]

MARGIN_PX = 4
BACKGROUND = 64
"""Grey, so that a black frame can be told from a missing one."""
TOLERANCE_S = 1.0
CLOCK_STEP_NS = 10 * SECOND
"""A longer silence of every topic is a step of the clock."""


@step("enrich", version=1)
def contact_sheet(episode: Episode, *, columns: int = 6, tile_px: int = 240) -> Evidence:
    """Attach `contact_sheet.jpg`, and an interval that says what each of its tiles shows.

    The sheet has a row of `columns` tiles for each camera. `tile_px` is a tile's longer side.
    """
    if columns < 1 or tile_px < 1:
        raise UsageError("a contact sheet needs columns and tile_px of 1 or more")
    if not episode.cameras:
        return Evidence.not_measurable(NO_CAMERA)
    times_ns = _column_times(episode, columns)
    evidence = Evidence()
    rows = []
    for row, topic in enumerate(episode.cameras, 1):
        tiles = {}
        for column, frame in enumerate(episode.frames_at(topic, times_ns, "nearest", TOLERANCE_S)):
            if frame:
                tiles[column] = _scaled(frame.array, tile_px)
                at_ns, place = frame.time_ns, f"row {row}, column {column + 1}"
                evidence.add_interval("tile", at_ns, at_ns + 1, topic=topic, detail=place)
        rows.append(_side_by_side(tiles, columns, tile_px))
    if not evidence.intervals:
        return Evidence.not_measurable("no camera has a frame at the times of the columns")
    margins = (MARGIN_PX, 0), (MARGIN_PX, 0), (0, 0)
    sheet = np.pad(np.vstack(rows), margins, constant_values=BACKGROUND)
    return evidence.attach("contact_sheet.jpg", sheet)


def _column_times(episode: Episode, columns: int) -> list[int]:
    """Spread evenly over the time that was recorded, of which a step of the clock is no part."""
    logged = np.concatenate([episode.log_times(topic) for topic in episode.topics])
    times_ns = np.sort(np.append(logged.clip(episode.start_ns, episode.end_ns), episode.start_ns))
    waits_ns = np.diff(times_ns)
    elapsed_ns = np.append(0, np.where(waits_ns > CLOCK_STEP_NS, 0, waits_ns).cumsum())
    wanted_ns = elapsed_ns[-1] * (2 * np.arange(columns) + 1) // (2 * columns)
    before = np.searchsorted(elapsed_ns, wanted_ns, "right") - 1
    return list(map(int, times_ns[before] + wanted_ns - elapsed_ns[before]))


def _side_by_side(tiles: dict[int, Image], columns: int, width: int) -> Image:
    height = max(map(len, tiles.values()), default=width // 2)
    row = np.full((height + MARGIN_PX, columns, width + MARGIN_PX, 3), BACKGROUND, np.uint8)
    for column, tile in tiles.items():
        row[: tile.shape[0], column, : tile.shape[1]] = tile
    return row.reshape(len(row), -1, 3)


def _scaled(image: Image, longer_side: int) -> Image:
    """Each new pixel is the mean of those that it covers."""
    sides = image.shape[:2]
    for size in (max(round(side * longer_side / max(sides)), 1) for side in sides):
        edges = np.arange(size + 1) * len(image) // size
        sums = np.add.reduceat(image, edges[:-1], dtype=np.uint32)
        image = (sums // np.diff(edges).clip(min=1)[:, None, None]).astype(np.uint8).swapaxes(0, 1)
    return image
