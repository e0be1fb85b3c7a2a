"""The manual's examples run, its links lead somewhere, and it leaves out no command."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from importers import makers
from support import ROOT, cli

import hflow
from hflow import testing

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    testing.make_corpus(folder / "recordings", size=(96, 72), fps=15)
    hflow.Workspace(folder / "workspace").run(folder / "recordings", workers=0)
    return folder


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/recording.md",
        "docs/running.md",
        "docs/importing.md",
        "docs/steps.md",
        "docs/catalog.md",
        "docs/models.md",
        "docs/review.md",
        "docs/delivery.md",
        "docs/report.md",
        "docs/exporting.md",
    ],
)
def test_examples_run(corpus, tmp_path, page):
    folder = shutil.copytree(corpus, tmp_path / "project")
    if page == "README.md":
        shutil.rmtree(folder / "workspace")
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    if page == "docs/importing.md":
        makers.write_lerobot(folder / "incoming/pick_place")
        makers.write_video(folder / "incoming/footage/kitchen.mp4", makers.steady(20))
        (folder / "cuts.csv").write_text(dict(blocks)["csv"])
    if page == "docs/models.md":  # its pipeline is built and not run, so vectors come from here
        stand_in = hflow.Pipeline("default", defaults=False)
        stand_in.enrich(version=1, name="embedding")(
            lambda episode: hflow.Evidence().add_embedding("length", [1, episode.duration_s])
        )
        workspace = hflow.Workspace(folder / "workspace")
        workspace.run(None, stand_in, workers=0, activate=True)
        for (episode,) in workspace.sql("SELECT episode_id FROM embeddings LIMIT 5").fetchall():
            workspace.label(episode, {"task": "fold"})  # enough for outlier scores
    program = "\n".join(code for language, code in blocks if language == "python")
    (folder / "example.py").write_text(program)
    commands = [code for language, code in blocks if language == "sh" and code.startswith("hflow")]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = "\n".join(["python example.py", *commands])
    subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, check=True)
    for query in (code for language, code in blocks if language == "sql"):
        assert hflow.Workspace(folder / "workspace").sql(query).fetchall()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_every_command_is_documented_and_has_a_python_twin():
    commands = re.findall(r"^  ([a-z]+)  ", cli("--help").stdout, re.MULTILINE)
    manual = "".join(page.read_text() for page in PAGES)
    assert "run" in commands
    for command in commands:
        assert f"hflow {command}" in manual
        twin = {"import": "import_episodes"}.get(command, command)  # `import` is a keyword
        assert hasattr(hflow.Workspace, command) or twin in hflow.__all__
