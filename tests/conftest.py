import gc
import os
import shutil
import uuid

import pytest
from store import seaweed
from support import DATA, needed, record

import hflow
from hflow import testing


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for test in items:
        if "s3_endpoint" in test.fixturenames:
            test.add_marker("buckets")
    gc.freeze()  # or each full collection would go through every module and test again


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """So that no test leaves files in the cache of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HFLOW_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def public_data():
    """The folder of real recordings and datasets, which are not ours to commit."""
    needed(DATA.is_dir(), DATA)
    return DATA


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


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with seaweed.serving(tmp_path_factory.mktemp("seaweed")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, tmp_path, monkeypatch):
    """An s3:// URI with nothing under it, which this process and its children can reach."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in seaweed.environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HFLOW_CACHE", str(tmp_path / "cache"))
    return f"s3://{seaweed.BUCKET}/{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def vendor(tmp_path_factory):
    """A workspace with planted names and the manifest "set". Its catalog is not to be changed."""
    from exporters.planted import make_workspace

    return make_workspace(tmp_path_factory.mktemp("vendor"))


@pytest.fixture(scope="session")
def delivery(vendor, tmp_path_factory):
    """Not to be changed."""
    folder = tmp_path_factory.mktemp("delivery")
    vendor.export("set", folder, to="mcap")
    return folder


@pytest.fixture(scope="session")
def sound(tmp_path_factory):
    """Three sound episodes, of which seed 1 failed. "split" holds that one out."""
    from exporters.numbered import Numbered, ingested

    recordings = [Numbered(n, 24 + n, success=str(n != 1), operator=f"op-{n}") for n in range(3)]
    workspace = ingested(tmp_path_factory.mktemp("sound"), *(each.whole() for each in recordings))
    sql = "SELECT episode_id, if(success, 'train', 'test') AS split FROM episodes"
    workspace.curate("split", sql)
    return workspace
