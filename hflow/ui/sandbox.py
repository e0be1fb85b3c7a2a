"""Runs SQL from the page in a process of its own, which is ended if it takes too much.

DuckDB's own limits miss some of its memory and cannot interrupt every function.
"""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import psutil

from hflow.catalog.messages.definitions import MENTION
from hflow.errors import HflowError, QueryError
from hflow.units import format_bytes

TIME_LIMIT_S = 20.0
MEMORY_LIMIT_BYTES = 2 * 10**9
MOST_AT_ONCE = 2
WATCH_PERIOD_S = 0.02
ADVICE = "Narrow it, or run it with `hflow sql` or `hflow curate`, which have no limit."
KEPT = " The messages that it has decoded are kept, so another try gets further."


class Sandbox:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._places = threading.Semaphore(MOST_AT_ONCE)
        self._is_closed = False

    def run(self, job: str, sql: str, **options: object) -> Any:
        """What the function of that name in `hflow.ui.sandbox_process` returns."""
        limits = {"time_s": TIME_LIMIT_S, "memory_bytes": MEMORY_LIMIT_BYTES}
        order = {"workspace": self._workspace, "job": job, "sql": sql, "options": options, **limits}
        command = [sys.executable, "-P", "-m", "hflow.ui.sandbox_process"]
        pipe = subprocess.PIPE
        with self._places, subprocess.Popen(command, stdin=pipe, stdout=pipe) as process:
            assert process.stdin is not None
            try:
                process.stdin.write(json.dumps(order).encode() + b"\n")
                output = self._watch(process, ADVICE + KEPT * bool(MENTION.search(sql)))
            finally:
                process.kill()
        if process.returncode:
            raise HflowError(f"the query's process failed with status {process.returncode}")
        answer = json.loads(output)
        if "error" in answer:
            raise (QueryError if answer["is_misuse"] else HflowError)(answer["error"])
        return answer["result"]

    def close(self) -> None:
        self._is_closed = True

    def _watch(self, process: "subprocess.Popen[bytes]", advice: str) -> bytes:
        deadline = time.monotonic() + TIME_LIMIT_S
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=WATCH_PERIOD_S)[0]
            if self._is_closed:
                raise HflowError("the server is stopping")
            with suppress(psutil.NoSuchProcess):
                if psutil.Process(process.pid).memory_info().rss > MEMORY_LIMIT_BYTES:
                    limit = format_bytes(MEMORY_LIMIT_BYTES)
                    raise QueryError(f"the query needs more than {limit} of memory. {ADVICE}")
        raise QueryError(f"the query was stopped after {TIME_LIMIT_S:g} s. {advice}")
