"""How a stream is doing, and what is wrong with it. Times here are of the monotonic clock."""

import itertools
import logging
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from typing import Literal, TypedDict

from hflow.units import MILLISECOND, SECOND

PATIENCE_NS = SECOND // 2
"""How long a fault lasts before it is an alert. The default gates allow one 0.9 s."""
STALL_PERIODS = 3
START_UP_NS = 2 * SECOND
"""For a stream's first message, while its device is being opened."""
RATE_WINDOW_NS = 2 * SECOND
SLOW_RATIO = 0.8
INTERVALS_SHOWN = 60
TIMES_KEPT = 4096

log = logging.getLogger("hflow.record")

Code = Literal[
    "stalled", "slow", "black", "frozen", "resized", "dropping", "disk_low", "write_failed"
]


class Alert(TypedDict):
    """A recorder's alert as a dict, with a `code` such as "stalled" and a `message` in words."""

    topic: str | None
    """The stream that it is about. None for the disk."""
    code: Code
    message: str


class StreamDiagnostics(TypedDict):
    """How the recorder's stream on `topic` is doing, as a dict.

    `kind` is "camera", "joints" or "values". `rate_hz` is its recent rate, and `target_hz` the
    declared one. `logged` and `dropped` count messages since the last `start`. `silent_s` is the
    time since the last message, and `intervals_ms` has the recent times between messages.
    """

    topic: str
    kind: str
    target_hz: float | None
    rate_hz: float
    logged: int
    dropped: int
    silent_s: float
    intervals_ms: list[float]


class Diagnostics(TypedDict):
    """How a recorder is doing, as a dict.

    `recording` says whether an episode is open, and `elapsed_s` for how long. `streams` describes
    each stream, and `alerts` lists the alerts that are up.
    """

    recording: bool
    elapsed_s: float | None
    streams: list[StreamDiagnostics]
    alerts: list[Alert]


class StreamHealth:
    """When a stream was logged to, and what that says about it."""

    def __init__(self, topic: str, kind: str, target_hz: float | None) -> None:
        self.topic, self.kind, self.target_hz = topic, kind, target_hz
        self.logged = 0
        self._stall_ns = max(PATIENCE_NS, STALL_PERIODS * SECOND / target_hz) if target_hz else None
        self._latest_ns = time.monotonic_ns()
        self._excused_until_ns = self._latest_ns + START_UP_NS
        self._times_ns: deque[int] = deque(maxlen=TIMES_KEPT)
        self._running_since_ns: int | None = None
        self._events: dict[Code, Alert] = {}
        self._lock = threading.RLock()  # among the threads that log to this stream

    def note_log_call(self) -> int:
        """Note a log call. Returns its time, which is later than the last."""
        with self._lock:
            now_ns = max(time.monotonic_ns(), self._latest_ns + 1)
            if self._running_since_ns is None or self._is_stall(now_ns - self._latest_ns):
                self._running_since_ns = now_ns
            self._latest_ns = now_ns
            self._times_ns.append(now_ns)
            self.logged += 1
        return now_ns

    @property
    def is_silent(self) -> bool:
        return self._is_stall(time.monotonic_ns() - self._latest_ns)

    def alert(self, code: Code, what: str) -> Alert:
        return Alert(topic=self.topic, code=code, message=f"{self.topic} {what}")

    def note(self, code: Code, what: str) -> Alert:
        """Something that happened once, for the next look at `alerts`."""
        alert = self._events[code] = self.alert(code, what)
        return alert

    def note_drop(self, why: str) -> Alert:
        return self.note("dropping", f"is dropping messages: {why}")

    def restart(self) -> None:
        """A take begins. A stream that runs only in takes gets time for its first message."""
        self.logged, self._events = 0, {}
        self._excused_until_ns = time.monotonic_ns() + round(self._stall_ns or 0)

    def alerts(self) -> Iterator[Alert]:
        now_ns, events = time.monotonic_ns(), self._events
        silent_ns, since_ns = now_ns - self._latest_ns, self._running_since_ns or now_ns
        if self._is_stall(silent_ns):
            if now_ns >= self._excused_until_ns:
                silence = f"nothing was logged for {silent_ns / SECOND:.1f} s"
                yield self.alert("stalled", f"has stalled: {silence}")
        elif self.target_hz and now_ns - since_ns >= RATE_WINDOW_NS:
            rate_hz = self._rate_hz(now_ns)
            if 0 < rate_hz < SLOW_RATIO * self.target_hz:
                yield self.alert("slow", f"is slow: {rate_hz:.3g} Hz instead of {self.target_hz:g}")
        while events:
            yield events.popitem()[1]

    def diagnostics(self, dropped: int) -> StreamDiagnostics:
        now_ns = time.monotonic_ns()
        recent_ns = list(self._times_ns)[-1 - INTERVALS_SHOWN :]
        return {
            "topic": self.topic,
            "kind": self.kind,
            "target_hz": self.target_hz,
            "rate_hz": round(self._rate_hz(now_ns), 2),
            "logged": self.logged,
            "dropped": dropped,
            "silent_s": round(max(now_ns - self._latest_ns, 0) / SECOND, 3),
            "intervals_ms": [
                round((after - before) / MILLISECOND, 2)
                for before, after in itertools.pairwise(recent_ns)
            ],
        }

    def _is_stall(self, silent_ns: int) -> bool:
        return self._stall_ns is not None and silent_ns > self._stall_ns

    def _rate_hz(self, now_ns: int) -> float:
        """Over the last seconds or periods, but not across a stall."""
        window_ns = max(RATE_WINDOW_NS, self._stall_ns or 0)
        times_ns = list(self._times_ns)
        first = bisect_left(times_ns, max(now_ns - window_ns, self._running_since_ns or 0))
        if len(times_ns) - first < 2 or self._is_stall(now_ns - times_ns[-1]):
            return 0.0
        return (len(times_ns) - first - 1) * SECOND / (times_ns[-1] - times_ns[first])
