"""Other packages add formats with no edit to hflow, and a broken one costs only itself."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from formats.plugins import finding, register
from importers.makers import write_aloha, write_lerobot
from support import cli, cli_rows, write_pipeline

import hflow

pytestmark = pytest.mark.slow

TOY = Path(__file__).with_name("toy_plugin")
PEN = """
@pipeline.check(version=1)
def pen(episode):
    return hflow.Evidence(highest=episode.series("/pen", "y").values.max())
"""
BROKEN = """
from dataclasses import dataclass
from hflow.formats import Exporter, Importer, Part

class Nosy(Importer):
    endings, required_paths, priority = (".hdf5",), ("meta/info.json",), 5
    def recognises(self, source): raise KeyError("oops")
    def convert(self, source, part, out): ...

class Splitter(Nosy):
    def recording_files(self, source, beside): raise ValueError("no pieces")

class Unfinished(Importer):
    endings = (".hdf5",)

@dataclass
class Needy(Nosy):
    port: int

class Greedy(Importer):
    endings = (".hdf5",)
    def convert(self, source, part, out): out.describe({"task": "greedy"})

class Careless(Importer):
    endings = (".twice", ".odd")
    def episodes(self, source, warn):
        part = Part("a", (source.name,), details={"at": {1}} if "odd" in source.name else {})
        return [part] if part.details else [part, part]
    def convert(self, source, part, out): ...

class Whole(Importer):
    required_paths = ("whole.txt",)
    def convert(self, source, part, out):
        out.texts("/names", out.ticks(len(part.files), 1), part.files)

class Crashing(Exporter):
    def write(self, job):
        (job.folder / "half").touch()
        raise OSError(5, "it has crashed")

not_a_class = 7
"""
BROKEN_PROJECT = """
[project]
name = "broken"
[project.entry-points."hflow.importers"]
absent = "no_such_module:Importer"
aloha = "broken:Greedy"
careless = "broken:Careless"
whole = "broken:Whole"
greedy = "broken:Greedy"
needy = "broken:Needy"
nosy = "broken:Nosy"
number = "broken:not_a_class"
sloppy = "sloppy:Sloppy"
splitter = "broken:Splitter"
unfinished = "broken:Unfinished"
[project.entry-points."hflow.exporters"]
absent = "no_such_module:Exporter"
crashing = "broken:Crashing"
lerobot = "broken:Crashing"
"""
SLOPPY = "import hflow\nclass Sloppy(hflow.formats.Importer):\n    endings = '.hdf5'\n"


@pytest.fixture(params=["copied", pytest.param("by pip", marks=pytest.mark.installed)])
def with_toy(request, tmp_path):
    site = tmp_path / "site"
    if request.param == "copied":
        register(site, (TOY / "pyproject.toml").read_text())
        shutil.copy(TOY / "hflow_toy.py", site)
    else:
        install = sys.executable, "-m", "pip", "install", "--quiet", "--target", site
        subprocess.run([*install, shutil.copytree(TOY, tmp_path / "toy")], check=True)
    return {"env": finding(site), "cwd": tmp_path}


def test_a_package_adds_an_importer_an_exporter_and_a_decoder(with_toy, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.toy").write_text("Ada Lovelace\nx=1 y=4\nx=2 y=6\nx=3 y=5\n")
    (tmp_path / "in/empty.toy").write_text("Ada Lovelace\n")
    cli("run", "in", "-w", "w", "-j", 1, "-p", write_pipeline(tmp_path / "p.py", PEN), **with_toy)
    query = "SELECT source_format, status, highest FROM episodes ORDER BY source_uri"
    assert [tuple(row.values()) for row in cli_rows(query, tmp_path / "w")] == [
        ("toy", "ok", 6),
        ("toy", "quarantined", None),
    ]

    workspace = hflow.Workspace(tmp_path / "w")
    workspace.curate("all", "FROM episodes")
    options = "--option", "fields=x", "--option", "fields=y", "--option", "pretty=true"
    done = cli("export", "all", "out", "--to", "toy", "-w", "w", *options, **with_toy)
    assert "as toy: 1 episode" in done.stdout
    (exported,) = json.loads(text := (tmp_path / "out/pen.json").read_text())
    assert exported.pop("operator").startswith("anon-") and "\n" in text
    assert exported == {"x": [1, 2, 3], "y": [4, 6, 5]}

    cli("import", "in/a.toy", "slow", "--option", "rate_hz=2", **with_toy)
    (file,) = (tmp_path / "slow").iterdir()
    with hflow.Episode.open(file) as episode:
        assert episode.duration_s == 1

    # In this process the package is not installed, which must not pass for damage.
    other = hflow.Pipeline("test", defaults=False, encoding=hflow.Encoding("small"))
    report = workspace.run(None, other, workers=0)
    assert not report.succeeded and "whose importer is not installed" in str(report)


@pytest.fixture
def with_broken(tmp_path):
    register(tmp_path / "site", BROKEN_PROJECT)
    (tmp_path / "site/broken.py").write_text(BROKEN)
    (tmp_path / "site/sloppy.py").write_text(SLOPPY)
    return {"env": finding(tmp_path / "site"), "cwd": tmp_path}


def test_each_broken_plugin_gets_one_warning_and_costs_nothing_else(with_broken, tmp_path):
    write_aloha(tmp_path / "in/a.hdf5")
    write_aloha(tmp_path / "in/b.hdf5", 7)
    write_lerobot(tmp_path / "in/set")
    pipeline = write_pipeline(tmp_path / "p.py", "")
    done = cli("run", "in", "-w", "w", "-j", 0, "-p", pipeline, **with_broken)
    for name, cause in {
        "absent": "No module named 'no_such_module'",
        "aloha": "hflow-sdk has that name already",
        "needy": "'port'",
        "nosy": "its `recognises` raised KeyError",
        "number": "is not a subclass of Importer",
        "sloppy": "endings must be a tuple",
        "splitter": "its `recording_files` raised ValueError",
        "unfinished": "abstract",
    }.items():
        (warning,) = (line for line in done.stderr.splitlines() if f"plug-in {name!r}" in line)
        assert cause in warning and "the package broken" in warning
    query = "SELECT source_format, status, count(*) FROM episodes GROUP BY ALL ORDER BY ALL"
    workspace = hflow.Workspace(tmp_path / "w")
    assert workspace.sql(query).fetchall() == [("aloha", "ok", 2), ("lerobot", "ok", 3)]

    workspace.curate("set", "FROM episodes WHERE source_format = 'lerobot'")
    export = "export", "set", "out", "-w", "w", "--to"
    assert "is broken" in cli(*export, "absent", expect=2, **with_broken).stderr
    assert "it has crashed" in cli(*export, "crashing", expect=1, **with_broken).stderr
    assert not (tmp_path / "out").exists()
    assert "as lerobot: 3 episodes" in cli(*export, "lerobot", **with_broken).stdout


def test_a_faulty_list_of_episodes_costs_only_its_source(with_broken, tmp_path):
    (tmp_path / "in/set").mkdir(parents=True)
    for name in "a.twice", "b.odd", "set/whole.txt", "set/more.txt":
        (tmp_path / "in" / name).write_text(name)
    said = cli("import", "in", "out", expect=1, **with_broken).stdout
    assert "a.twice: the importer careless gives two of its episodes the same name" in said
    assert "b.odd: the importer careless lists what JSON cannot hold" in said
    (file,) = (tmp_path / "out").iterdir()
    with hflow.Episode.open(file) as episode:
        assert episode.table("/names")["data"].to_pylist() == ["more.txt", "whole.txt"]


def test_a_query_loads_no_format(with_broken, workspace, pipeline, recordings):
    workspace.run(recordings / "a.mcap", pipeline, workers=0)
    with_broken["env"]["PYTHONVERBOSE"] = "1"
    for words in ["--help"], ["sql", "FROM episodes", "-w", workspace.uri]:
        loaded = cli(*words, **with_broken).stderr
        assert "import 'hflow.cli'" in loaded
        assert "hflow.formats" not in loaded and "plug-in" not in loaded


def test_finding_recordings_needs_no_library_of_an_extra(with_broken, recordings):
    with_broken["env"]["PYTHONVERBOSE"] = "1"
    loaded = cli("plan", recordings, "-w", "w", **with_broken).stderr
    assert "import 'hflow.formats.zarr'" in loaded
    for library in "h5py", "zarr", "imagecodecs", "google_crc32c":
        assert f"import '{library}'" not in loaded


def test_an_install_without_its_entry_points_says_to_install_again(tmp_path, recordings):
    """As an editable one is, after its clone has been updated from an older release."""
    hide = (
        "import importlib.metadata as m, hflow.cli\n"
        "read = m.PathDistribution.read_text\n"
        "m.PathDistribution.read_text = lambda d, n: None if 'entry' in n else read(d, n)\n"
        "hflow.cli.main()"
    )
    words = [sys.executable, "-c", hide, "run", recordings, "-w", tmp_path / "w"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 1 and "pip install -e ." in done.stderr


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"options": {"colour": "red"}}, "lerobot has no option 'colour'"),
        ({"options": {"images": "png"}}, "no meaning with --to lerobot; it goes with hdf5 or rlds"),
        ({"options": {"fps": ["5", "6"]}}, "give a number"),
        ({"options": {"fps": 5}, "fps": 6}, "given twice"),
    ],
)
def test_a_wrong_option_of_an_export_is_named(sound, tmp_path, options, said):
    with pytest.raises(hflow.HflowError, match=said):
        sound.export("all", tmp_path / "out", to="lerobot", **options)
