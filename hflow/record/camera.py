"""A camera's stream, and the thread that measures and encodes its frames."""

import math
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hflow.container import Channel
from hflow.episode.camera import VIDEO_SCHEMA
from hflow.errors import DecodeError
from hflow.record.camera_encoder import CameraEncoder
from hflow.record.frames import FrameCopy, as_array, as_rgb
from hflow.record.health import Alert, StreamHealth, log
from hflow.record.picture_faults import FAULTS, PictureMonitor
from hflow.record.streams import LoggedStream
from hflow.record.writer import MOST_WAITING_BYTES, StreamBuffer
from hflow.units import SECOND
from hflow.video.pixels import Converter, padded_to_even
from hflow.video.records import Envelope
from hflow.video.settings import Encoding
from hflow.video.stills import StillDecoder
from hflow.video.thumbnails import to_jpeg

SAMPLE_EVERY_NS = SECOND // 12
"""Between takes, most frames are only counted."""
BEHIND_NS = SECOND // 2
"""Once frames wait longer, one is let in for each that is done. The rest are not even copied."""
LONGEST_WAIT_NS = 2 * SECOND
BACKLOG_FRAMES = 3
IDLE_S = 0.1
PREVIEW_WIDTH = 640
OVERLOADED = "the encoder does not keep up"


class CoreSemaphore:
    """Cameras take turns on all cores but one, so that an overload cannot starve the control loop.

    It is a semaphore that serves in order, so that every camera gets its share.
    """

    def __init__(self) -> None:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        self._free = max((usable or os.cpu_count() or 1) - 1, 1)
        self._waiting: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            self._waiting.append(turn := threading.Event())
        turn.wait()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._free += 1


class QueuedFrame(NamedTuple):
    copy: FrameCopy
    buffer: StreamBuffer | None
    monotonic_ns: int
    sequence: int
    stamp_ns: int | None


class CameraStream(LoggedStream):
    """A recorder's camera. Colour and grey pictures are stored as H.264, and depth exactly."""

    def __init__(
        self, topic: str, rate_hz: float | None, bgr: bool, encoding: Encoding, cores: CoreSemaphore
    ) -> None:
        super().__init__(Channel(topic, "protobuf", VIDEO_SCHEMA), "camera", rate_hz)
        self._bgr = bool(bgr)
        self._latest: QueuedFrame | None = None
        self._worker = _CameraWorker(self._health, encoding, cores)

    def log(self, frame: ArrayLike | bytes, *, stamp_ns: int | None = None) -> None:
        """Log a `frame` as an array, or as JPEG or PNG bytes. `stamp_ns` is its capture time."""
        array, stamp = as_array(self.topic, frame), self._checked_stamp(stamp_ns)
        buffer, now_ns = self._buffer, self._health.note_log_call()
        if not buffer and self._latest and now_ns - self._latest.monotonic_ns < SAMPLE_EVERY_NS:
            return
        if self._worker.has_room(array.nbytes):
            joins_backlog = self._worker.inbox.qsize() >= BACKLOG_FRAMES
            copy = FrameCopy.of(array, bgr=self._bgr, joins_backlog=joins_backlog)
            queued = self._latest = QueuedFrame(copy, buffer, now_ns, self._health.logged, stamp)
            self._worker.inbox.put(queued)
        elif buffer:
            buffer.drop(OVERLOADED)

    def _end(self) -> None:
        self._buffer = None
        if self._last_buffer:
            self._worker.inbox.put(self._last_buffer)

    def _close(self) -> None:
        self._worker.inbox.put(None)
        self._worker.thread.join()

    def _preview(self) -> bytes | None:
        with suppress(DecodeError):
            pixels = self._latest.copy.pixels(StillDecoder()) if self._latest else None
            return None if pixels is None else to_jpeg(as_rgb(pixels), PREVIEW_WIDTH)
        return None

    def _alerts(self) -> Iterator[Alert]:
        yield from super()._alerts()
        if (seen := self._worker.monitor.fault) and not self._health.is_silent:
            yield self._health.alert(seen, FAULTS[seen])


class _CameraWorker:
    """Whatever goes wrong with a frame costs that frame, and the thread goes on."""

    def __init__(self, health: StreamHealth, encoding: Encoding, cores: CoreSemaphore) -> None:
        self.inbox: queue.SimpleQueue[QueuedFrame | StreamBuffer | None] = queue.SimpleQueue()
        """Frames, a buffer when its take has ended, and at last None."""
        self.monitor = PictureMonitor()
        self.thread = threading.Thread(target=self._run, name=f"hflow {health.topic}", daemon=True)
        self._health, self._encoding, self._cores = health, encoding, cores
        self._decoder, self._converter = StillDecoder(), Converter()
        self._encoder: CameraEncoder | None = None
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
                    case QueuedFrame() as queued:
                        self._process(queued)
                    case StreamBuffer() as buffer:
                        self._release(CameraEncoder.release)
                        self._encoder = None
                        buffer.ended.set()
                    case None:
                        return
            self._release(CameraEncoder.release_overdue)

    def _process(self, queued: QueuedFrame) -> None:
        buffer = queued.buffer if queued.buffer and not queued.buffer.ended.is_set() else None
        if buffer and not self._encoder:
            self._encoder = CameraEncoder(buffer, self._encoding)
        waited_ns = time.monotonic_ns() - queued.monotonic_ns
        self._most_waiting = self.inbox.qsize() + 1 if waited_ns > BEHIND_NS else math.inf
        if waited_ns > LONGEST_WAIT_NS:
            if buffer:
                buffer.drop(OVERLOADED)
            return
        try:
            with self._cores:
                self._measure_and_encode(queued, self._encoder if buffer else None)
        except Exception as error:
            why = str(error) if isinstance(error, DecodeError) else self._recover_from(error)
            if buffer:
                buffer.drop(why)
            else:
                self._health.note_drop(why)

    def _measure_and_encode(self, queued: QueuedFrame, encoder: CameraEncoder | None) -> None:
        time_ns = queued.monotonic_ns + (encoder.buffer.epoch_ns if encoder else 0)
        stamp_ns = time_ns if queued.stamp_ns is None else queued.stamp_ns
        at = Envelope(time_ns, time_ns, queued.sequence, stamp_ns, "")
        pixels = queued.copy.pixels(self._decoder)
        if isinstance(pixels, np.ndarray):
            self.monitor.add_depth(queued.monotonic_ns, pixels)
            if encoder:
                encoder.add_depth(at, pixels)
        else:
            size = pixels.width, pixels.height
            frame = padded_to_even(self._converter.to_yuv420(pixels, *size))
            signals = self.monitor.add_picture(queued.monotonic_ns, frame)
            if encoder:
                encoder.add_picture(at, frame, size, signals)

    def _release(self, how: Callable[[CameraEncoder], None]) -> None:
        try:
            if self._encoder:
                how(self._encoder)
        except Exception as error:
            self._recover_from(error)

    def _recover_from(self, error: Exception) -> str:
        why = f"encoding failed with {error!r}"
        if not self._has_failed:
            log.error("%s: %s", self._health.topic, why, exc_info=error)
        self._has_failed = True
        if self._encoder:
            self._encoder.give_up_held(why)
        return why
