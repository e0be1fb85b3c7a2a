"""The queue of takes that await a verdict, in front of the process that gives it."""

import signal
import subprocess
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from hflow.errors import UsageError
from hflow.ui.collect.attempts import Attempt
from hflow.ui.collect.processes import ChildProcess, LinkMessage, how_it_ended

STANDARD_ERROR = 2


class PipelineQueue:
    def __init__(
        self,
        workspace: str,
        pipeline: Path | None,
        post: Callable[[ChildProcess, LinkMessage], None],
    ) -> None:
        """What `post` is given is to come back through `hear`, on the caller's thread."""
        self._command = [sys.executable, "-P", "-m", "hflow.ui.collect.pipeline_process", workspace]
        self._command += [str(pipeline)] if pipeline else []
        self._post = post
        self._waiting: dict[Attempt, None] = {}
        self._in_hand: list[Attempt] = []
        self._unjudged: list[Attempt] = []
        """They are tried again with the next take, by when the pipeline may have been mended."""
        self._is_free = False
        self.trouble: str | None = None
        self.child: ChildProcess | None = self._start()

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._in_hand)

    @property
    def backlog(self) -> int:
        """How many takes the catalog does not have as they now are."""
        return len({*self._waiting, *self._in_hand, *self._unjudged})

    def submit(self, *attempts: Attempt) -> None:
        """Those that the pipeline failed on go with them."""
        for each in *attempts, *self._unjudged:
            each.is_being_judged, each.is_catalogued, self._waiting[each] = True, False, None
        self._unjudged = []

    def hand_over(self) -> None:
        if self._waiting and not self.child:
            try:
                self.child = self._start()
            except (UsageError, OSError) as error:
                self._do_without(f"its process cannot be started: {error}")
        if self._waiting and self.child and self._is_free:
            self._in_hand, self._waiting, self._is_free = [*self._waiting], {}, False
            self.child.send("judge", paths=[str(each.take.path) for each in self._in_hand])

    def hear(self, message: LinkMessage) -> None:
        self._is_free = message["kind"] == "judged"
        if self._is_free:
            self.trouble = message["trouble"]
            self._hand_back(set(message["catalogued"]))
        else:
            self._do_without(f"its process {how_it_ended(message['code'])}")

    def close(self) -> None:
        if self.child:
            self.child.interrupt(signal.SIGTERM)

    def _do_without(self, why: str) -> None:
        self.trouble, self.child = why, None
        self._in_hand, self._waiting = [*self._in_hand, *self._waiting], {}
        self._hand_back(())

    def _hand_back(self, catalogued: Collection[str]) -> None:
        for attempt in self._in_hand:
            if attempt not in self._waiting:
                attempt.is_being_judged = False
                attempt.is_catalogued = str(attempt.take.path) in catalogued
                if not attempt.is_catalogued and attempt.take.path.is_file():
                    self._unjudged.append(attempt)
        self._in_hand = []

    def _start(self) -> ChildProcess:
        # A group of its own spares it Ctrl-C. In a session of its own, Linux would ignore its nice.
        options = {"stdin": subprocess.DEVNULL, "stdout": STANDARD_ERROR, "process_group": 0}
        return ChildProcess(self._command, self._post, **options)
