import shutil

import pytest
from support import record

import hflow
from hflow import testing
from hflow.testing.episode import START_NS
from hflow.units import DAY


@pytest.fixture(scope="session")
def checked_corpus(tmp_path_factory):
    """Run through the default pipeline. `copy` is `a` under other metadata."""
    folder = tmp_path_factory.mktemp("corpus")

    def add(name, seed, operator, version="1.9.0", metadata=(), **options):
        fields = {"operator": operator, "robot_software_version": version, **dict(metadata)}
        record(folder / "in" / f"{name}.mcap", seed=seed, metadata=fields, **options)

    add("a", 1, "op-01", metadata={"session": "s1"})
    add("copy", 1, "op-02")
    add("b", 2, "op-01", "1.10.0", {"success": False}, start_ns=START_NS + DAY)
    add("frozen", 3, "op-01", "1.10.0", duration_s=7, faults=[testing.Frozen(2, 2)])
    add("cut", 4, "op-02", faults=[testing.Truncated()])
    hflow.Workspace(folder / "workspace").run(folder / "in", workers=0)
    return folder / "workspace"


@pytest.fixture
def corpus(checked_corpus, tmp_path):
    return hflow.Workspace(shutil.copytree(checked_corpus, tmp_path / "corpus"))
