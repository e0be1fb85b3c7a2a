"""Work for all cores, in fresh interpreters.

Unlike the standard pools, these need no fork and no main guard, so they start the same from a
script, a notebook or a scheduler's daemon process.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from hflow.errors import HflowError, cause_of

Result = TypeVar("Result")

WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Else glibc hands each frame's memory back to the kernel, and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def worker_environment() -> dict[str, str]:
    """In it a worker finds hflow itself, however this process found it."""
    here = str(Path(__file__).parents[1])
    paths = [os.environ.get("PYTHONPATH"), None if here.endswith("-packages") else here]
    return {**WORKER_ENVIRONMENT, **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


class Processes(ThreadPoolExecutor):
    """An executor of hflow's own functions, each of whose threads hands its calls to a process.

    A call raises what the function raised, or `HflowError` for what is not one of ours.
    """

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._started: dict[int, subprocess.Popen[bytes]] = {}

    def submit(self, function: Callable[..., Result], /, *args: Any, **kw: Any) -> Future[Result]:
        return super().submit(self._call, pickle.dumps((function, args, kw)))

    def __exit__(self, *_: object) -> None:
        """Calls that are under way are cut short."""
        self.shutdown(wait=False, cancel_futures=True)
        for process in list(self._started.values()):
            process.kill()
        self.shutdown()
        for process in self._started.values():
            with suppress(BrokenPipeError), process:  # which closes its pipes and waits for it
                process.kill()

    def _call(self, call: bytes) -> Any:
        if (thread := threading.get_ident()) not in self._started:
            self._started[thread] = subprocess.Popen(
                [sys.executable, "-Pm", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=worker_environment(),
            )
        process = self._started[thread]
        assert process.stdin
        assert process.stdout
        try:
            process.stdin.write(call)
            process.stdin.flush()
            failure, result = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise HflowError(f"a worker process {describe_exit(process.wait())}") from None
        if failure:
            raise failure
        return result


def describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed, most likely for running out of memory"
    return (
        f"died of a signal: {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"
    )


def _serve() -> None:
    """Until the parent closes its end, or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a plug-in's prints are no answers
    with suppress(EOFError):
        while True:
            function, args, kw = pickle.load(sys.stdin.buffer)
            answer: tuple[object, object]
            try:
                answer = None, function(*args, **kw)
            except Exception as error:
                answer = (
                    error if isinstance(error, HflowError) else HflowError(cause_of(error)),
                    None,
                )
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
