import pytest
from align.annotated import annotated


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return annotated(tmp_path_factory.mktemp("annotated"))
