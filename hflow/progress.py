"""How far a run, an export or a query has got."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Progress:
    stage: str
    """Such as "hashing", "refresh", "checks", "labels" or "enrichments"."""
    done: int
    total: int
    work_done: float
    work_total: float
    """In a unit that time is roughly proportional to."""
    latest: str = ""
    """The source that has just been finished."""


OnProgress = Callable[[Progress], None]


def each_in_order(
    stage: str,
    work: Callable[[Item], Result],
    items: Sequence[Item],
    threads: Executor,
    ahead: int,
    on_progress: OnProgress | None,
) -> Iterator[Result]:
    """`work` of each item. No more than `ahead` results are waiting or under way."""
    waiting: deque[Future[Result]] = deque()
    upcoming, total = iter(items), len(items)
    for done in range(total + 1):
        if on_progress:
            on_progress(Progress(stage, done, total, done, total))
        while len(waiting) < min(ahead, total - done):
            waiting.append(threads.submit(work, next(upcoming)))
        if waiting:
            yield waiting.popleft().result()
