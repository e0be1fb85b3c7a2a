import pytest
from align.annotated import annotated


@pytest.fixture(scope="package")
def original(tmp_path_factory):
    """Three episodes of 40 frames. Only manifests are added to it."""
    workspace = annotated(tmp_path_factory.mktemp("annotated"), count=3)
    query = "SELECT episode_id, if(task = 'task 1', 'test', 'train') AS split FROM episodes"
    workspace.curate("split", query)
    return workspace


@pytest.fixture(scope="package")
def cache_of_all(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def dataset_of(original, cache_of_all, monkeypatch):
    monkeypatch.setenv("HFLOW_CACHE", str(cache_of_all))
    return lambda name="all", *split, **options: original.manifest(name).dataset(*split, **options)
