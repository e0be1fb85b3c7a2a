"""Cameras cut into stretches of time that are transcoded apart, so that threads can share them.

The cuts depend on log times alone, and so the bytes do not depend on the number of threads. Each
cut falls where a keyframe was due in any case.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hflow.container import Rows
from hflow.episode.camera import Camera
from hflow.episode.stream import by_log_time
from hflow.units import SECOND
from hflow.video.encoder import keyframes_due
from hflow.video.jpeg import RECENT_FRAMES
from hflow.video.records import Dropped, Packet
from hflow.video.settings import Encoding

SEGMENT_NS = 10 * SECOND
FEWEST_FRAMES = 100
"""Of a segment, which pays for its lead-in and for an encoder of its own."""


@dataclass(frozen=True, eq=False)
class Segment:
    camera: Camera
    rows: Rows
    """With the lead-in."""
    lead_in: int = 0
    """How many frames are of the segment before: they are only there to be compared with."""


def stretches(cameras: Sequence[Camera], encoding: Encoding) -> list[list[Segment]]:
    """The cameras' segments in order of time, with those that lie side by side together.

    Video is decoded in an order of its own, and a user's function may count on seeing frames in
    order. Such a camera is one segment.
    """
    whole = [camera for camera in cameras if camera.syntax or camera.stream.calls_user_code]
    cut = [camera for camera in cameras if camera not in whole]
    start_ns = min((camera.stream.all_rows["log_time"][0] for camera in cut), default=0)
    together: dict[int, list[Segment]] = {}
    for camera in cut:
        slots = (camera.stream.all_rows["log_time"] - start_ns) // SEGMENT_NS
        for start, end in pairwise(_cuts(camera, slots, encoding)):
            lead_in = min(start, RECENT_FRAMES)
            segment = Segment(camera, camera.stream.all_rows[start - lead_in : end], lead_in)
            together.setdefault(int(slots[start]), []).append(segment)
    alone = [[Segment(camera, camera.stream.all_rows)] for camera in whole]
    return alone + [together[slot] for slot in sorted(together)]


def packets_of(stretch: Sequence[Segment]) -> Iterator[tuple[Segment, Iterable[Packet | Dropped]]]:
    """The segments' packets by turns, so that the chunks which they share are read once."""
    if stretch[0].camera.syntax:
        yield stretch[0], stretch[0].camera.packets()
        return
    rows = by_log_time(np.concatenate([segment.rows for segment in stretch]))
    for batch in stretch[0].camera.stream.file.read(rows):
        for segment in stretch:
            own = np.isin(batch.heads["channel"], segment.camera.stream.channel_ids)
            yield segment, segment.camera.unwrap(batch.take(np.flatnonzero(own)))


def _cuts(camera: Camera, slots: NDArray[np.int64], encoding: Encoding) -> list[int]:
    """Both ends, and the first keyframe in each new slot of time."""
    times = camera.stream.all_rows["log_time"]
    kept, cuts = camera.stream.span.slice_of(times), [0]
    for due in keyframes_due(times[kept].tolist(), encoding, camera.period_ns):
        at = kept.start + due
        if slots[at] > slots[cuts[-1]] and min(at - cuts[-1], len(times) - at) >= FEWEST_FRAMES:
            cuts.append(at)
    return [*cuts, len(times)]
