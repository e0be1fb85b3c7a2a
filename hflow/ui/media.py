"""Thumbnails and MP4s of canonical files. They are made when asked for, outside the workspace."""

import hashlib
import os
import tempfile
import threading
import uuid
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import av

from hflow.episode.camera import LONGEST_GOP, Camera
from hflow.episode.stream import WHOLE, Span, streams_of
from hflow.episode.window import open_window, outline_of
from hflow.store import Blob, FileBlob, Location
from hflow.ui.playback import open_topics
from hflow.video import h264
from hflow.video.pixels import Converter
from hflow.video.records import Packet, strict_decoder
from hflow.video.thumbnails import to_jpeg

THUMBNAIL_PX = 320
KEPT_VIDEO_BYTES = 2 * 10**9


class Media:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="hflow-ui-", ignore_cleanup_errors=True)
        self._sizes: dict[Path, int] = {}
        """Of the videos that are kept, the one used last at the end."""
        self._lock = threading.Lock()

    def video(self, file: Location, topic: str) -> Blob:
        name = hashlib.sha256(f"{file.name}{topic}".encode()).hexdigest()
        path = Path(self._folder.name, name)
        with self._lock:
            if path in self._sizes:
                return self._open(path)
        with open_topics(file, [topic]) as episode:
            draft = episode.mp4(topic, path.with_name(uuid.uuid4().hex))
        with self._lock:
            return self._open(draft.replace(path))

    def close(self) -> None:
        self._folder.cleanup()

    def _open(self, path: Path) -> Blob:
        """An open file outlives its name, so making room disturbs no download."""
        blob = FileBlob(os.fspath(path), path.open("rb"))
        self._sizes.pop(path, None)
        while self._sizes and sum(self._sizes.values()) + blob.size > KEPT_VIDEO_BYTES:
            stalest = next(iter(self._sizes))
            del self._sizes[stalest]
            stalest.unlink()
        self._sizes[path] = blob.size
        return blob


def frame_at(file: Location, topic: str, time_ns: int) -> bytes | None:
    """A thumbnail of a camera's frame at one of its own log times."""
    with open_window(file, Span(time_ns, time_ns + 1), WHOLE, [topic]) as window:
        frame = next(window.frames(topic), None)
        return None if frame is None else to_jpeg(frame.array, THUMBNAIL_PX)


@lru_cache(2048)
def thumbnail(file: Location) -> bytes | None:
    """One keyframe from about halfway, by choice of a camera that is not on a wrist."""
    outline = outline_of(file)
    filmed = {number for chunk in outline.chunks for number in chunk.counts}
    cameras = [c for n, c in outline.channels.items() if n in filmed and LONGEST_GOP in c.metadata]
    if not cameras:
        return None
    channel = min(cameras, key=lambda camera: ("wrist" in camera.topic.lower(), camera.topic))
    number = next(n for n, each in outline.channels.items() if each is channel)
    chunks = [chunk for chunk in outline.chunks if number in chunk.counts]
    middle, lead = chunks[len(chunks) // 2], int(channel.metadata[LONGEST_GOP])
    with closing(file.open()) as blob:
        stretch = outline.open(blob, middle.first_ns, middle.last_ns + 1, {number: lead})
        packets = Camera(streams_of(stretch)[channel.topic], h264.H264).packets()
        keys = [p for p in packets if isinstance(p, Packet) and h264.is_keyframe(p.data)]
    if not keys:
        return None
    halfway_ns = (chunks[0].first_ns + chunks[-1].last_ns) // 2
    nearest = min(keys, key=lambda packet: abs(packet.envelope.log_time_ns - halfway_ns))
    decoder = strict_decoder("h264")
    frame, *_ = decoder.decode(av.Packet(nearest.data)) + decoder.decode(None)
    return to_jpeg(Converter().to_rgb(frame), THUMBNAIL_PX)
