"""An Airflow on this machine: SQLite, one port on loopback, and no containers.

`airflow standalone` would do nearly the same, but its log servers listen on every interface.
"""

import ctypes
import importlib.metadata
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hflow.airflow.client import AirflowClient, AirflowError
from hflow.airflow.home import DEFAULT_HOME, USERNAME, Home
from hflow.errors import HflowError, UsageError
from hflow.extras import needing
from hflow.processes import available_cores
from hflow.store import local_path
from hflow.workspace.arguments import PathLike

HOST = "127.0.0.1"
START_S, STOP_S, POLL_S = 300, 15, 0.3
PR_SET_PDEATHSIG = 1
SETTINGS = {
    "AIRFLOW__API__HOST": HOST,
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USERNAME}:admin",
}
ADJUSTABLE = {
    # Parsing loads the pipeline, and is paid for by the cores that do the work.
    "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
    "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "10",
    # A finished task keeps its slot until its next heartbeat.
    "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
    "AIRFLOW__WORKERS__MAX_FAILED_HEARTBEATS": "15",
    "OPENBLAS_NUM_THREADS": "1",
}


class LocalAirflow:
    """A running Airflow, with its `url`, `username` and `password`."""

    def __init__(self, home: Home, environment: dict[str, str]) -> None:
        login = home.login()
        self.url, self.username, self.password = login.url, login.username, login.password
        self._home, self._environment, self._client = home, environment, AirflowClient(login)
        self._parts: dict[str, subprocess.Popen[bytes]] = {}

    def wait(self) -> None:
        """Block until an interrupt, or until a part of Airflow stops. Both raise an exception."""
        while True:
            self._require_all_running()
            time.sleep(POLL_S)

    def _start(self) -> None:
        if self._launch("db", "migrate").wait():
            self._require_all_running()
        del self._parts["db"]
        self._launch("api-server")
        self._launch("dag-processor")
        self._until(self._client.health)  # a task that starts before the API listens fails
        self._launch("scheduler", "--skip-serve-logs")
        self._until(lambda: self._client.health()["scheduler"]["status"] == "healthy")

    def _stop(self) -> None:
        """The scheduler goes first, so that its tasks can still say that they were stopped."""
        import psutil  # it comes with Airflow

        for part in reversed(self._parts.values()):
            if part.poll() is not None:
                continue
            family = [root := psutil.Process(part.pid), *root.children(recursive=True)]
            for end in (psutil.Process.terminate, psutil.Process.kill):
                for process in family:
                    with suppress(psutil.NoSuchProcess):
                        end(process)
                _, family = psutil.wait_procs(family, STOP_S)
            part.wait()

    def _launch(self, part: str, *arguments: str) -> "subprocess.Popen[bytes]":
        with self._log(part).open("wb") as log:
            self._parts[part] = subprocess.Popen(
                [sys.executable, "-Pm", "airflow", part, *arguments],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_end_with_parent if sys.platform == "linux" else None,
            )
        return self._parts[part]

    def _until(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_S
        while time.monotonic() < deadline:
            self._require_all_running()
            with suppress(AirflowError):
                if is_ready():
                    return
            time.sleep(POLL_S)
        raise HflowError(
            f"Airflow did not start in {START_S} s. See the logs in {self._home.path}."
        )

    def _require_all_running(self) -> None:
        for part, process in self._parts.items():
            if process.poll() is not None:
                ending = self._log(part).read_text(errors="replace").strip().splitlines()[-5:]
                raise HflowError(
                    "\n".join([f"`airflow {part}` stopped. {self._log(part)} ends:", *ending])
                )

    def _log(self, part: str) -> Path:
        return self._home.path / f"{part}.log"


@contextmanager
def up(
    dags: PathLike = "dags",
    *,
    home: PathLike = DEFAULT_HOME,
    port: int = 8080,
    slots: int | None = None,
) -> Iterator[LocalAirflow]:
    """Run a local Airflow on the DAG files in the folder `dags`, for the length of a `with` block.

    Its history and its login are kept in `home`. `port` 0 takes any free port. `slots` is how many
    tasks run at once, by default one for each core.
    """
    with needing("airflow", "hflow airflow up"):
        importlib.metadata.version("apache-airflow")
    folder, kept = local_path(dags), Home(local_path(home))
    if not folder.is_dir():
        raise UsageError(f"{folder}: there is no such folder. Give the one with your DAG files.")
    port = _free(port)
    url = f"http://{HOST}:{port}"
    with kept.occupied(url):
        own = {
            "AIRFLOW_HOME": str(kept.path),
            "AIRFLOW_CONFIG": str(kept.path / "airflow.cfg"),
            "AIRFLOW__API__BASE_URL": url,
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__CORE__DAGS_FOLDER": str(folder),
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
            "AIRFLOW__CORE__PARALLELISM": str(slots or available_cores()),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(kept.passwords),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{kept.path}/airflow.db?timeout=60",
        }
        direct = ",".join(
            filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), HOST])
        )
        environment = ADJUSTABLE | os.environ | SETTINGS | kept.secrets() | own
        airflow = LocalAirflow(kept, environment | {"no_proxy": direct, "NO_PROXY": direct})
        try:
            airflow._start()
            yield airflow
        finally:
            airflow._stop()


def _free(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise UsageError(
            f"port {port} cannot be used ({error}). Give another with --port."
        ) from None


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
