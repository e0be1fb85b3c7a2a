import pytest
from exporters.numbered import Numbered, ingested


@pytest.fixture(scope="session")
def sound(tmp_path_factory):
    """Three sound episodes, of which seed 1 failed. "split" holds that one out."""
    recordings = [Numbered(n, 24 + n, success=str(n != 1), operator=f"op-{n}") for n in range(3)]
    workspace = ingested(tmp_path_factory.mktemp("sound"), *(each.whole() for each in recordings))
    sql = "SELECT episode_id, if(success, 'train', 'test') AS split FROM episodes"
    workspace.curate("split", sql)
    return workspace


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
