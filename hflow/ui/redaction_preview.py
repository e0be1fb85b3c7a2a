"""What an export would hide of an episode, frame for frame, as patches for the page to draw.

A patch is `[from_s, until_s, left, top, right, bottom]`. Its times are those of the first frame
that it hides and of the first that it does not, in the camera's MP4. Depth has no MP4, so its
times are on the page's timeline.
"""

from collections.abc import Sequence

import numpy as np

from hflow.catalog.catalog import Catalog
from hflow.catalog.reader import Reader
from hflow.catalog.records import Row
from hflow.catalog.regions import EDGES
from hflow.redaction.copies import boxes_of
from hflow.redaction.plans import Plan
from hflow.redaction.request import Redaction
from hflow.redaction.video import frames_during, outwards
from hflow.steps import boxes
from hflow.ui.playback import Playback, video_seconds

FOR_EVER_S = 1e9
WHOLE_PICTURE = 0, 0, 1 << 20, 1 << 20
Box = tuple[int, int, float, float, float, float]
"""A span of log time, and the edges in pixels."""


def regions(reader: Reader, playback: Playback) -> list[Row]:
    """Those that people have marked. One that makes exports refuse has a `problem` instead."""
    rows = reader.fetch(f"""
        SELECT topic, start_ns, end_ns, [{", ".join(EDGES)}] AS box, note, author, sha256
        FROM regions WHERE current ORDER BY "commit" """)
    cameras = {camera["topic"]: camera for camera in playback.cameras}
    for row in rows:
        left, top, right, bottom = row["box"]
        camera = cameras.get(row["topic"])
        if not camera or playback.file.name != f"{row['sha256']}.mcap":
            row["problem"] = "It was marked on video that has since been ingested again."
        elif left >= camera["width"] or top >= camera["height"] or min(right, bottom) <= 0:
            row["problem"] = "It lies outside the picture."
        else:
            box = row["start_ns"], row["end_ns"], left, top, right, bottom
            row["patches"] = _patches(playback, row["topic"], [box])
    return rows


def covered(catalog: Catalog, episode_id: str, playback: Playback, name: str) -> Row:
    """As by `--cover NAME`, which is refused while a camera is `unsearched`."""
    query = "SELECT sha256 FROM artifacts WHERE name = ?"
    files = catalog.reader_of(episode_id).fetch(query, name + boxes.ENDING)
    plan = Plan(episode_id, "", Redaction(cover=[name]), [(name, row["sha256"]) for row in files])
    found, patches = boxes_of(plan, catalog.store)[name], {}
    topics = [camera["topic"] for camera in playback.cameras]
    for topic in found.keys() & topics:
        own = np.concatenate(found[topic])[["start_ns", "end_ns", *boxes.EDGES]]
        patches[topic] = _patches(playback, topic, own.tolist())
    return {"patches": patches, "unsearched": [topic for topic in topics if topic not in found]}


def blanked(catalog: Catalog, episode_id: str, playback: Playback, name: str) -> Row:
    """As by `--blank NAME`, which heeds a step's interval even if a person has replaced it."""
    query = """
        SELECT start_ns, end_ns FROM intervals WHERE name = $1 AND start_ns NOTNULL
        UNION SELECT start_ns, end_ns FROM marks WHERE name = $1 AND current"""
    rows = catalog.reader_of(episode_id).fetch(query, name)
    spans = [(row["start_ns"], row["end_ns"], *WHOLE_PICTURE) for row in rows]
    return {"patches": {topic: _patches(playback, topic, spans) for topic in playback.frame_times}}


def _patches(playback: Playback, topic: str, hidden: Sequence[Box]) -> list[list[float]]:
    times_ns = playback.frame_times[topic]
    place = playback.timeline.seconds if topic in playback.stills else video_seconds
    seconds = np.append(place(times_ns), FOR_EVER_S).round(5)
    seconds[0] = 0  # the first frame is also what shows before it
    starts_ns, ends_ns = np.array([box[:2] for box in hidden], np.int64).reshape(-1, 2).T
    firsts, ends = frames_during(times_ns, starts_ns, ends_ns)
    patches = []
    for first, end, (_, _, left, top, right, bottom) in zip(firsts, ends, hidden, strict=True):
        if first < end:
            columns, rows = outwards(left, right), outwards(top, bottom)
            edges = columns.start, rows.start, columns.stop, rows.stop
            patches.append([float(seconds[first]), float(seconds[end]), *(2 * e for e in edges)])
    return patches
