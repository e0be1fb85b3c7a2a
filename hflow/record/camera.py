"""A camera's stream, and the thread that measures and encodes its frames."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hflow.container import Channel
from hflow.episode.camera import VIDEO_SCHEMA
from hflow.errors import DecodeError
from hflow.record.cores import Cores
from hflow.record.film import Film
from hflow.record.health import Alert, Pulse, log
from hflow.record.sight import FAULTS, Sight
from hflow.record.snapshot import Snapshot, as_array, as_rgb
from hflow.record.streams import Stream
from hflow.record.track import MOST_WAITING_BYTES, Track
from hflow.units import SECOND
from hflow.video.pixels import Converter, padded_to_even
from hflow.video.records import Envelope
from hflow.video.settings import Encoding
from hflow.video.stills import StillDecoder
from hflow.video.thumbnails import to_jpeg

GLANCE_EVERY_NS = SECOND // 12
"""Between takes, most frames are only counted."""
BEHIND_NS = SECOND // 2
"""Once frames wait longer, one is let in for each that is done. The rest are not even copied."""
LONGEST_WAIT_NS = 2 * SECOND
BACKLOG_FRAMES = 3
IDLE_S = 0.1
PREVIEW_WIDTH = 640
OVERLOADED = "the encoder does not keep up"


class Shot(NamedTuple):
    snapshot: Snapshot
    track: Track | None
    monotonic_ns: int
    sequence: int
    stamp_ns: int | None


class CameraStream(Stream):
    """Colour or grey pictures, stored as H.264, or depth, stored exactly."""

    def __init__(
        self, topic: str, rate_hz: float | None, bgr: bool, encoding: Encoding, cores: Cores
    ) -> None:
        super().__init__(Channel(topic, "protobuf", VIDEO_SCHEMA), "camera", rate_hz)
        self._bgr = bool(bgr)
        self._latest: Shot | None = None
        self._developer = _Developer(self._pulse, encoding, cores)

    def log(self, frame: ArrayLike | bytes, *, stamp_ns: int | None = None) -> None:
        """An array, or the bytes of a JPEG or PNG. `stamp_ns` is of capture."""
        array, stamp = as_array(self.topic, frame), self._checked_stamp(stamp_ns)
        track, now_ns = self._track, self._pulse.beat()
        if not track and self._latest and now_ns - self._latest.monotonic_ns < GLANCE_EVERY_NS:
            return
        if self._developer.has_room(array.nbytes):
            joins_backlog = self._developer.inbox.qsize() >= BACKLOG_FRAMES
            snapshot = Snapshot.of(array, bgr=self._bgr, joins_backlog=joins_backlog)
            shot = self._latest = Shot(snapshot, track, now_ns, self._pulse.logged, stamp)
            self._developer.inbox.put(shot)
        elif track:
            track.drop(OVERLOADED)

    def _end(self) -> None:
        self._track = None
        if self._last_track:
            self._developer.inbox.put(self._last_track)

    def _close(self) -> None:
        self._developer.inbox.put(None)
        self._developer.thread.join()

    def _preview(self) -> bytes | None:
        with suppress(DecodeError):
            pixels = self._latest.snapshot.pixels(StillDecoder()) if self._latest else None
            return None if pixels is None else to_jpeg(as_rgb(pixels), PREVIEW_WIDTH)
        return None

    def _alerts(self) -> Iterator[Alert]:
        yield from super()._alerts()
        if (seen := self._developer.sight.fault) and not self._pulse.is_silent:
            yield self._pulse.alert(seen, FAULTS[seen])


class _Developer:
    """Whatever goes wrong with a frame costs that frame, and the thread goes on."""

    def __init__(self, pulse: Pulse, encoding: Encoding, cores: Cores) -> None:
        self.inbox: queue.SimpleQueue[Shot | Track | None] = queue.SimpleQueue()
        """Frames, a track when its take has ended, and at last None."""
        self.sight = Sight()
        self.thread = threading.Thread(target=self._run, name=f"hflow {pulse.topic}", daemon=True)
        self._pulse, self._encoding, self._cores = pulse, encoding, cores
        self._decoder, self._converter = StillDecoder(), Converter()
        self._film: Film | None = None
        self._has_failed = False
        self._most_waiting = math.inf
        self.thread.start()

    def has_room(self, size_bytes: int) -> bool:
        waiting = self.inbox.qsize()
        return waiting < self._most_waiting and waiting * size_bytes < MOST_WAITING_BYTES

    def _run(self) -> None:
        while True:
            with suppress(queue.Empty):
                match self.inbox.get(timeout=IDLE_S):
                    case Shot() as shot:
                        self._develop(shot)
                    case Track() as track:
                        self._release(Film.release)
                        self._film = None
                        track.ended.set()
                    case None:
                        return
            self._release(Film.release_overdue)

    def _develop(self, shot: Shot) -> None:
        track = shot.track if shot.track and not shot.track.ended.is_set() else None
        if track and not self._film:
            self._film = Film(track, self._encoding)
        waited_ns = time.monotonic_ns() - shot.monotonic_ns
        self._most_waiting = self.inbox.qsize() + 1 if waited_ns > BEHIND_NS else math.inf
        if waited_ns > LONGEST_WAIT_NS:
            if track:
                track.drop(OVERLOADED)
            return
        try:
            with self._cores:
                self._see(shot, self._film if track else None)
        except Exception as error:
            why = str(error) if isinstance(error, DecodeError) else self._recover_from(error)
            if track:
                track.drop(why)
            else:
                self._pulse.note_drop(why)

    def _see(self, shot: Shot, film: Film | None) -> None:
        time_ns = shot.monotonic_ns + (film.track.epoch_ns if film else 0)
        stamp_ns = time_ns if shot.stamp_ns is None else shot.stamp_ns
        at = Envelope(time_ns, time_ns, shot.sequence, stamp_ns, "")
        pixels = shot.snapshot.pixels(self._decoder)
        if isinstance(pixels, np.ndarray):
            self.sight.see_depth(shot.monotonic_ns, pixels)
            if film:
                film.add_depth(at, pixels)
        else:
            size = pixels.width, pixels.height
            frame = padded_to_even(self._converter.to_yuv420(pixels, *size))
            signals = self.sight.see_picture(shot.monotonic_ns, frame)
            if film:
                film.add_picture(at, frame, size, signals)

    def _release(self, how: Callable[[Film], None]) -> None:
        try:
            if self._film:
                how(self._film)
        except Exception as error:
            self._recover_from(error)

    def _recover_from(self, error: Exception) -> str:
        why = f"encoding failed with {error!r}"
        if not self._has_failed:
            log.error("%s: %s", self._pulse.topic, why, exc_info=error)
        self._has_failed = True
        if self._film:
            self._film.give_up_held(why)
        return why
