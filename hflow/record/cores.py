"""Cameras take turns on all cores but one, so that an overload cannot starve the control loop."""

import os
import threading
from collections import deque


class Cores:
    """A semaphore that serves in order, so that every camera gets its share."""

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
