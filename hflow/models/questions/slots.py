"""A limit on requests that all the workers of a machine share. A dead worker's slot is freed."""

import fcntl
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hflow.steps.identity import digest
from hflow.store.scratch import cache_folder

LONGEST_PAUSE_S = 0.05


@contextmanager
def slot(server: str, slots: int) -> Iterator[None]:
    """Wait for one of the server's slots, and hold it."""
    folder = cache_folder() / "slots" / digest(server)
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        for number in range(slots):
            with (folder / str(number)).open("a") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield
                return
        time.sleep(random.uniform(0, LONGEST_PAUSE_S))
