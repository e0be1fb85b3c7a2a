"""Installed outside the checkout with no extra, from a wheel and from git, it does the main job."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT, program, record

pytestmark = pytest.mark.installed

PACKAGED = "pyproject.toml", "README.md", "LICENSE", ".gitignore"
PIP_OPTIONS = "--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt"


def call(*words, expect=0, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    done = subprocess.run(words, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("origins")
    clone = folder / "clone"
    shutil.copytree(ROOT / "hflow", clone / "hflow")
    for name in PACKAGED:
        shutil.copy(ROOT / name, clone)
    git = program("git"), "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for words in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]:
        call(*git, *words)
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, clone)
    return {"wheel": next(folder.glob("hflow_sdk-*.whl")), "git": f"git+{clone.as_uri()}"}


@pytest.fixture
def programs(python, tmp_path_factory):
    """The `bin` of an empty environment."""
    folder = tmp_path_factory.mktemp("environment")
    is_ours = sys.version.startswith(f"{python}.")
    call(sys.executable if is_ours else program(f"python{python}"), "-m", "venv", folder)
    return folder / "bin"


@pytest.mark.parametrize(("origin", "python"), [("wheel", "3.11"), ("git", "3.13")])
def test_the_main_job(programs, origins, origin, tmp_path):
    def hflow(*words, expect=0):
        return call(programs / "hflow", *words, expect=expect, cwd=tmp_path)

    call(programs / "pip", "install", *PIP_OPTIONS, origins[origin])
    record(tmp_path / "recordings" / "a.mcap")
    hflow("init")
    hflow("run", "recordings", "-w", "workspace", "-p", "pipeline.py")
    found = hflow("sql", "SELECT status FROM episodes", "-w", "workspace", "--format", "json")
    assert json.loads(found.stdout) == [{"status": "ok"}]
    hflow("curate", "all", "--sql", "FROM episodes", "-w", "workspace")
    hflow("export", "all", "delivery", "--to", "mcap", "-w", "workspace")
    hflow("verify", "delivery")
    hflow("export", "all", "trainable", "--to", "lerobot", "-w", "workspace")
    hflow("report", "all", "-w", "workspace")

    refusal = hflow("ui", "-w", "workspace", expect=2).stderr
    pip, *words = shlex.split(refusal.partition("Run: ")[2])
    call(programs / pip, *words, *PIP_OPTIONS)
    visit = (
        "import hflow, urllib.request as r\n"
        "with hflow.ui.serve('workspace', port=0) as server:\n"
        "    opener = r.build_opener(r.ProxyHandler({}), r.HTTPCookieProcessor())\n"
        "    print(opener.open(server.url).read().decode())"
    )
    assert "<html" in call(programs / "python", "-c", visit, cwd=tmp_path).stdout
