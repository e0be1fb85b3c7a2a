"""Places jobs on worker processes. A worker that dies or hangs costs the step it was on.

Workers are fresh interpreters, not forks, so they start the same from a script with no main guard,
a notebook or a scheduler's daemon process.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from multiprocessing.connection import Connection, wait
from pathlib import Path

import cloudpickle

from hflow.catalog.records import Result
from hflow.errors import PipelineError, StoreError
from hflow.pipeline import Pipeline
from hflow.processes import describe_exit, worker_environment
from hflow.run.executor import Executor
from hflow.run.jobs import Job, Started
from hflow.store import Store

TICK_S, GRACE_S, TIDYING_S = 0.5, 5.0, 1.0
STANDARD_ERROR = 2


@dataclass(frozen=True)
class WorkerOptions:
    environment: Mapping[str, str] = field(default_factory=dict)
    """On top of this process's own."""
    prints_to_stdout: bool = False
    """Otherwise a step's prints go to stderr, where they cannot mix with a command's results."""


@dataclass(frozen=True)
class Finished:
    episode_id: str


Event = Result | Finished | None
"""None is a tick: nothing has happened for a moment."""


class InProcess:
    """Runs jobs in the caller's process, where a debugger works and a timeout does not."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def run(self, jobs: Iterable[Job]) -> Iterator[Event]:
        for job in jobs:
            yield from (event for event in self._executor.run(job) if isinstance(event, Result))
            yield Finished(job.episode_id)

    def close(self) -> None:
        pass


class _Worker:
    def __init__(self, greeting: object, options: WorkerOptions) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-Pum",
                    "hflow.run.worker",
                    str(theirs.fileno()),
                    str(os.getpid()),
                ],
                pass_fds=[theirs.fileno()],
                process_group=0,  # so that what its steps start can be ended with it
                stdin=subprocess.DEVNULL,
                stdout=None if options.prints_to_stdout else STANDARD_ERROR,
                env={**worker_environment(), **options.environment},
            )
        self.connection = Connection(ours.detach())
        self.connection.send(greeting)
        self.is_ready = False
        self.job: Job | None = None
        self.cores = 1
        self.timeout_s: float | None = None
        self.since = time.monotonic()

    @property
    def is_overdue(self) -> bool:
        return self.timeout_s is not None and time.monotonic() - self.since > self.timeout_s

    @property
    def has_ended(self) -> bool:
        """With all that it said read. A child of its own may still hold its socket open."""
        return self.process.poll() is not None and not self.connection.poll()

    def end(self, grace_s: float) -> int:
        """One that is ending by itself needs a moment, or its own exit code would be lost."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace_s)
        self.process.kill()
        self.connection.close()
        code = self.process.wait()
        _end_group(self.process.pid)
        return code


def _end_group(group: int) -> None:
    """Its processes get a moment to tidy up, in which multiprocessing frees shared memory."""
    deadline = time.monotonic() + TIDYING_S
    with suppress(ProcessLookupError, PermissionError):  # nothing is left of it
        os.killpg(group, signal.SIGTERM)
        try:
            while time.monotonic() < deadline:
                time.sleep(TIDYING_S / 50)
                os.killpg(group, 0)
        finally:
            os.killpg(group, signal.SIGKILL)


class Pool:
    def __init__(
        self,
        size: int,
        pipeline: Pipeline | Path,
        executor: Executor,
        store: Store,
        options: WorkerOptions,
    ) -> None:
        """`executor` runs nothing here. It says what follows a step whose worker was lost."""
        self._size, self._pipeline, self._executor, self._store = size, pipeline, executor, store
        self._options = options
        self._workers: list[_Worker] = []

    def run(self, jobs: Iterable[Job]) -> Iterator[Event]:
        waiting = deque(jobs)
        while waiting or any(worker.job for worker in self._workers):
            self._place(waiting)
            self._share_cores(len(waiting))
            ready = wait([worker.connection for worker in self._workers], TICK_S)
            for worker in list(self._workers):
                if worker.connection in ready:
                    yield from self._receive(worker, waiting)
                elif worker.is_overdue or worker.has_ended:
                    yield from self._lose(worker, waiting)
            yield None

    def close(self) -> None:
        while self._workers:
            self._end(self._workers[-1])

    def _place(self, waiting: deque[Job]) -> None:
        for worker in self._workers:
            if waiting and worker.is_ready and worker.job is None:
                try:
                    worker.connection.send(waiting[0])
                except OSError:
                    continue  # it has died while idle, which reading from it will show
                worker.job, worker.since = waiting.popleft(), time.monotonic()
        starting = sum(not worker.is_ready for worker in self._workers)
        for _ in range(min(self._size - len(self._workers), len(waiting) - starting)):
            self._workers.append(_Worker(self._greeting(), self._options))

    def _share_cores(self, waiting: int) -> None:
        """With fewer jobs left than cores, those at work get the cores of the rest."""
        busy = [worker for worker in self._workers if worker.job]
        for rank, worker in enumerate(busy):
            each, spare = divmod(self._size, len(busy) + waiting)
            if (cores := max(each + (rank < spare), 1)) != worker.cores:
                with suppress(OSError):  # it has died, which reading from it will show
                    worker.connection.send(cores)
                worker.cores = cores

    def _receive(self, worker: _Worker, waiting: deque[Job]) -> Iterator[Event]:
        try:
            message = worker.connection.recv()
        except (EOFError, OSError):
            yield from self._lose(worker, waiting)
            return
        worker.timeout_s, worker.since = None, time.monotonic()
        if not worker.is_ready:
            if message is not None:
                raise PipelineError(f"a worker could not load the pipeline: {message}")
            worker.is_ready = True
        elif isinstance(message, StoreError):
            raise message
        elif isinstance(message, Started):
            worker.job, worker.timeout_s = message.job, message.timeout_s
        elif isinstance(message, Result):
            assert worker.job is not None
            worker.job, _ = self._executor.after(worker.job, message)
            yield message
        elif worker.job:
            episode_id, worker.job = worker.job.episode_id, None
            yield Finished(episode_id)

    def _lose(self, worker: _Worker, waiting: deque[Job]) -> Iterator[Event]:
        timed_out, job = worker.is_overdue, worker.job
        cause = describe_exit(self._end(worker, 0 if timed_out else GRACE_S))
        if not worker.is_ready:
            raise PipelineError(f"a worker {cause} while it was loading the pipeline")
        if job and not job.is_done:
            result = self._executor.blank_result(job)
            result.seconds = time.monotonic() - worker.since
            result.error = f"its worker {cause}"
            if timed_out:
                result.error = f"it ran past its timeout of {worker.timeout_s:g} s"
            job, is_final = self._executor.after(job, result)
            if is_final:
                yield result
        if job and job.steps and job.canonical:
            waiting.appendleft(job)
        elif job:
            yield Finished(job.episode_id)

    def _end(self, worker: _Worker, grace_s: float = 0) -> int:
        self._workers.remove(worker)
        code = worker.end(grace_s)
        self._store.discard_scratch(worker.process.pid)
        return code

    def _greeting(self) -> object:
        pipeline = self._pipeline if isinstance(self._pipeline, Path) else _pickled(self._pipeline)
        return sys.path, self._store.root, pipeline, pickle.dumps(self._executor.definition)


def _pickled(pipeline: Pipeline) -> bytes:
    """Steps from a module that a worker could not import are sent by value."""
    names = {getattr(step.function, "__module__", "") for step in pipeline.steps.values()}
    hidden = [sys.modules[n] for n in names if n in sys.modules and not _is_importable(n)]
    for module in hidden:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(pipeline))
    except Exception as error:
        raise PipelineError(
            f"the pipeline cannot be sent to worker processes ({error}). Build such objects with "
            "a step's setup=, give the pipeline as a file, or run in this process with workers=0."
        ) from None
    finally:
        for module in hidden:
            cloudpickle.unregister_pickle_by_value(module)


def _is_importable(module: str) -> bool:
    package = module.partition(".")[0]
    return package in ("hflow", "__main__") or PathFinder.find_spec(package) is not None
