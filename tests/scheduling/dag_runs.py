"""What the tests under a real scheduler share."""

import time
from pathlib import Path

from support import rows

PATIENCE_S = 300
EVIDENCE = {
    "episodes": "episode_id, sha256, status, reasons, metadata, tags",
    "measurements": "episode_id, step, version, name, topic, value, text, why_not",
    "intervals": "episode_id, step, name, topic, start_ns, end_ns",
    "artifacts": "episode_id, step, name, sha256",
}


def evidence(workspace):
    """All that must be the same wherever a run was placed."""
    return {
        view: rows(workspace, f"SELECT {columns} FROM {view} ORDER BY ALL")
        for view, columns in EVIDENCE.items()
    }


def until(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return found


class Run:
    """A DAG run, as the REST API shows it."""

    def __init__(self, client, dag_id, run_id):
        self.client, self.dag_id, self.run_id = client, dag_id, run_id
        self.path = "dags", dag_id, "dagRuns", run_id

    def tasks(self, field="state"):
        found = self.client.each("task_instances", *self.path, "taskInstances")
        return {(task["task_id"], task["map_index"]): task[field] for task in found}

    def ending(self):
        def ended():
            state = self.client.get(*self.path)["state"]
            return state in ("success", "failed") and state

        return until(ended, f"run {self.run_id} to end")

    def clear(self, task_id, batch):
        body = {
            "dry_run": False,
            "dag_run_id": self.run_id,
            "task_ids": [[task_id, batch]],
            "include_downstream": True,
            "only_failed": False,
        }
        self.client.send("POST", ("dags", self.dag_id, "clearTaskInstances"), body)

    def lines(self, task_id, batch, attempt):
        path = *self.path, "taskInstances", task_id, "logs", str(attempt)
        return self.client.get(*path, map_index=batch, full_content=True)["content"]

    def log(self, task_id, batch, attempt):
        return "\n".join(line["event"] for line in self.lines(task_id, batch, attempt))

    def exception(self, task_id, batch):
        """The message with which a task's first try failed, which is what an alert shows."""
        (line,) = (each for each in self.lines(task_id, batch, 1) if each.get("error_detail"))
        return line["error_detail"][0]["exc_value"]


def family_of(process):
    import psutil

    return [root := psutil.Process(process.pid), *root.children(recursive=True)]


def write_dag(path, pipeline, **options):
    """A task that fails is not tried again, unless the options say so."""
    options = {"default_args": {"retries": 0}, **options}
    given = ", ".join(f"{name}={value!r}" for name, value in options.items())
    Path(path).write_text(
        f"import hflow.airflow\nhflow.airflow.pipeline_dag({pipeline!r}, {given})\n"
    )
