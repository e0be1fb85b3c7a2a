"""Run one episode's tasks on as many cores as are free. Codecs let go of the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

Cores = Callable[[], int]
"""Says how many may be used just now. It grows as the rest of a run comes to its end."""
Outcome = TypeVar("Outcome")

MOST_THREADS = 8
"""More would only wait for the interpreter's lock."""
ASKING_INTERVAL_S = 0.1


def in_order(tasks: Iterable[Callable[[], Outcome]], cores: Cores | None) -> Iterator[Outcome]:
    """What the tasks return. With no `cores` they run in the caller's thread."""
    if cores is None:
        yield from (task() for task in tasks)
        return
    waiting = deque(tasks)
    started: deque[Future[Outcome]] = deque()
    running: set[Future[Outcome]] = set()
    with ThreadPoolExecutor(MOST_THREADS) as threads:
        while waiting or started:
            while waiting and len(running) < min(cores(), MOST_THREADS):
                started.append(threads.submit(waiting.popleft()))
                running.add(started[-1])
            while started and started[0].done():
                yield started.popleft().result()
            running = wait(running, ASKING_INTERVAL_S, FIRST_COMPLETED).not_done
