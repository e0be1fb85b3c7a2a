"""`Recorder`: streams that are logged to all the time, and takes that are cut from them."""

import atexit
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Self, TypeVar

from hflow.errors import NotFoundError, StoreError, UsageError, choices
from hflow.record.alerts import AlertMonitor, disk_alerts
from hflow.record.camera import CameraStream, CoreSemaphore
from hflow.record.health import Alert, Diagnostics
from hflow.record.streams import JointStream, LoggedStream, ValueStream
from hflow.record.take import Take, cannot_write, merged, new_folder, plain, time_name
from hflow.record.writer import TakeWriter
from hflow.store import local_path
from hflow.store.disk import make_folder
from hflow.video.pyav import require_current_pyav
from hflow.video.settings import Encoding

if TYPE_CHECKING:
    from hflow.record.live import LiveView

S = TypeVar("S", bound=LoggedStream)


class Recorder:
    """Records what a control loop logs, as one MCAP file for each episode in `folder`.

    Any thread may call it. `metadata` goes with every episode, and `encoding` sets how video is
    encoded. `on_alert` is called, on a thread of the recorder's, when an alert goes up.
    `foxglove_port` serves a live view on loopback, where 0 takes a free port. See
    docs/recording.md.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        metadata: Mapping[str, object] | None = None,
        encoding: Encoding | None = None,
        on_alert: Callable[[Alert], object] | None = None,
        foxglove_port: int | None = None,
    ) -> None:
        require_current_pyav("Recording")
        self.folder = local_path(folder)
        self._metadata = {"session": time_name(), **merged(metadata or {})}
        self._encoding, self._cores = encoding or Encoding(), CoreSemaphore()
        self._streams: dict[str, LoggedStream] = {}
        self._writer: TakeWriter | None = None
        self._stopping: TakeWriter | None = None
        self._is_closed, self._pid = False, os.getpid()
        self._lock = threading.RLock()  # which no log call takes
        try:
            make_folder(self.folder)
        except OSError as error:
            raise cannot_write(self.folder, error) from error
        self._view: LiveView | None = None
        if foxglove_port is not None:
            from hflow.record import live

            self._view = live.LiveView(foxglove_port, self.diagnostics)
        self._alert_monitor = AlertMonitor(self._look, on_alert)
        atexit.register(self.close)

    def camera(self, topic: str, *, rate_hz: float | None, bgr: bool = False) -> CameraStream:
        """Declare a colour, grey or depth camera on `topic`, and return the stream to log to.

        `rate_hz` is the rate that you expect, and None turns the alerts about it off. `bgr` is for
        arrays in OpenCV's order of colours.
        """
        return self._declare(
            topic, lambda: CameraStream(topic, rate_hz, bgr, self._encoding, self._cores)
        )

    def joints(self, topic: str, names: Iterable[str], *, rate_hz: float | None) -> JointStream:
        """Declare joints with these `names` on `topic`, and return the stream to log to.

        They are states, or commands if the topic says so, as "/joint_commands" does. `rate_hz` is
        as for `camera`.
        """
        return self._declare(topic, lambda: JointStream(topic, names, rate_hz))

    def values(self, topic: str, *, rate_hz: float | None = None) -> ValueStream:
        """Declare a `topic` of anything else, such as forces, poses, rewards or events.

        Returns the stream to log to. `rate_hz` is as for `camera`.
        """
        return self._declare(topic, lambda: ValueStream(topic, rate_hz))

    @property
    def take(self) -> Take | None:
        """The episode that is being recorded, or None between episodes."""
        writer = self._writer
        return writer.take if writer else None

    @property
    def foxglove_url(self) -> str | None:
        """The address of the live view, or None if there is none."""
        return self._view.url if self._view else None

    def start(self, /, task: str | None = None, **metadata: object) -> Take:
        """Begin an episode of a `task`, with further `metadata` such as `instruction`.

        The metadata is on disk when this returns.
        """
        with self._lock:
            self._require_open()
            if self._writer:
                raise UsageError(f"{self._writer.take.path} is being recorded. Call stop() first.")
            fields = merged(self._metadata, merged({"task": task}), metadata)
            writer = self._writer = self._open_take(fields)
            for stream in self._streams.values():
                stream._begin(writer)
            return writer.take

    def stop(self, /, **metadata: object) -> Take:
        """End the episode, with more `metadata` such as `success`. Returns once it is on disk."""
        closing = plain(metadata)  # what cannot be stored is refused while the take is open
        with self._lock:
            if not (writer := self._writer):
                raise UsageError("no episode is being recorded. Call start() first.")
            for stream in self._streams.values():
                stream._end()
            writer.stop(closing)
            self._writer, self._stopping = None, writer  # before this, `close` would stop it again
            writer.wait()
        if writer.failure:
            raise writer.failure
        return writer.take

    def diagnostics(self) -> Diagnostics:
        """How each stream is doing now, and the alerts that are up, as data that JSON can hold."""
        writer = self._writer
        return {
            "recording": writer is not None,
            "elapsed_s": round(writer.elapsed_s, 3) if writer else None,
            "streams": [stream._diagnostics() for stream in self._streams.values()],
            "alerts": self._alert_monitor.alerts,
        }

    def preview(self, topic: str) -> bytes | None:
        """The latest frame of the camera `topic` as a JPEG, or None if there is none yet."""
        cameras = {name: s for name, s in self._streams.items() if isinstance(s, CameraStream)}
        if topic not in cameras:
            raise NotFoundError(f"there is no camera {topic!r}. {choices(topic, cameras)}")
        return cameras[topic]._preview()

    def close(self) -> None:
        """Stop the threads. An episode that is still open is kept, and marked `interrupted`."""
        if os.getpid() != self._pid:  # a forked child is exiting, and the file is its parent's
            return
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            atexit.unregister(self.close)
            try:
                if self._writer:
                    self.stop(interrupted=True)
                elif self._stopping:
                    self._stopping.wait()
            finally:
                self._alert_monitor.close()
                if self._view:
                    self._view.close()
                for stream in self._streams.values():
                    stream._close()

    def __enter__(self) -> Self:
        """Use the recorder in a `with` block, which closes it."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._is_closed:
            raise UsageError("the recorder is closed. Make a new one.")

    def _declare(self, topic: str, make: Callable[[], S]) -> S:
        with self._lock:
            self._require_open()
            if topic in self._streams:
                raise UsageError(f"{topic} is declared already. Give each stream its own topic.")
            stream = make()
            self._streams = {**self._streams, topic: stream}  # other threads read it unlocked
            if self._writer:
                stream._begin(self._writer)
            if self._view:
                self._view.add(stream)
            return stream

    def _open_take(self, metadata: Mapping[str, object]) -> TakeWriter:
        folder = None
        try:
            folder = new_folder(self.folder, metadata)
            return TakeWriter(Take(folder / f"{folder.name}.mcap"), metadata)
        except (OSError, StoreError) as error:
            if folder:  # it is new, and holds no message
                shutil.rmtree(folder, ignore_errors=True)
            if isinstance(error, OSError):
                raise cannot_write(folder or self.folder, error) from error
            raise

    def _look(self) -> tuple[Take | None, list[Alert]]:
        writer = self._writer
        alerts = [alert for stream in self._streams.values() for alert in stream._alerts()]
        if writer and writer.failure:
            alerts.append(Alert(topic=None, code="write_failed", message=str(writer.failure)))
        return writer.take if writer else None, [*alerts, *disk_alerts(self.folder)]
