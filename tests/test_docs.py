"""The manual's examples run, its links lead somewhere, and it leaves out no command."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import h5py
import pytest
import typer.main
from episode.rover import write_rover
from examples import blocks_of, examples_of, program_for
from formats import hive, plugins
from importers import makers
from models import colours
from querying.fleet import with_json
from recordings.builder import Recording
from support import DATA as DATA_FOLDER
from support import ROOT, cli, needed
from ui.visiting import Visitor

import hflow
from hflow import testing
from hflow.cli.commands import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

NOT_RUN = {
    r"make (quickstart|test)\b": "CI runs them itself",
    r"make collect": "it needs a person; test_collecting.py runs its rig",
    r"(python3 -m venv|\S*pip install)": "test_installed.py installs hflow",
    r"pip download mediapipe": "make test-models downloads it",
    r"\S*jupyter lab": "it needs a person; test_notebook.py runs the notebook",
    r"hflow ui": "it serves until Ctrl-C; tests/ui starts it",
    r"hflow run .*--watch": "it runs until Ctrl-C; test_watching.py starts it",
    r"hflow upload": "it needs a Hub; test_upload.py has a mock one",
    r"hflow airflow": "it needs a scheduler; test_local.py starts one",
    r"make \.env|docker compose": "it needs Docker; test_celery.py runs the file's commands",
    r"(python |make )(bench|\.\./shared)": "a benchmark takes minutes, or footage that is not ours",
    r"(?s).*hflow\.ui\.attach": "it needs the Collect page; see test_the_script_to_collect_with",
    r"# train\.py|lerobot-train": "it needs PyTorch; tests/formats/test_training.py runs it",
    r"source MCAP ─►": "a diagram",
}
"""How the examples start that `test_examples_run` leaves out, and why. It runs all others."""

DATA = ("json", "yaml")
"""The languages of blocks that a preparation saves as files."""


def is_run(example):
    is_left_out = any(re.match(start, example.code) for start in NOT_RUN)
    return not is_left_out and example.language not in DATA


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    testing.make_corpus(folder / "recordings", size=(96, 72), fps=15)
    hflow.Workspace(folder / "workspace").run(folder / "recordings", workers=0)
    return folder


def for_readme(folder, page):
    shutil.rmtree(folder / "workspace")


def for_tutorial(folder, page):
    shutil.rmtree(folder)
    folder.mkdir()


def for_tutorial_subtasks(folder, page):
    for_tutorial(folder, page)
    for_features(folder, page)
    (folder / "subtasks.csv").write_text(dict(blocks_of(page))["csv"])


def for_tutorial_vendor(folder, page):
    """With a stand-in for the detectors, which finds a face in the same place in every frame."""
    for_tutorial(folder, page)
    clips = sorted(needed(list(DATA_FOLDER.glob("faces/*.mkv")), DATA_FOLDER))
    places = {"videos/wearer-01": (0, 1, 2), "videos/wearer-02": (3, 4, 5), "new/wearer-03": (6, 7)}
    for place, numbers in places.items():
        (folder / place).mkdir(parents=True)
        for number in numbers:
            shutil.copy(clips[number], folder / place)
    shutil.copytree(ROOT / "steps", folder / "steps")
    (folder / "models").mkdir()
    (folder.parent / "site").mkdir()
    (folder.parent / "site/sitecustomize.py").write_text("import models.one_face")


def for_tutorial_fleet(folder, page):
    """The DAG file is loaded where the other examples run, and not in a folder below that."""
    needed(find_spec("airflow"), "Airflow")
    for_tutorial(folder, page)
    (folder / "quickstart").mkdir()
    shutil.copy(ROOT / "quickstart/fleet.py", folder / "quickstart")
    for clone in folder, folder.parent:
        shutil.copytree(ROOT / "steps", clone / "steps")


def for_features(folder, page):
    """Each YAML block starts with a comment that names its file."""
    for language, code in blocks_of(page):
        if language == "yaml":
            (folder / code.split()[1]).write_text(code)


def for_annotations(folder, page):
    blocks = dict(blocks_of(page))
    (folder / "subtasks.csv").write_text(blocks["csv"])
    (folder / "grasps.json").write_text(blocks["json"])


def for_airflow(folder, page):
    needed(find_spec("airflow"), "Airflow")
    hflow.init(folder.parent)


def for_checks_joints(folder, page):
    joint = '<joint name="elbow" type="revolute"><limit lower="-3" upper="3" velocity="9"/></joint>'
    (folder / "arm.urdf").write_text(f"<robot>{joint}</robot>")


def for_datahive(folder, page):
    hive.write_trial(folder / "samples", "1")
    for name in "steps", "catalog":
        shutil.copytree(ROOT / name, folder / name)


def for_importing(folder, page):
    makers.write_lerobot(folder / "incoming/pick_place")
    makers.write_video(folder / "incoming/footage/kitchen.mp4", makers.steady(20))
    for camera in "left", "right":
        makers.write_video(folder / f"rig/100/{camera}.mp4", makers.steady(20))
    with h5py.File(folder / "incoming/arm.h5", "w") as root:
        for name, width in ("joints", 3), ("gripper", 1), ("action", 4):
            root[name] = makers.numbers(range(20), width)
    (folder / "cuts.csv").write_text(dict(blocks_of(page))["csv"])


def for_messages(folder, page):
    lines = [{"level": 4, "message": "Timeout on the bus"}]
    recording = with_json(Recording(), "/log", lines, "foxglove.Log")
    (folder / "recordings/logged.mcap").write_bytes(recording.to_bytes())
    hflow.Workspace(folder / "workspace").run(folder / "recordings", workers=0)


def for_models(folder, page):
    """Its pipeline is built and not run, so the vectors come from here."""
    stand_in = hflow.Pipeline("default", defaults=False)
    stand_in.enrich(version=1, name="embedding")(
        lambda episode: hflow.Evidence().add_embedding("length", [1, episode.duration_s])
    )
    workspace = hflow.Workspace(folder / "workspace")
    workspace.run(None, stand_in, workers=0, activate=True)
    for (episode,) in workspace.sql("SELECT episode_id FROM embeddings LIMIT 5").fetchall():
        workspace.label(episode, {"task": "fold"})  # enough for outlier scores


def for_plugins(folder, page):
    blocks = dict(blocks_of(page))
    plugins.register(folder.parent / "site", blocks["toml"])
    (folder.parent / "site/hflow_npy.py").write_text(blocks["python"])


def for_redaction(folder, page):
    """The page starts with the export, and shows the step that it needs further down."""
    names = {"hflow": hflow, "__name__": "__main__"}
    exec(next(code for _, code in blocks_of(page) if "add_boxes" in code), names)
    workspace = hflow.Workspace(folder / "workspace")
    workspace.run(None, names["pipeline"], workers=0)
    first = workspace.curate("march", "SELECT episode_id FROM episodes").rows()[0]
    workspace.mark(first.episode_id, "private", first.start_ns, first.start_ns + 10**9)


def for_spatial(folder, page):
    write_rover(folder / "rover.mcap")


def for_search(folder, page):
    """With a model that needs no PyTorch. `make test-models` follows the page with the real one."""
    shutil.rmtree(folder / "workspace")
    model = colours.write_model(folder.parent / "site")
    start = f"from models import colours\ncolours.install_for_good({str(model)!r})"
    (folder.parent / "site/sitecustomize.py").write_text(start)


PREPARATIONS = {
    "README": for_readme,
    "tutorial": for_tutorial,
    "tutorial-fleet": for_tutorial_fleet,
    "tutorial-subtasks": for_tutorial_subtasks,
    "tutorial-vendor": for_tutorial_vendor,
    "airflow": for_airflow,
    "annotations": for_annotations,
    "checks-joints": for_checks_joints,
    "datahive": for_datahive,
    "features": for_features,
    "importing": for_importing,
    "messages": for_messages,
    "models": for_models,
    "plugins": for_plugins,
    "redaction": for_redaction,
    "search": for_search,
    "spatial": for_spatial,
}
"""For the pages that start from something other than `recordings` and `workspace`."""


@pytest.fixture
def environment(tmp_path):
    """Any bucket that an example names is on a port of ours, where nothing answers."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        own = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "HFLOW_"))}
        yield own | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), own["PATH"]]),
            "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "tests", tmp_path / "site"])),
            "AIRFLOW_HOME": str(tmp_path / "airflow"),
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "AWS_ACCESS_KEY_ID": "example",
            "AWS_SECRET_ACCESS_KEY": "example",
        }


def pages_with_examples():
    return [page for page in PAGES if any(map(is_run, examples_of(page)))]


@pytest.mark.docs
@pytest.mark.parametrize("page", pages_with_examples(), ids=lambda page: page.name)
def test_examples_run(corpus, tmp_path, environment, page):
    folder = shutil.copytree(corpus, tmp_path / "kitchen")  # as the tutorial's is called
    if prepare := PREPARATIONS.get(page.stem):
        prepare(folder, page)
    (folder / "example.py").write_text(program_for(filter(is_run, examples_of(page))))
    subprocess.run([sys.executable, "example.py"], cwd=folder, env=environment, check=True)


@pytest.mark.docs
def test_the_script_to_collect_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = examples_of(ROOT / "docs/collecting.md")
    Path("rig.py").write_text(next(each.code for each in examples if "ui.attach" in each.code))
    with (
        hflow.ui.serve("workspace", port=0, collect="rig.py") as server,
        Visitor(server.url) as operator,
    ):
        deadline = time.monotonic() + 120
        while not (script := operator.ask("collect")["script"])["is_ready"]:
            assert time.monotonic() < deadline, script
            time.sleep(0.05)


def test_what_is_not_run_is_in_the_manual_and_names_real_options_and_files():
    left_out = [each.code for page in PAGES for each in examples_of(page) if not is_run(each)]
    for start in NOT_RUN:
        assert any(re.match(start, code) for code in left_out), f"no example starts with {start}"
    targets = "".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("tests/*/*.mk")])
    for code in filter(re.compile("(hflow|make|python) ").match, left_out):
        program, *words = shlex.split(code.replace("\\\n", ""), comments=True)
        if program == "hflow":
            command = typer.main.get_command(app)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            assert command.make_context("hflow", words).params
        elif program == "make":
            assert f"\n{words[0]}:" in targets
        else:
            assert (ROOT / words[0]).is_file()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_every_command_is_documented_and_has_a_python_twin():
    summary = cli("--help").stdout
    commands = re.findall(r"^  ([a-z]+)  ", summary, re.MULTILINE)
    manual = "".join(page.read_text() for page in PAGES)
    assert "run" in commands and not re.search(r"\w\.\.\.$", summary, re.MULTILINE)
    for command in commands:
        assert f"hflow {command}" in manual
        twin = {"import": "import_episodes"}.get(command, command)  # `import` is a keyword
        assert hasattr(hflow.Workspace, command) or twin in hflow.__all__
