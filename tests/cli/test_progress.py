"""Progress where stderr is no terminal, as in a log."""

from types import SimpleNamespace

import pytest

from hflow.cli import progress
from hflow.progress import Progress


@pytest.mark.parametrize(
    ("total", "each_s", "shown"),
    [(50, 0.01, [50]), (12, 1, [5, 10, 12]), (1000, 60, range(10, 1001, 10))],
)
def test_lines_are_few_and_seconds_apart(monkeypatch, capsys, total, each_s, shown):
    clock = SimpleNamespace()
    monkeypatch.setattr(progress, "time", clock)
    with progress.progress_display() as display:
        for done in range(total + 1):
            clock.monotonic = lambda done=done: done * each_s
            display(Progress("checks", done, total, done, total, "take.mcap"))
    counts = [line.split()[1].rstrip(",") for line in capsys.readouterr().err.splitlines()]
    assert counts == [f"{done:,}/{total:,}" for done in shown]
