import shutil

import pytest
from support import record

import hflow
from hflow import testing


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """Two sound recordings and one that is cut short. Not to be changed."""
    folder = tmp_path_factory.mktemp("originals")
    record(folder / "a.mcap", seed=1, metadata={"task": "fold"})
    record(folder / "b.mcap", seed=2, duration_s=4, metadata={"task": "wipe", "success": "no"})
    record(folder / "cut.mcap", seed=3, faults=[testing.Truncated()])
    return folder


@pytest.fixture
def recordings(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "recordings")


@pytest.fixture
def workspace(tmp_path):
    return hflow.Workspace(tmp_path / "workspace")


@pytest.fixture
def pipeline():
    return hflow.Pipeline("test", defaults=False)
