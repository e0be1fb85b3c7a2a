"""A run's progress on stderr: a bar with the time left on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hflow.cli.output import say
from hflow.progress import OnProgress, Progress
from hflow.units import format_duration

LINES_PER_STAGE = 100
LINE_INTERVAL_S = 5


@contextmanager
def progress_display() -> Iterator[OnProgress]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import progress as rich
    from rich.console import Console

    bars = rich.Progress(
        rich.TextColumn("{task.description:12}"),
        rich.BarColumn(),
        rich.TextColumn("{task.fields[count]}"),
        rich.TimeElapsedColumn(),
        rich.TextColumn("left"),
        rich.TimeRemainingColumn(),
        console=Console(stderr=True),
        speed_estimate_period=600,
        refresh_per_second=4,
        transient=True,
    )
    tasks: dict[str, rich.TaskID] = {}

    def update(now: Progress) -> None:
        count = f"{now.done:,}/{now.total:,}"
        if now.stage not in tasks:
            tasks[now.stage] = bars.add_task(now.stage, total=now.work_total, count=count)
            bars.advance(tasks[now.stage], 0)  # so that the first episode gives an estimate
        bars.update(tasks[now.stage], completed=now.work_done, count=count)

    with bars:
        yield update


class _Lines:
    """A line when a stage ends. A long stage also gets some on its way, with the time left."""

    def __init__(self) -> None:
        self._started: dict[str, float] = {}
        self._shown: dict[str, tuple[float, int]] = {}
        """The time and the count of each stage's last line."""

    def __call__(self, now: Progress) -> None:
        now_s = time.monotonic()
        elapsed_s = now_s - self._started.setdefault(now.stage, now_s)
        shown_s, shown = self._shown.setdefault(now.stage, (now_s, 0))
        is_due = (
            now_s - shown_s >= LINE_INTERVAL_S and now.done - shown >= now.total / LINES_PER_STAGE
        )
        if now.done and (is_due or now.done == now.total):
            self._shown[now.stage] = now_s, now.done
            line = f"{now.stage} {now.done:,}/{now.total:,}"
            if now.done < now.total and now.work_done:
                left_s = elapsed_s * (now.work_total / now.work_done - 1)
                line += f", {format_duration(left_s)} left"
            say(f"{line}  {now.latest}".rstrip())
        if now.done == now.total:  # a stage of that name may run again
            del self._started[now.stage], self._shown[now.stage]
