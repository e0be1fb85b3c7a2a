"""One rig's script, pipeline queue and session, under one lock and moved on by one thread.

Another thread keeps the session's takes as the catalog has them. The catalog is never read or
written under the lock, so a slow one holds up neither the timer nor the script.
"""

import logging
import queue
import shlex
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hflow.errors import HflowError, UsageError
from hflow.store import local_path, locate
from hflow.ui.collect.attempts import Attempt, as_spelled_in, attempts_at, earlier_takes
from hflow.ui.collect.catalog_entries import CatalogEntries
from hflow.ui.collect.pipeline_queue import PipelineQueue
from hflow.ui.collect.plan import Settings, read_plan, trials_of
from hflow.ui.collect.processes import ChildProcess, LinkMessage
from hflow.ui.collect.script import Command, Script, command_of
from hflow.ui.collect.session import Session
from hflow.units import plural
from hflow.workspace.arguments import PathLike

TICK_S = 0.02
REFRESH_S = 0.5
LAST_VERDICTS_S = 30.0
LAST_SETTINGS = ".collect.json"

log = logging.getLogger("hflow.ui")


class Setup:
    """What `hflow ui` was told, checked before anything is made or started."""

    def __init__(
        self,
        script: Command,
        plan: PathLike | None,
        pipeline: PathLike | None,
        encoding: str | None,
    ) -> None:
        self.command = command_of(script)
        self.plan = read_plan(locate(plan), encoding) if plan else []
        self.pipeline = local_path(pipeline) if pipeline else None
        if self.pipeline and not self.pipeline.is_file():
            raise UsageError(f"{self.pipeline}: there is no such file. Make one with `hflow init`.")


class Station:
    def __init__(self, workspace: str, setup: Setup, author: str) -> None:
        self._workspace, self.plan = workspace, setup.plan
        self.settings = Settings(follows_plan=bool(self.plan))
        self.session: Session | None = None
        self.lock = threading.Lock()
        self._restarting = threading.Lock()
        self.catalog_trouble: str | None = None
        self._entries = CatalogEntries(workspace, author)
        self._using_catalog = threading.RLock()
        """It is taken before `lock`, never after."""
        self._closed = threading.Event()
        self._inbox: queue.SimpleQueue[tuple[ChildProcess, LinkMessage] | None] = (
            queue.SimpleQueue()
        )
        self.script = Script(setup.command, self._post)
        self.verdicts = PipelineQueue(workspace, setup.pipeline, self._post_verdicts)
        self._moving = threading.Thread(target=self._move_on, daemon=True)
        self._moving.start()
        self._following = threading.Thread(target=self._follow_catalog, daemon=True)
        self._following.start()

    def begin(self, settings: Settings) -> None:
        """Takes that the dataset already has count, so this also goes on with an earlier day's."""
        with self._using_catalog:
            with self.lock:
                folder = self._folder_for_a_session()
            takes = earlier_takes(folder, settings.dataset)
            settings = as_spelled_in(takes, settings)
            trials = trials_of(settings, self.plan)
            earlier = list(attempts_at(trials, takes))
            self._refresh(earlier)
            with self.lock:
                self._folder_for_a_session()
                self.settings = settings
                self.session = Session(
                    settings, trials, earlier, self.script, self.verdicts.submit, time.monotonic
                )
        with suppress(OSError):  # it only saves typing
            (folder / LAST_SETTINGS).write_text(settings.model_dump_json(), "utf-8")

    @contextmanager
    def in_session(self) -> Iterator[Session]:
        """Labels that stand in the way of what was done to it are withdrawn afterwards."""
        with self.lock:
            if not (session := self.session):
                raise UsageError("No session has been started.")
        try:
            with self.lock:
                yield session
        finally:
            self._relabel(session)

    def retry_pipeline(self) -> None:
        with self.lock:
            self.verdicts.submit()

    def leave_session(self) -> None:
        with self.lock:
            if self.session and not self.session.is_running:
                self.session = None

    def restart_script(self) -> None:
        with self._restarting:
            if not self._moving.is_alive():
                raise UsageError("hflow ui is stopping.")
            if not self.script.trouble:
                raise UsageError(f"{self.script.name} is running.")
            self._end_script()
            with self.lock:
                self.script.launch()

    def close(self) -> None:
        """A take that is running is closed, and marked as discarded."""
        with self._restarting:
            with self.lock:
                if self.session:
                    self.session.stop()
            self._end_script()
            self._await_verdicts()
            self._inbox.put(None)
            self._moving.join()
            self.verdicts.close()
            self._closed.set()
            self._following.join()

    def _folder_for_a_session(self) -> Path:
        if self.session and self.session.is_running:
            raise UsageError("A session is running. Stop it first.")
        if not self.script.is_ready() or not self.script.folder:
            raise UsageError(f"{self.script.name} is not ready.")
        return self.script.folder

    def _follow_catalog(self) -> None:
        while not self._closed.wait(REFRESH_S):
            self._refresh_session()

    def _refresh_session(self) -> None:
        with self._using_catalog:
            with self.lock:
                attempts = list(self.session.attempts) if self.session else []
            self._refresh(attempts)

    def _refresh(self, attempts: Sequence[Attempt]) -> None:
        """If the catalog cannot be read, recording goes on with what it said last."""
        paths, trouble = [each.take.path for each in attempts], None
        try:
            missing = {path for path in paths if not path.is_file()}
            entries = self._entries.of(paths)
        except (HflowError, OSError) as error:
            trouble = str(error)
        with self.lock:
            self.catalog_trouble = trouble
            for each in () if trouble else attempts:
                each.entry, was_missing = entries.get(each.take.path), each.is_missing
                each.is_missing = each.take.path in missing
                if was_missing and not each.is_missing:
                    self.verdicts.submit(each)
            if self.session:
                self.session.on_takes_changed()

    def _relabel(self, session: Session) -> None:
        with self.lock:
            wanted = {each: dict(each.relabelling) for each in session.attempts if each.relabelling}
        if not wanted:
            return
        with self._using_catalog:
            try:
                entries = self._entries.of([each.take.path for each in session.attempts])
                for attempt, labels in wanted.items():
                    if entry := entries.get(attempt.take.path):
                        self._entries.relabel(entry, labels)
            finally:
                self._refresh_session()
                with self.lock:
                    for attempt in wanted:
                        attempt.relabelling = {}
                    session.on_takes_changed()

    def _end_script(self) -> None:
        self.script.child.end()
        while self.script.state != "ended" and self._moving.is_alive():  # for its last messages
            time.sleep(TICK_S)

    def _await_verdicts(self) -> None:
        """Or a take that was discarded a moment ago would stay `ok`, and could reach a manifest."""
        deadline_s = time.monotonic() + LAST_VERDICTS_S
        if self._judge_is_busy():
            log.warning("Waiting for the pipeline to finish. Ctrl-C skips that.")
        with suppress(KeyboardInterrupt):
            while self._judge_is_busy() and time.monotonic() < deadline_s:
                time.sleep(TICK_S)
        with self.lock:
            if self.verdicts.backlog:
                words = ["hflow", "run", str(self.script.folder), "-w", self._workspace]
                takes = plural(self.verdicts.backlog, "take")
                log.warning("The catalog is behind on %s. Run: %s", takes, shlex.join(words))

    def _judge_is_busy(self) -> bool:
        with self.lock:
            return self.verdicts.is_busy

    def _post(self, sender: ChildProcess, message: LinkMessage) -> None:
        self._inbox.put((sender, message))

    def _post_verdicts(self, sender: ChildProcess, message: LinkMessage) -> None:
        """A take stays in the queue until its verdict has been read."""
        self._refresh_session()
        self._post(sender, message)

    def _move_on(self) -> None:
        while True:
            try:
                if not (letter := self._inbox.get(timeout=TICK_S)):
                    return
            except queue.Empty:
                letter = None
            with self.lock:
                try:
                    self._step(letter)
                except HflowError as error:  # a sidecar on a full disk
                    if self.session:
                        self.session.on_failure(str(error))

    def _step(self, letter: tuple[ChildProcess, LinkMessage] | None) -> None:
        if letter and letter[0] is self.verdicts.child:
            self.verdicts.hear(letter[1])
            if self.session:
                self.session.on_takes_changed()
        elif letter and letter[0] is self.script.child:
            self._hear_script(letter[1])
        if self.session:
            self.session.tick()
        self.verdicts.hand_over()

    def _hear_script(self, message: LinkMessage) -> None:
        self.script.hear(message)
        match message["kind"], self.session:
            case "attached", None:
                with suppress(OSError, ValueError):
                    saved = Path(message["folder"], LAST_SETTINGS).read_bytes()
                    self.settings = Settings.model_validate_json(saved)
                    self.settings.follows_plan = bool(self.plan)
            case "started", Session() as session:
                session.on_started(Path(message["path"]))
            case "stopped", Session() as session:
                session.on_stopped()
            case "failed", Session() as session:
                session.on_failure(message["error"])
            case "exited", Session() as session:
                session.on_failure()
