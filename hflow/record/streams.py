"""What a control loop logs to. A message is put into its final form at once, which copies it."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hflow.container import Channel, Schema
from hflow.episode import cdr
from hflow.errors import UsageError
from hflow.record.health import Alert, StreamDiagnostics, StreamHealth
from hflow.record.json_values import as_json
from hflow.record.writer import QueuedMessage, StreamBuffer, TakeWriter
from hflow.units import SECOND

JointValues = ArrayLike | Mapping[str, float]
VALUES = Schema("hflow.Values", "jsonschema", b'{"type":"object"}')
LATEST_STAMP_NS = 2**31 * SECOND
_NOTHING = np.empty(0)


class LoggedStream:
    """The methods with an underscore are for the recorder."""

    def __init__(self, channel: Channel, kind: str, rate_hz: float | None) -> None:
        if not isinstance(channel.topic, str) or not (
            channel.topic and channel.topic.isprintable()
        ):
            raise UsageError(f"{channel.topic!r} is no topic. Give a name such as '/joint_states'.")
        if rate_hz is not None and (isinstance(rate_hz, str) or not 0 < rate_hz < math.inf):
            raise UsageError(
                f"{channel.topic}: rate_hz is {rate_hz!r}. Give a number above 0, or None."
            )
        self.topic = channel.topic
        """The topic on which the stream is recorded."""
        self._channel = channel
        self._health = StreamHealth(
            channel.topic, kind, None if rate_hz is None else float(rate_hz)
        )
        self._buffer: StreamBuffer | None = None
        self._last_buffer: StreamBuffer | None = None
        self._viewer: deque[QueuedMessage] | None = None

    def _begin(self, writer: TakeWriter) -> None:
        self._health.restart()
        self._buffer = self._last_buffer = writer.add_buffer(self._health, self._channel)

    def _end(self) -> None:
        self._buffer = None
        if self._last_buffer:
            self._last_buffer.ended.set()

    def _close(self) -> None:
        """Nothing more will be recorded."""

    def _alerts(self) -> Iterator[Alert]:
        return self._health.alerts()

    def _diagnostics(self) -> StreamDiagnostics:
        return self._health.diagnostics(self._last_buffer.dropped if self._last_buffer else 0)

    def _log(self, payload_at: Callable[[int], bytes]) -> None:
        buffer, viewer, now_ns = self._buffer, self._viewer, self._health.note_log_call()
        if buffer is None and viewer is None:
            return
        time_ns = now_ns + buffer.epoch_ns if buffer else time.time_ns()
        entry = QueuedMessage(self._health.logged, time_ns, payload_at(time_ns))
        if buffer and buffer.has_room(len(entry.payload)):
            buffer.waiting.append(entry)
        if viewer is not None:
            viewer.append(entry)

    def _checked_stamp(self, stamp_ns: int | None) -> int | None:
        if stamp_ns is None:
            return None
        if not isinstance(stamp_ns, int | np.integer) or not 0 <= stamp_ns < LATEST_STAMP_NS:
            raise UsageError(f"{self.topic}: stamp_ns is {stamp_ns!r}. Give whole nanoseconds.")
        return int(stamp_ns)


class JointStream(LoggedStream):
    """A recorder's states or commands of the joints in `names`, as `sensor_msgs/JointState`."""

    def __init__(self, topic: str, names: Iterable[str], rate_hz: float | None) -> None:
        super().__init__(Channel(topic, "cdr", cdr.JOINT_STATE), "joints", rate_hz)
        self.names = () if isinstance(names, str) else tuple(names)
        named = {name for name in self.names if name and isinstance(name, str)}
        if not named or len(named) < len(self.names):
            raise UsageError(f"{topic}: names is {names!r}. Give a distinct name for each joint.")
        self._listed = cdr.name_list(self.names)

    def log(
        self,
        position: JointValues | None,
        velocity: JointValues | None = None,
        effort: JointValues | None = None,
        *,
        stamp_ns: int | None = None,
    ) -> None:
        """Log a `position`, and optionally a `velocity` and an `effort`, for every joint.

        Each is in the order of `names`, or a dict by name. `stamp_ns` is the capture time.
        """
        columns = [self._column(values) for values in (position, velocity, effort)]
        stamp = self._checked_stamp(stamp_ns)
        self._log(
            lambda now: cdr.joint_state(now if stamp is None else stamp, self._listed, columns)
        )

    def _column(self, values: JointValues | None) -> NDArray[Any]:
        if values is None:
            return _NOTHING
        try:
            in_order = [values[n] for n in self.names] if isinstance(values, Mapping) else values
            return np.asarray(in_order, "<f8").reshape(len(self.names))
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(
                f"{self.topic} takes a number for each of {', '.join(self.names)}, not {values!r}"
            ) from error


class ValueStream(LoggedStream):
    """A recorder's stream of anything but pictures and joints, stored as JSON."""

    def __init__(self, topic: str, rate_hz: float | None) -> None:
        super().__init__(Channel(topic, "json", VALUES), "values", rate_hz)

    def log(self, value: object) -> None:
        """Log a `value`. A dict's keys become fields, and anything else is the field "value"."""
        payload = as_json(value, f"the value for {self.topic}")
        if not payload.startswith(b"{"):
            payload = b'{"value":%s}' % payload
        self._log(lambda _: payload)
