"""Start a run through the REST API, and follow it and the runs that continue it."""

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from hflow.airflow.client import AirflowClient, AirflowError, Login
from hflow.airflow.home import DEFAULT_HOME, USERNAME, Home
from hflow.airflow.task_ids import BATCH, CONTINUE, LOGGER, PLAN, REPORT
from hflow.errors import NotFoundError, UsageError, choices
from hflow.store import local_path, locate
from hflow.workspace.arguments import PathLike, as_names, one_or_many

POLL_S, LONGEST_POLL_S = 1.0, 5.0
"""Asking slows while nothing changes, since the API server may share its cores with the work."""
PARSING_S = 30
"""How long a DAG may take to appear after its file was written."""
MOST_UNANSWERED = 30
ENDED = ("success", "failed")
MOST_LISTED = 5

Instance = dict[str, Any]
OnChange = Callable[[str], None]


@dataclass
class DagRun:
    """The run `run_id` of the DAG `dag_id`, whose page in Airflow is at `url`."""

    dag_id: str
    run_id: str
    url: str
    state: str
    """Either "success" or "failed", or "queued" if it was not followed."""
    report: str = ""
    """What its last tasks, and those that failed, wrote to their logs."""
    continued_by: list["DagRun"] = field(default_factory=list)
    """The later runs that took the episodes which this one left over."""

    @property
    def succeeded(self) -> bool:
        """Whether neither this run nor one that continued it has failed."""
        return all(run.state != "failed" for run in (self, *self.continued_by))

    def __str__(self) -> str:
        own = f"Run {self.run_id} of {self.dag_id}: {self.state}\n  {self.url}\n{self.report}"
        return "\n\n".join([own.strip(), *map(str, self.continued_by)])

    __repr__ = __str__


def trigger(
    dag_id: str,
    sources: PathLike | Iterable[PathLike] = (),
    *,
    sql: str | None = None,
    steps: Collection[str] = (),
    force: bool = False,
    refresh: bool = False,
    follow: bool = True,
    url: str | None = None,
    home: PathLike = DEFAULT_HOME,
    on_change: OnChange = lambda line: None,
) -> DagRun:
    """Start a run of the DAG `dag_id`, and with `follow` wait for it to end.

    A run that fails raises nothing: see the result's `succeeded`.

    - `sources`, `steps`, `force` and `refresh` are as for `Workspace.run`.
    - `sql` selects catalogued episodes to run on.
    - `url` is the Airflow to use. Without it, that is the one that `up` started in `home`. The
      login for `url` comes from HFLOW_AIRFLOW_TOKEN, or from HFLOW_AIRFLOW_USERNAME and
      HFLOW_AIRFLOW_PASSWORD.
    - `on_change` is called with a line of text as the run advances.
    """
    client = _remote(url) if url else AirflowClient(Home(local_path(home)).login())
    _require_runnable(client, dag_id)
    conf = {
        "sources": [os.fspath(each) if url else locate(each).uri for each in one_or_many(sources)],
        "sql": sql,
        "steps": list(as_names(steps)),
        "force": force,
        "refresh": refresh,
    }
    body = {"logical_date": None, "conf": {name: value for name, value in conf.items() if value}}
    try:
        run_id = client.send("POST", ("dags", dag_id, "dagRuns"), body)["dag_run_id"]
    except AirflowError as error:
        raise UsageError(error.cause.partition("\n")[0]) if error.status == 400 else error from None
    first = _Watch(client, dag_id, run_id)
    if follow:
        watch: _Watch | None = first
        while watch:
            watch = watch.to_the_end(on_change)
            first.run.continued_by += [watch.run] if watch else []
    return first.run


def _remote(url: str) -> AirflowClient:
    token, password = (os.environ.get(f"HFLOW_AIRFLOW_{name}") for name in ("TOKEN", "PASSWORD"))
    if not (token or password):
        raise UsageError(
            f"{url} needs a login. Set HFLOW_AIRFLOW_USERNAME and HFLOW_AIRFLOW_PASSWORD, "
            "or HFLOW_AIRFLOW_TOKEN."
        )
    username = os.environ.get("HFLOW_AIRFLOW_USERNAME", USERNAME)
    return AirflowClient(Login(url, username, password or ""), token)


def _require_runnable(client: AirflowClient, dag_id: str) -> None:
    deadline = time.monotonic() + PARSING_S
    while dag_id not in (dags := {dag["dag_id"]: dag for dag in client.each("dags", "dags")}):
        if time.monotonic() > deadline:
            missing = f"there is no DAG {dag_id!r}. {choices(dag_id, dags)}"
            raise NotFoundError("\n".join([missing, *_broken_files(client)]))
        time.sleep(POLL_S)
    if dags[dag_id]["is_paused"]:
        raise UsageError(f"DAG {dag_id} is paused. Unpause it at {client.url}/dags/{dag_id}")
    if pools := _missing_pools(client, dag_id):
        raise UsageError(
            f"DAG {dag_id} would wait for ever for the pool {pools[0]!r}, which does not exist. "
            f"Create it at {client.url}/pools"
        )


def _missing_pools(client: AirflowClient, dag_id: str) -> list[str]:
    with suppress(AirflowError):  # not everyone who may trigger may see the pools
        named = {task["pool"] for task in client.get("dags", dag_id, "tasks")["tasks"]}
        return sorted(
            filter(None, named - {pool["name"] for pool in client.each("pools", "pools")})
        )
    return []


def _broken_files(client: AirflowClient) -> Iterator[str]:
    for error in client.each("import_errors", "importErrors"):
        lines = error["stack_trace"].strip().splitlines()
        cause = next(line for line in reversed(lines) if not line.startswith(" "))
        yield f"{error['filename']} does not load: {cause}"


class _Watch:
    def __init__(self, client: AirflowClient, dag_id: str, run_id: str) -> None:
        self._client, self._path = client, ("dags", dag_id, "dagRuns", run_id)
        self.run = DagRun(
            dag_id, run_id, f"{client.url}/dags/{dag_id}/runs/{quote(run_id)}", "queued"
        )

    def to_the_end(self, on_change: OnChange) -> "_Watch | None":
        """Returns a watch on the run that continues this one, if one does."""
        on_change(f"Following {self.run.url}")
        instances = self._wait(on_change)
        self.run.report = "\n".join(self._report(instances))
        if not any(i["task_id"] == CONTINUE and i["state"] == "success" for i in instances):
            return None
        entry = self._client.get(
            *self._path, "taskInstances", CONTINUE, "xcomEntries", "trigger_run_id"
        )
        return _Watch(self._client, self.run.dag_id, entry["value"])

    def _wait(self, on_change: OnChange) -> list[Instance]:
        """Returns the tasks as they ended. It outlasts a restart of the API server."""
        unanswered, pause_s, before = 0, POLL_S, ""
        while True:
            try:
                self.run.state = self._client.get(*self._path)["state"]
                instances = list(self._client.each("task_instances", *self._path, "taskInstances"))
                unanswered, progress = 0, _progress(instances)
                pause_s = min(2 * pause_s, LONGEST_POLL_S) if progress == before else POLL_S
                if progress != before:
                    on_change(before := progress)
            except AirflowError as error:
                unanswered += 1
                if unanswered > MOST_UNANSWERED or (error.status or 500) < 500:
                    raise
            if self.run.state in ENDED and not unanswered:
                return instances
            time.sleep(pause_s)

    def _report(self, instances: list[Instance]) -> Iterator[str]:
        """The tasks that failed, and what was said of the run as a whole."""
        failed = [instance for instance in instances if instance["state"] == "failed"]
        for instance in [i for i in failed if i["task_id"] != REPORT][:MOST_LISTED]:
            mapped = f"/mapped/{instance['map_index']}" if instance["map_index"] >= 0 else ""
            yield f"Failed: {self.run.url}/tasks/{instance['task_id']}{mapped}"
        for instance in sorted(instances, key=lambda instance: instance["task_id"]):
            if not instance["task_id"].startswith(f"{BATCH}.") and instance["try_number"]:
                yield from self._said(instance)

    def _said(self, instance: Instance) -> Iterator[str]:
        log = "taskInstances", instance["task_id"], "logs", str(instance["try_number"])
        with suppress(AirflowError):  # the API server may have no access to the workers' logs
            for line in self._client.get(*self._path, *log, full_content=True)["content"]:
                is_ours = isinstance(line, dict) and line.get("logger") == LOGGER
                if is_ours and (instance["task_id"], line.get("level")) != (PLAN, "info"):
                    yield line["event"]


def _progress(instances: list[Instance]) -> str:
    states = Counter(instance["state"] or "waiting" for instance in instances)
    running = sorted(
        {instance["task_id"] for instance in instances if instance["state"] == "running"}
    )
    counts = ", ".join(
        f"{count} {state.replace('_', ' ')}" for state, count in sorted(states.items())
    )
    return f"Tasks: {counts}" + (f" ({', '.join(running)})" if running else "")
