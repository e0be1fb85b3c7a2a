"""Contact sheets: a row for each camera, and time running to the right.

Each picture is a keyframe where its stretch has one, and is read by range, so a long episode costs
about as much as a short one.
"""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from hflow.catalog import extracts
from hflow.catalog.records import Row
from hflow.catalog.sql import literals
from hflow.container.window import Chunk
from hflow.curate.clips import FAULTS
from hflow.episode import Episode, Frame
from hflow.episode.camera import LONGEST_GOP
from hflow.episode.stream import WHOLE, Span
from hflow.episode.window import open_window, outline_of
from hflow.errors import DecodeError, EpisodeError
from hflow.processes import available_cores
from hflow.report.subject import Subject
from hflow.store import Location
from hflow.units import SECOND, nanoseconds
from hflow.video import h264
from hflow.video.records import Packet
from hflow.video.thumbnails import to_jpeg

COLUMNS, MOST_CAMERAS, TILE_PX = 6, 4, 224
REACH_NS = SECOND
"""How far from the middle of its stretch a picture may be."""
LONGEST_PAUSE_NS = 60 * SECOND
"""A longer one, such as a step of the clock, gets no share of the columns."""


@dataclass(frozen=True)
class Tile:
    time_s: float
    jpeg_base64: str
    faults: list[str]
    """The names of the faults and people's marks at that time."""


@dataclass
class Sheet:
    cameras: dict[str, list[Tile | None]] = field(default_factory=dict)
    more_cameras: int = 0
    is_unreadable: bool = False


def sheets_of(subject: Subject, episodes: list[Row], marks: dict[str, list[Row]]) -> list[Sheet]:
    """One for each of some episodes of the report. People's `marks` hold for every camera."""
    is_wanted = f"episode_id IN {literals(episode['episode_id'] for episode in episodes)}"
    files: dict[str, Row] = {}
    faults: dict[str, list[Row]] = defaultdict(list)
    for part in subject.parts:
        query = f"FROM ({extracts.FILES}) WHERE {is_wanted}"
        files |= {row["episode_id"]: row for row in part.select(query).to_pylist()}
        query = f"FROM intervals WHERE name IN {literals(FAULTS)} AND {is_wanted}"
        for row in part.select(query).to_pylist():
            faults[row["episode_id"]].append(row)

    def sheet_of(episode: Row) -> Sheet:
        episode_id = episode["episode_id"]
        file, marked = files[episode_id], faults[episode_id] + marks.get(episode_id, [])
        clips = [Span(*clip) for clip in episode["clips"] or ()]
        location = subject.store / file["path"]
        if subject.manifest:  # which knows of any redacted copy
            location = subject.manifest._file(file["sha256"]).location
        try:
            sheet = _sheet(location, file, clips, marked)
        except (OSError, DecodeError, EpisodeError):
            return Sheet(is_unreadable=True)
        sheet.cameras = {subject.topic(topic): tiles for topic, tiles in sheet.cameras.items()}
        return sheet

    with ThreadPoolExecutor(available_cores()) as threads:
        return list(threads.map(sheet_of, episodes))


def _sheet(location: Location, file: Row, clips: list[Span], faults: list[Row]) -> Sheet:
    outline = outline_of(location)
    cameras = {n: c.topic for n, c in outline.channels.items() if LONGEST_GOP in c.metadata}
    topics = sorted(cameras.values())[:MOST_CAMERAS]
    sheet = Sheet({topic: [] for topic in topics}, len(cameras) - len(topics))
    duration_ns = nanoseconds(file["duration_s"])
    end_ns = max((chunk.last_ns for chunk in outline.chunks), default=0)

    def elapsed_s(frame: Frame) -> float:
        """Past a step of the clock that the duration leaves out, it counts back from the end."""
        elapsed_ns = frame.time_ns - file["start_ns"]
        if elapsed_ns > duration_ns:
            elapsed_ns = duration_ns - (end_ns - frame.time_ns)
        return float(max(elapsed_ns, 0) / SECOND)

    chunks = (chunk for chunk in outline.chunks if chunk.counts.keys() & cameras.keys())
    for stretch in _stretches(clips or _joined(_filmed(chunks, duration_ns))):
        with open_window(location, stretch, WHOLE, topics) as window:
            for topic in topics:
                frame = _cheapest_frame(window, topic)
                tile = _tile(frame, topic, elapsed_s(frame), faults) if frame else None
                sheet.cameras[topic].append(tile)
    return sheet


def _filmed(chunks: Iterable[Chunk], duration_ns: int) -> Iterator[Span]:
    """A chunk that outlasts its episode lies across a step of the clock, so only its ends count."""
    for chunk in chunks:
        if chunk.last_ns - chunk.first_ns > duration_ns + LONGEST_PAUSE_NS:
            yield Span(chunk.first_ns, chunk.first_ns + REACH_NS)
            yield Span(chunk.last_ns - REACH_NS, chunk.last_ns + 1)
        else:
            yield Span(chunk.first_ns, chunk.last_ns + 1)


def _joined(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for span in sorted(spans, key=lambda span: span.start_ns):
        if joined and span.start_ns - joined[-1].end_ns <= LONGEST_PAUSE_NS:
            joined[-1] = Span(joined[-1].start_ns, max(joined[-1].end_ns, span.end_ns))
        else:
            joined.append(span)
    return joined


def _stretches(spans: Sequence[Span]) -> Iterator[Span]:
    """One for each column, spread evenly over the spans, and none reaching outside them."""
    total_ns = sum(span.end_ns - span.start_ns for span in spans)
    reach_ns = min(total_ns // (2 * COLUMNS), REACH_NS)
    for column in range(COLUMNS if total_ns >= 2 * COLUMNS else 1):
        offset_ns = total_ns * (2 * column + 1) // (2 * COLUMNS)
        for span in spans:
            if (middle_ns := span.start_ns + offset_ns) in span:
                yield span.within(middle_ns - reach_ns, middle_ns + reach_ns + 1)
                break
            offset_ns -= span.end_ns - span.start_ns


def _cheapest_frame(window: Episode, topic: str) -> Frame | None:
    """The first keyframe, or else the first frame."""
    if not len(times_ns := window.log_times(topic)):
        return None
    camera = window._camera(topic)
    packets = (p for p in camera.packets(camera.stream.rows) if isinstance(p, Packet))
    keyframes = (p.envelope.log_time_ns for p in packets if h264.is_keyframe(p.data))
    time_ns = next(keyframes, int(times_ns[0]))
    return next(window.frames(topic, time_ns, time_ns + 1), None)


def _tile(frame: Frame, topic: str, time_s: float, faults: list[Row]) -> Tile:
    height, width = frame.array.shape[:2]
    jpeg = to_jpeg(frame.array, max(TILE_PX * width // max(width, height), 1))
    names = {
        fault["name"]
        for fault in faults
        if fault.get("topic", topic) == topic
        and None not in (span := (fault["start_ns"], fault["end_ns"]))
        and frame.time_ns in Span(*span)
    }
    return Tile(time_s, base64.b64encode(jpeg).decode(), sorted(names))
