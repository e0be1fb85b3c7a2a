"""One stream's part of one take: the messages that wait to be written, and those lost."""

import threading
from collections import deque
from typing import NamedTuple

from hflow.container import Channel
from hflow.record.health import Alert, Code, Pulse

MOST_WAITING_BYTES = 256 << 20
"""For each stream."""
BYTES_PER_ENTRY = 256
"""What Python needs to hold a message, besides its payload."""


class Entry(NamedTuple):
    sequence: int
    time_ns: int
    payload: bytes


class Track:
    def __init__(self, pulse: Pulse, channel: Channel, epoch_ns: int) -> None:
        self.pulse = pulse
        self.channel = channel
        """A camera replaces it before its first message, when it knows what its pictures are."""
        self.epoch_ns = epoch_ns
        """What turns the monotonic clock into log time."""
        self.waiting: deque[Entry] = deque()
        self.dropped = 0
        self.events: dict[Code, Alert] = {}
        """The first of each kind. Those of a take's last moments are seen by no look for alerts."""
        self.ended = threading.Event()
        """Set when no more messages will come."""
        self._lock = threading.RLock()

    def has_room(self, size_bytes: int) -> bool:
        """For one more message of this size. If not, it is counted as dropped."""
        if len(self.waiting) * (size_bytes + BYTES_PER_ENTRY) < MOST_WAITING_BYTES:
            return True
        self.drop("the disk does not keep up")
        return False

    def drop(self, why: str, count: int = 1) -> None:
        if count:
            with self._lock:
                self.dropped += count
            self.note(self.pulse.note_drop(why))

    def note(self, alert: Alert) -> None:
        self.events.setdefault(alert["code"], alert)

    def take_waiting(self, most: int) -> list[Entry]:
        return [self.waiting.popleft() for _ in range(min(len(self.waiting), most))]
