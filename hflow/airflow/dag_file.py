"""What the DAG factories have in common."""

import inspect
import os
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from hflow.store import Location, locate
from hflow.workspace.arguments import PathLike

TASK_DEFAULTS = {
    "retries": 2,
    "retry_delay": timedelta(seconds=30),
    "weight_rule": "upstream",  # batches are finished before more are begun
}
FILE_OPTIONS = ("features", "robot_profile")


def callers_folder() -> Path:
    """Of the file that called the caller. A task's own working directory could be anywhere."""
    return Path(inspect.stack(0)[2].filename).absolute().parent


def anchored(name: PathLike, folder: Path) -> Location:
    text = os.fspath(name)
    return locate(text if "://" in text or text.startswith("~") else folder / text)


def with_anchored_files(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Arguments of `curate` or `export`, some of which may name files."""
    files = (name for name in FILE_OPTIONS if isinstance(options.get(name), str | os.PathLike))
    return {**options, **{name: anchored(options[name], folder).uri for name in files}}


def with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """Arguments for `DAG`, of which the user's win."""
    default_args = TASK_DEFAULTS | options.get("default_args", {})
    return {"max_active_runs": 1, "tags": ["hflow"], **options, "default_args": default_args}
