"""What several test files need."""

import io
import json
import os
import shutil
import subprocess
import sys
import textwrap
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from hflow import testing
from hflow.cli import run_command

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"
RELEASE = "0dc504d"
CAMERA, JOINTS = "/camera/front/compressed", "/joint_states"
IN_PROCESS = (
    *("init", "sql", "show", "similar", "views", "report", "doctor", "label", "release", "reject"),
    *("curate", "manifests", "diff", "merge", "verify", "import", "export", "search", "revoke"),
)


def record(path, **options):
    """A small simulated recording."""
    return testing.make_episode(path, **{"size": (96, 72), "fps": 15, "joint_hz": 50, **options})


def command(*arguments):
    return [sys.executable, "-m", "hflow", *map(str, arguments)]


def cli(*arguments, expect=0, **options):
    """It gets a process of its own if it may run a pipeline's code, or needs more than a `cwd`."""
    if arguments[0] in IN_PROCESS and options.keys() <= {"cwd"}:
        done = _in_this_process(list(map(str, arguments)), **options)
    else:
        done = subprocess.run(command(*arguments), capture_output=True, text=True, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def _in_this_process(arguments, cwd="."):
    out, err = io.StringIO(), io.StringIO()
    with chdir(cwd), redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as end:
        run_command(arguments)
    return subprocess.CompletedProcess(arguments, end.value.code, out.getvalue(), err.getvalue())


def cli_rows(query, workspace):
    return json.loads(cli("sql", query, "-w", workspace, "--format", "json").stdout)


def rows(workspace, query, **options):
    return workspace.sql(query, **options).to_arrow_table().to_pylist(maps_as_pydicts="strict")


def by_name(workspace, columns="*"):
    """Rows of `episodes` by the stem of the source's name."""
    found = rows(workspace, f"SELECT source_uri AS _source, {columns} FROM episodes")
    return {Path(row.pop("_source")).stem: row for row in found}


def column(workspace, name):
    return {stem: row[name] for stem, row in by_name(workspace, name).items()}


def steps_run(workspace, report):
    """The names of the steps that a run ran, each with its count of episodes."""
    query = f"SELECT step, count(*) FROM step_runs WHERE run_id = '{report.run_id}' GROUP BY step"
    return dict(workspace.sql(query).fetchall())


def write_pipeline(path, body, name="test"):
    head = f"import os, time\nimport hflow\npipeline = hflow.Pipeline({name!r}, defaults=False)\n"
    path.write_text(head + textwrap.dedent(body))
    return path


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def needed(thing, name):
    """`thing`, which a test cannot do without. Its absence is a skip, but in CI a failure."""
    if not thing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing")
    return thing


def program(name):
    return needed(shutil.which(name), name)
