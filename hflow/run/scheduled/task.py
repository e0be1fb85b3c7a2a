"""The scheduler's task that a piece of a run is done by."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """Its fields are columns of `runs`."""

    dag_id: str
    dag_run_id: str
    task_id: str
    map_index: int | None
    """The number of its batch, if it has one."""
    try_number: int
    log_url: str
